import type { ComponentChildren } from "preact";

interface Props {
  title: string;
  /** Stands at the right of the title. */
  tools?: ComponentChildren;
  children: ComponentChildren;
}

export function Card({ title, tools, children }: Props) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {tools}
      </header>
      {children}
    </section>
  );
}

/** A fact without a value is left out. */
export function FactList({ facts }: { facts: (readonly [name: ComponentChildren, value: ComponentChildren])[] }) {
  return (
    <dl class="facts">
      {facts
        .filter(([, value]) => value)
        .map(([name, value], slot) => (
          <div key={slot}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
