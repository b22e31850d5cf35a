// A row is { work, results: { contender: { median, p99, mean } }, ratios, atMost } or { work, value, unit, atMost }.
import os from "node:os";

export function showTime(ms) {
  const [value, unit] = ms < 1 ? [ms * 1000, "µs"] : ms < 1000 ? [ms, "ms"] : [ms / 1000, "s"];
  return `${Number(value.toPrecision(3))} ${unit}`;
}

export const showFigure = ({ value, unit }) => `${Number(value.toPrecision(3)).toLocaleString("en")} ${unit}`;

/** The load tells whether other work was running. Call it after measuring. */
export function describeMachine() {
  const cores = `${os.availableParallelism()} × ${os.cpus()[0].model}`;
  const system = `${os.type()} ${os.release().split("-")[0]}, Node ${process.versions.node}`;
  return `${cores}, ${system}, at a load average of ${os.loadavg()[1].toFixed(1)}`;
}

export class Report {
  rows = [];
  /** The work that missed its target. */
  missed = [];

  #verdict(work, met) {
    if (!met) this.missed.push(work);
    return met ? "met" : "MISSED";
  }

  /** The first contender is ours. `atMost` maps a rival to the largest ratio of our median to theirs that we aim for. */
  timed(work, results, atMost = {}) {
    const [[ours, own], ...rivals] = Object.entries(results);
    const ratios = Object.fromEntries(rivals.map(([name, { median }]) => [name, own.median / median]));
    this.rows.push({ work, ours, results, ratios, atMost });
    console.log(`\n${work}`);
    for (const [name, { median, p99, mean }] of Object.entries(results)) {
      const times = [median, p99, mean].map((ms, n) => `${["median", "p99", "mean"][n]} ${showTime(ms).padStart(8)}`);
      const ratio = name in ratios ? `ours/theirs ${ratios[name].toFixed(2)}` : "";
      const target =
        name in atMost
          ? `(at most ${atMost[name].toFixed(2)}: ${this.#verdict(work, ratios[name] <= atMost[name])})`
          : "";
      console.log(`  ${name.padEnd(26)}${times.join("  ")}  ${ratio} ${target}`.trimEnd());
    }
  }

  /** One number, with a bound if it has a target. */
  figure(work, value, unit, { atMost, atLeast } = {}) {
    this.rows.push({ work, value, unit, atMost, atLeast });
    const bound = atMost === undefined ? `at least ${atLeast}` : `at most ${atMost}`;
    const met = atMost === undefined ? value >= atLeast : value <= atMost;
    const target = (atMost ?? atLeast) === undefined ? "" : ` (${bound}: ${this.#verdict(work, met)})`;
    console.log(`${work}: ${showFigure({ value, unit })}${target}`);
  }
}
