import type { ComponentChildren } from "preact";

/** A column without a title holds buttons. */
export type Column = string | { readonly title: string; readonly look: string };

export const numbers = (...titles: string[]): Column[] => titles.map((title) => ({ title, look: "number" }));

export function Table({ look, columns, children }: { look?: string; columns: Column[]; children: ComponentChildren }) {
  const heads = columns.map((column) => (typeof column === "string" ? { title: column, look: undefined } : column));
  return (
    <table class={look}>
      <thead>
        <tr>
          {heads.map(({ title, look }, slot) => (
            <th key={slot} class={look} aria-label={title ? undefined : "Actions"}>
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  );
}

/** Without a value, it shows a dash. */
export function NumberCell({ children }: { children: ComponentChildren }) {
  return <td class="number">{children || <span class="faint">–</span>}</td>;
}
