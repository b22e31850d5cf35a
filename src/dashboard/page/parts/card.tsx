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

/** Links of which one is the present choice. */
export function Choices({ label, items }: { label: string; items: { title: string; href: string; isOn: boolean }[] }) {
  return (
    <nav class="choices" aria-label={label}>
      {items.map(({ title, href, isOn }) => (
        <a key={href} href={href} aria-current={isOn ? "true" : undefined}>
          {title}
        </a>
      ))}
    </nav>
  );
}
