// Statuses and labels for a terminal, and the columns that tables of runs share.

import { ago } from "../admin/format.js";
import type { RunSummary } from "../index.js";
import type { Column } from "./table.js";
import type { Style } from "./terminal.js";
import { safe, shown } from "./text.js";

const STATUS_STYLES = new Map<unknown, Style>([
  ["running", "cyan"],
  ["completed", "green"],
  ["done", "green"],
  ["failed", "red"],
  ["paused", "yellow"],
  ["blocked", "magenta"],
  ["queued", "yellow"],
  ["waiting", "magenta"],
  ["cancelled", "dim"],
  ["expired", "red"],
  ["crashed", "red"],
]);

/** For the status of a run or of a phase. */
export const styleOf = (status: unknown): Style | undefined => STATUS_STYLES.get(status);
export const statusCell = (status: unknown): [string, Style | undefined] => [shown(status ?? ""), styleOf(status)];

export const stateCell = ({ status, substatus }: RunSummary) => statusCell(substatus ?? status);

export function pairs<T>(record: Readonly<Record<string, T>>, text: (value: T) => string = shown): string {
  return Object.entries(record)
    .map(([key, value]) => `${shown(key)}=${text(value)}`)
    .join(" ");
}

export const withoutUndefined = <T extends object>(fields: T): Partial<T> =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Partial<T>;

export const RUN_COLUMNS = {
  id: { title: "ID", cell: ({ run }) => safe(run.runId) },
  status: { title: "STATUS", cell: ({ run }) => stateCell(run) },
  updated: { title: "UPDATED", right: true, cell: ({ run }) => ago(run.updatedAt, Date.now()) },
  pin: { title: "PIN", cell: ({ run }) => (run.pinned ? "pin" : "") },
} satisfies Record<string, Column<{ run: RunSummary }>>;
