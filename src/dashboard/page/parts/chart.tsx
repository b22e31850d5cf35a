// Stacked bars over time. Each bar leads to its runs.

import type { Tone } from "./status.js";

export interface Bar {
  readonly label: string;
  readonly href: string;
  /** One for each series. */
  readonly values: readonly number[];
}

interface Props {
  series: readonly { name: string; tone: Tone | "accent" }[];
  bars: readonly Bar[];
  format(value: number): string;
}

const LABEL_EVERY = 6;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** A round number that is no less, and whose half is round too. */
function topFor(most: number): number {
  if (most <= 0) return 2;
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * ([2, 4, 6, 8].find((step) => step * unit >= most) ?? 10);
}

export function Chart({ series, bars, format }: Props) {
  const top = topFor(Math.max(...bars.map(({ values }) => values.reduce((sum, value) => sum + Math.max(0, value), 0))));
  const textsOf = ({ values }: Bar): string[] => series.map(({ name }, slot) => `${format(values[slot] ?? 0)} ${name}`);
  return (
    <div class="chart">
      <div class="scale" aria-hidden="true">
        <span>{short.format(top)}</span>
        <span>{short.format(top / 2)}</span>
        <span>0</span>
      </div>
      <div class="bars">
        {bars.map((bar, slot) => (
          <a
            key={bar.href}
            href={bar.href}
            tabIndex={bar.values.some(Boolean) ? 0 : -1}
            aria-label={`${bar.label}: ${textsOf(bar).join(", ")}`}
          >
            {series.map(({ name, tone }, part) => {
              const value = bar.values[part] ?? 0;
              return value > 0 && <i key={name} class={tone} style={{ height: `${(value / top) * 100}%` }} />;
            })}
            {(bars.length - 1 - slot) % LABEL_EVERY === 2 && <small>{bar.label}</small>}
            <span class={slot < bars.length / 2 ? "tip" : "tip left"}>
              <strong>{bar.label}</strong>
              {textsOf(bar).join("\n")}
            </span>
          </a>
        ))}
      </div>
    </div>
  );
}
