import { columns, paint, type Style } from "./terminal.js";
import { clip, rulerFor } from "./text.js";

/** Its text must be safe already. */
export type Cell = string | readonly [text: string, style: Style | undefined];

export interface Column<T> {
  cell(item: T): Cell;
  readonly title?: string;
  readonly right?: boolean;
  /** A narrow terminal may cut the column down to this width. Without it, the column is never cut. */
  readonly least?: number;
  /** Where cutting is not enough, the spare columns are left out, the one with the lowest number first. */
  readonly spare?: number;
}

const GAP = "  ";
const textOf = (cell: Cell = ""): string => (typeof cell === "string" ? cell : cell[0]);

const totalOf = (widths: readonly number[]): number =>
  widths.reduce((sum, width) => sum + (width && width + GAP.length), -GAP.length);

function withoutSpares(layout: readonly Column<never>[], natural: readonly number[]): number[] {
  const widths = [...natural];
  const spares = [...layout.entries()]
    .filter(([, { spare }]) => spare)
    .sort(([, a], [, b]) => (a.spare ?? 0) - (b.spare ?? 0));
  for (const [slot] of spares) {
    if (totalOf(widths.map((width, each) => Math.min(width, layout[each]?.least ?? width))) > columns())
      widths[slot] = 0;
  }
  return widths;
}

/** Takes from the widest column that can give, until the table fits or none can. */
function shrink(layout: readonly Column<never>[], natural: readonly number[]): number[] {
  const widths = natural.map((width, slot) => (layout[slot]?.least ? Math.min(width, columns()) : width));
  for (let excess = totalOf(widths) - columns(); excess > 0; excess--) {
    const givers = widths.map((width, slot) => (width > (layout[slot]?.least ?? Infinity) ? width : 0));
    const widest = Math.max(...givers);
    if (widest === 0) break;
    widths[givers.lastIndexOf(widest)] = widest - 1;
  }
  return widths;
}

/** The lines of an aligned table, one for each item. A column with nothing in it is left out. */
export async function table<T>(items: readonly T[], layout: readonly Column<T>[]): Promise<string[]> {
  const rows = items.map((item) => layout.map(({ cell }) => cell(item)));
  const widthOf = await rulerFor(rows.flat().map(textOf));
  const natural = layout.map(({ title = "" }, slot) => {
    const widest = rows.reduce((most, row) => Math.max(most, widthOf(textOf(row[slot]))), 0);
    return widest && Math.max(widest, title.length);
  });
  const widths = shrink(layout, withoutSpares(layout, natural));

  function line(row: readonly Cell[]): string {
    const cells = widths.flatMap((width, slot) => {
      if (width === 0) return [];
      const cell = row[slot];
      const text = width === natural[slot] ? textOf(cell) : clip(textOf(cell), width, widthOf);
      const painted = paint(typeof cell === "object" ? cell[1] : undefined, text);
      const room = width - widthOf(text);
      return layout[slot]?.right ? " ".repeat(room) + painted : painted + " ".repeat(room);
    });
    return cells.join(GAP).trimEnd();
  }

  const titles = layout.map(({ title = "" }): Cell => [title, "dim"]);
  return (layout.some(({ title }) => title) ? [titles, ...rows] : rows).map(line);
}

/** A table without titles, of rows that have up to three cells. */
export const aligned = (rows: readonly (readonly Cell[])[]): Promise<string[]> =>
  table(
    rows,
    [0, 1, 2].map((slot) => ({ cell: (row) => row[slot] ?? "" })),
  );
