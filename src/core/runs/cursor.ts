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

/** In base64: the order and the positions as JSON, and with `shown` a newline and its hashes. */
export function encodeCursor(order: Order, { after, shown }: Cursor): string {
  // Spelled out, since `JSON.stringify` of the whole would be a tenth of a page's cost.
  let items = `"${nameOf(order)}",${after.time},${JSON.stringify(after.runId)}`;
  if (shown?.horizon) items += `,${shown.horizon.time},${JSON.stringify(shown.horizon.runId)}`;
  const head = `[${items}]`;
  if (!shown) return Buffer.from(head).toString("base64url");
  const start = Buffer.byteLength(head) + 1;
  const bytes = Buffer.allocUnsafe(start + HASH_BYTES * shown.runs.length);
  bytes.write(`${head}\n`);
  for (const [slot, hash] of shown.runs.entries()) bytes.writeInt32BE(hash, start + HASH_BYTES * slot);
  return bytes.toString("base64url");
}

const positionOf = (time: unknown, runId: unknown): Position | undefined =>
  isFiniteNumber(time) && typeof runId === "string" ? { time, runId } : undefined;

export function decodeCursor(order: Order, text: unknown): Cursor {
  const bytes = Buffer.from(typeof text === "string" ? text : "", "base64url");
  const end = bytes.indexOf("\n");
  const parsed = parseJson(end < 0 ? bytes : bytes.subarray(0, end));
  const [name, time, runId, ...horizon] = parsed.ok && Array.isArray(parsed.value) ? parsed.value : [];
  const after = positionOf(time, runId);
  if (name !== nameOf(order) || !after)
    throw invalid("cursor", `one that a listing by ${nameOf(order)} returned`, text);
  if (end < 0) return { after };
  const runs: number[] = [];
  for (let at = end + 1; at + HASH_BYTES <= bytes.length; at += HASH_BYTES) runs.push(bytes.readInt32BE(at));
  return { after, shown: { runs, horizon: positionOf(horizon[0], horizon[1]) } };
}
