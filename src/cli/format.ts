// Statuses and labels for a terminal.
import type { RunSummary } from "../index.js";
import type { Style } from "./terminal.js";
import { shown } from "./text.js";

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

export function pairs(record: object): string {
  return Object.entries(record)
    .map(([key, value]) => `${shown(key)}=${shown(value)}`)
    .join(" ");
}
