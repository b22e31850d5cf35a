// The values that JSON has no type for. Each is stored as readable JSON, and its type is noted apart from the data.
import { types } from "node:util";
import { MAX_DEPTH } from "../limits.js";
import { assign, isPlain, isRecord } from "./json.js";

/** `Number` is NaN or an infinity. `undefined` is noted only as a member of a Map or a Set. */
export type TypeName = "Date" | "Map" | "Set" | "BigInt" | "Uint8Array" | "Buffer" | "Number" | "undefined";

/**
 * The types in a value, as a tree with the value's own keys and only the branches that lead to a typed value:
 * `{ "phases": { "build": { "endedAt": "Date" } } }`. A Map or a Set that holds typed values is its name and their tree.
 */
export type Types = TypeName | Branches | [TypeName, Branches];
type Branches = { [key: string]: Types };

/** Undefined for plain JSON, and for an object whose class has a `toJSON` of its own. */
export function typeNameOf(value: unknown): TypeName | undefined {
  if (typeof value === "bigint") return "BigInt";
  if (typeof value === "number") return Number.isFinite(value) ? undefined : "Number";
  if (typeof value !== "object" || value === null || isPlain(value)) return undefined;
  if (types.isDate(value)) return isOrdinaryDate(value) ? "Date" : undefined;
  if (Buffer.isBuffer(value)) return "Buffer";
  if (typeof (value as { toJSON?: unknown }).toJSON === "function") return undefined;
  if (types.isMap(value)) return "Map";
  if (types.isSet(value)) return "Set";
  return types.isUint8Array(value) ? "Uint8Array" : undefined;
}

/** By name, since each realm has its own `Date`. A subclass counts if its JSON is a date's. */
const isOrdinaryDate = (date: Date): boolean => date.constructor?.name === "Date" || date.toJSON() === isoText(date);

const isoText = (date: Date): string | null =>
  Number.isNaN(date.getTime()) ? null : Date.prototype.toISOString.call(date);

/** The JSON for a value of this type. The members of a Map or a Set are left as they are. */
export function jsonOf(type: TypeName, value: unknown): unknown {
  switch (type) {
    case "Date":
      return isoText(value as Date);
    case "Map":
    case "Set":
      return [...(value as Iterable<unknown>)];
    case "Buffer":
    case "Uint8Array":
      return bufferOver(value as Uint8Array).toString("base64");
    case "undefined":
      return null;
    default:
      return String(value);
  }
}

const bufferOver = (bytes: Uint8Array): Buffer =>
  bytes.length === 0 ? Buffer.alloc(0) : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

/** For `JSON.stringify`, to show a value as it is stored. */
export function jsonReplacer(this: unknown, key: string, value: unknown): unknown {
  // `value` has been through `toJSON` already.
  const given = (this as Record<string, unknown>)[key];
  const type = typeNameOf(given);
  return type ? jsonOf(type, given) : value;
}

/** Stands for a typed value in a copy, until `takeTypes` puts its JSON there. */
export class Typed {
  constructor(
    readonly type: TypeName,
    readonly json: unknown,
  ) {}
}

/** Replaces each `Typed` below `parent` with its JSON, and returns their types. */
export function takeTypes(parent: object): Branches | undefined {
  const fields = parent as Record<string, unknown>;
  let branches: Branches | undefined;
  for (const key of Array.isArray(parent) ? parent.keys() : Object.keys(parent)) {
    const value = fields[key];
    if (typeof value !== "object" || value === null) continue;
    const json = value instanceof Typed ? value.json : value;
    let found: Types | undefined = typeof json === "object" && json !== null ? takeTypes(json) : undefined;
    if (value instanceof Typed) {
      fields[key] = json;
      found = found ? [value.type, found] : value.type;
    }
    if (!found) continue;
    branches ??= {};
    assign(branches, String(key), found);
  }
  return branches;
}

/**
 * Gives parsed JSON its types back, in place. Anyone may have edited either argument, so a value that is not exactly
 * what its type is stored as stays the JSON that it is.
 */
export function revive(json: unknown, noted: unknown, depth = 0): unknown {
  if (typeof noted === "string") return fromJson(noted, json);
  if (typeof json !== "object" || json === null || depth > MAX_DEPTH) return json;
  const branches = Array.isArray(noted) ? noted[1] : noted;
  const fields = json as Record<string, unknown>;
  for (const key of isRecord(branches) ? Object.keys(branches) : []) {
    if (Object.hasOwn(fields, key)) fields[key] = revive(fields[key], branches[key], depth + 1);
  }
  return Array.isArray(noted) ? fromJson(noted[0], json) : json;
}

const isPair = (entry: unknown): boolean => Array.isArray(entry) && entry.length === 2;

function fromJson(type: unknown, json: unknown): unknown {
  if (json === null) return type === "Date" ? new Date(NaN) : type === "undefined" ? undefined : null;
  if (typeof json === "string") return fromText(type, json) ?? json;
  if (!Array.isArray(json)) return json;
  const collection = type === "Set" ? new Set(json) : type === "Map" && json.every(isPair) ? new Map(json) : undefined;
  return collection?.size === json.length ? collection : json;
}

function fromText(type: unknown, text: string): unknown {
  switch (type) {
    case "Date": {
      const date = new Date(text);
      return isoText(date) === text ? date : undefined;
    }
    case "BigInt":
      return /^(0|-?[1-9]\d*)$/.test(text) ? BigInt(text) : undefined;
    case "Number":
      return /^(NaN|-?Infinity)$/.test(text) ? Number(text) : undefined;
    case "Buffer":
    case "Uint8Array": {
      const bytes = Buffer.from(text, "base64");
      if (bytes.toString("base64") !== text) return undefined;
      // A copy, because a small Buffer is a view of a shared pool.
      return type === "Buffer" ? bytes : new Uint8Array(bytes);
    }
    default:
      return undefined;
  }
}
