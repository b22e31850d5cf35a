// A run may hold many megabytes, and a page shows only their start.

import { jsonReplacer } from "../../index.js";

export interface Preview {
  /** Plain JSON. */
  readonly value: unknown;
  readonly isCut: boolean;
}

const MAX_DEPTH = 12;
/** What an item costs beside its text, so that many empty ones use up the room too. */
const ITEM_CHARS = 24;

export function preview(whole: unknown, maxChars = 20_000): Preview {
  let room = maxChars;
  let isCut = false;

  function cut(text: string): string {
    const start = text.slice(0, Math.max(room, ITEM_CHARS));
    room -= start.length;
    if (start === text) return text;
    isCut = true;
    return `${start}…`;
  }

  function copy(holder: object, key: string, depth: number): unknown {
    const value = jsonReplacer.call(holder, key, (holder as Record<string, unknown>)[key]);
    room -= ITEM_CHARS;
    if (typeof value === "string") return cut(value);
    if (typeof value !== "object" || value === null) return value;
    const keys = Object.keys(value);
    const fields: [string, unknown][] = [];
    for (const each of keys) {
      if (room <= 0 || depth === MAX_DEPTH) {
        isCut = true;
        fields.push(["…", `${keys.length - fields.length} more`]);
        break;
      }
      fields.push([cut(each), copy(value, each, depth + 1)]);
    }
    return Array.isArray(value) ? fields.map(([, item]) => item) : Object.fromEntries(fields);
  }

  const value = copy({ whole }, "whole", 0);
  return { value, isCut };
}

/** Any value as text, or undefined for none. */
export function excerpt(value: unknown, maxChars = 300): string | undefined {
  if (value === undefined || value === null) return undefined;
  const start = preview(value, maxChars).value;
  return typeof start === "string" ? start : JSON.stringify(start);
}
