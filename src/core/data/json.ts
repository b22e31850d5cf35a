import { TextDecoder } from "node:util";
import { escapeControls, messageOf } from "../errors.js";

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** Drops a byte-order mark, and throws on bytes that are not UTF-8. */
export function decode(bytes: Uint8Array): string {
  return utf8.decode(bytes);
}

export type Parsed = { ok: true; value: unknown } | { ok: false; detail: string };

export function parseJson(source: string | Uint8Array): Parsed {
  try {
    return { ok: true, value: JSON.parse(typeof source === "string" ? source : decode(source)) };
  } catch (error) {
    return { ok: false, detail: escapeControls(messageOf(error)) };
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Asks for the constructor, which is quicker than for the prototype. A wrong no only leads the slower way. */
export const isPlain = (value: object): boolean => value.constructor === Object || Array.isArray(value);

/** The name of a built-in class, such as "Map", in any realm. Most other objects are an "Object". */
export const kindOf = (value: unknown): string => Object.prototype.toString.call(value).slice("[object ".length, -1);

/** An object whose content is its fields, unlike a Map, a Date or a Promise. */
export function isFields(value: unknown): value is Record<string, unknown> {
  return isRecord(value) && (isPlain(value) || ["Object", "Module"].includes(kindOf(value)));
}

/** The JSON object in `source`, or undefined if it holds anything else. */
export function parseRecord(source: string | Uint8Array): Record<string, unknown> | undefined {
  const parsed = parseJson(source);
  return parsed.ok && isRecord(parsed.value) ? parsed.value : undefined;
}

export function isFiniteNumber(value: unknown): value is number {
  return Number.isFinite(value);
}

/** Sets an own field, as `JSON.parse` does, even one named `__proto__`. */
export function assign(target: Record<string, unknown>, key: string, value: unknown): void {
  if (key !== "__proto__") target[key] = value;
  else Object.defineProperty(target, key, { value, enumerable: true, writable: true, configurable: true });
}

export function withoutUndefined<T extends object>(fields: T): T {
  const kept: Record<string, unknown> = {};
  for (const key of Object.keys(fields) as (keyof T & string)[])
    if (fields[key] !== undefined) assign(kept, key, fields[key]);
  return kept as T;
}
