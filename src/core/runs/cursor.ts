// Where a page of runs ended, as text that a caller can keep.

import { isFiniteNumber, parseJson } from "../data/json.js";
import { invalid } from "../errors.js";

export type OrderBy = "updatedAt" | "createdAt";

/** A place in the order of runs. */
export interface Position {
  readonly time: number;
  readonly runId: string;
}

/** What paging remembers so as to show no run twice. paging.ts explains it. */
export interface Shown {
  /** Checksums of ids. */
  readonly runs: readonly string[];
  /** The newest run that `runs` had no room for. */
  readonly horizon?: Position;
}

export interface Cursor {
  readonly after: Position;
  readonly shown?: Shown;
}

interface Order {
  readonly orderBy: OrderBy;
  readonly ascending?: boolean;
}

const nameOf = ({ orderBy, ascending }: Order): string => (ascending ? `${orderBy}, oldest first` : orderBy);

export function encodeCursor(order: Order, { after, shown }: Cursor): string {
  // Spelled out, since `JSON.stringify` of the whole would be a tenth of a page's cost.
  let items = `"${nameOf(order)}",${after.time},${JSON.stringify(after.runId)}`;
  if (shown) items += `,"${shown.runs.join("")}"`;
  if (shown?.horizon) items += `,${shown.horizon.time},${JSON.stringify(shown.horizon.runId)}`;
  return Buffer.from(`[${items}]`).toString("base64url");
}

const positionOf = (time: unknown, runId: unknown): Position | undefined =>
  isFiniteNumber(time) && typeof runId === "string" ? { time, runId } : undefined;

export function decodeCursor(order: Order, text: unknown): Cursor {
  const parsed = typeof text === "string" ? parseJson(Buffer.from(text, "base64url")) : undefined;
  const [name, time, runId, checksums, ...horizon] = parsed?.ok && Array.isArray(parsed.value) ? parsed.value : [];
  const after = positionOf(time, runId);
  if (name !== nameOf(order) || !after)
    throw invalid("cursor", `one that a listing by ${nameOf(order)} returned`, text);
  if (typeof checksums !== "string") return { after };
  return { after, shown: { runs: checksums.match(/[\da-f]{8}/g) ?? [], horizon: positionOf(horizon[0], horizon[1]) } };
}
