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
  /** The `quickHash` of each id. */
  readonly runs: readonly number[];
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

const HASH_BYTES = 4;
/** Over twice what a cursor takes with the longest ids. */
const MAX_CURSOR_BYTES = 2048;
/** A new buffer for each cursor would be a tenth of a page's cost. A cursor that came in may fill half of this. */
const scratch = Buffer.alloc(2 * MAX_CURSOR_BYTES);
const scratchView = new DataView(scratch.buffer);

/** In base64: the order and the positions as JSON, and with `shown` a newline and its hashes. */
export function encodeCursor(order: Order, { after, shown }: Cursor): string {
  // Spelled out, since `JSON.stringify` of the whole would be a tenth of a page's cost.
  let items = `"${nameOf(order)}",${after.time},${JSON.stringify(after.runId)}`;
  if (shown?.horizon) items += `,${shown.horizon.time},${JSON.stringify(shown.horizon.runId)}`;
  let end = scratch.write(shown ? `[${items}]\n` : `[${items}]`);
  for (const hash of shown?.runs ?? []) {
    scratchView.setInt32(end, hash);
    end += HASH_BYTES;
  }
  return scratch.toString("base64url", 0, end);
}

const positionOf = (time: unknown, runId: unknown): Position | undefined =>
  isFiniteNumber(time) && typeof runId === "string" ? { time, runId } : undefined;

export function decodeCursor(order: Order, text: unknown): Cursor {
  const bytes = Buffer.from(typeof text === "string" ? text : "", "base64url");
  const end = bytes.indexOf("\n");
  const parsed = parseJson(end < 0 ? bytes : bytes.subarray(0, end));
  const [name, time, runId, ...horizon] = parsed.ok && Array.isArray(parsed.value) ? parsed.value : [];
  const after = positionOf(time, runId);
  if (name !== nameOf(order) || !after || bytes.length > MAX_CURSOR_BYTES)
    throw invalid("cursor", `one that a listing by ${nameOf(order)} returned`, text);
  if (end < 0) return { after };
  const runs: number[] = [];
  for (let at = end + 1; at + HASH_BYTES <= bytes.length; at += HASH_BYTES) runs.push(bytes.readInt32BE(at));
  return { after, shown: { runs, horizon: positionOf(horizon[0], horizon[1]) } };
}
