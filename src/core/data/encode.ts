// A caller's value as JSON, with its errors kept and its types noted. One that is past a limit, or would not come back,
// is refused before any text is built.
import { messageOf, overLimit, RunStoreError } from "../errors.js";
import { KIB, MAX_DEPTH, MIB } from "../limits.js";
import { revive, type Types, takeTypes } from "./typed-values.js";
import { Unstorable, Walk, type WalkMode } from "./walk.js";

/** A copy takes several times its text's size, so a larger value is measured before it is copied. */
const MAX_BLIND_COPY_BYTES = 4 * MIB;

export interface JsonTerms {
  /** What messages call the value, such as "the run". */
  readonly what: string;
  readonly maxBytes: number;
  /** The limit is on the text as it would be once indented. */
  readonly indented?: boolean;
  /** The default is `MAX_DEPTH`. */
  readonly maxDepth?: number;
  /** Notes no types and refuses only what JSON does, so that a Map becomes `{}`. For taskflow's drop-in. */
  readonly jsonOnly?: boolean;
}

export interface Measured {
  /** What to give to `toJson`. */
  readonly data: unknown;
  /** The bytes that indenting by two spaces adds to its text. */
  readonly padding: number;
  /** What `revive` needs to turn `data` into the value again. Plain JSON has none. */
  readonly types?: Types;
}

/** Checks a value. Its `data` is the value itself, unless that holds an error or a typed value. */
export function measure(value: unknown, terms: JsonTerms): Measured {
  const { hasErrors, hasTypes, padding } = sized(value, terms);
  return hasErrors || hasTypes ? copied(walked("copy", Infinity, value, terms) as Walk) : { data: value, padding };
}

/** Checks a value. Its `data` is plain JSON, and shares only strings with the value. */
export function capture(value: unknown, terms: JsonTerms): Measured {
  const walk = walked("copy", Math.min(terms.maxBytes, MAX_BLIND_COPY_BYTES), value, terms);
  if (walk) return copied(walk);
  sized(value, terms);
  return copied(walked("copy", Infinity, value, terms) as Walk);
}

/** The value as it would come back from the store. */
export function clone(value: unknown, terms: JsonTerms): unknown {
  const { data, types } = capture(value, terms);
  return types ? revive(data, types) : data;
}

function copied({ copy, padding, hasTypes }: Walk): Measured {
  if (!hasTypes) return { data: copy, padding };
  // The value itself may be a typed one.
  const top = [copy];
  const types = takeTypes(top)?.[0];
  return { data: top[0], padding, types };
}

/** A value on one line: its JSON and, after a tab, its types if it has any. What JSON leaves out becomes `null`. */
export function encodeValue(value: unknown, terms: JsonTerms): string {
  const { data, types } = measure(value, terms);
  return types ? checkSize(`${toJson(data)}\t${toJson(types)}`, terms) : (toJson(data) ?? "null");
}

export function decodeValue(text: string): unknown {
  // `JSON.stringify` never writes a tab.
  const tab = text.indexOf("\t");
  return tab < 0 ? JSON.parse(text) : revive(JSON.parse(text.slice(0, tab)), JSON.parse(text.slice(tab + 1)));
}

const ANY_SIZE: JsonTerms = { what: "the value", maxBytes: Infinity, maxDepth: Infinity };

/** Whether two values would be stored alike. */
export const isSameValue = (a: unknown, b: unknown): boolean => storedText(a) === storedText(b);

export const storedText = (value: unknown): string => encodeValue(value, ANY_SIZE);

/** For text that has types in it, which a walk does not count. */
export function checkSize(text: string, terms: JsonTerms): string {
  if (Buffer.byteLength(text) > terms.maxBytes) throw tooLarge(terms);
  return text;
}

/** For data that has been measured. */
export function toJson(data: unknown, indent?: number): string {
  try {
    return JSON.stringify(data, null, indent);
  } catch (cause) {
    throw failure(cause, "the value");
  }
}

export function tooLarge({ what, maxBytes }: JsonTerms): RunStoreError {
  const size = maxBytes < MIB ? `${Math.round(maxBytes / KIB)} KiB` : `${Number((maxBytes / MIB).toFixed(2))} MiB`;
  return overLimit(`${what} would take over ${size}; keep large data in outputs`);
}

/** Only a value that is near the limit pays for an exact count. */
function sized(value: unknown, terms: JsonTerms): Walk {
  const { maxBytes } = terms;
  const walk =
    walked("most", maxBytes, value, terms) ??
    (walked("least", maxBytes, value, terms) && walked("exact", maxBytes, value, terms));
  if (!walk) throw tooLarge(terms);
  return walk;
}

function walked(mode: WalkMode, maxBytes: number, value: unknown, terms: JsonTerms): Walk | undefined {
  const walk = new Walk(mode, maxBytes, terms.maxDepth ?? MAX_DEPTH, terms.indented === true, terms.jsonOnly === true);
  try {
    return walk.fits(value) ? walk : undefined;
  } catch (cause) {
    throw failure(cause, terms.what);
  }
}

function failure(cause: unknown, what: string): RunStoreError {
  if (cause instanceof Unstorable) {
    return cause.kind === "too-deep"
      ? overLimit(`${what} is nested over ${MAX_DEPTH} levels deep, at ${cause.detail}`)
      : new RunStoreError("INVALID_ARGUMENT", `${what} cannot be stored as JSON: ${cause.detail}`);
  }
  if (/call stack size/.test(messageOf(cause))) return overLimit(`${what} is nested too deeply for the stack`);
  return new RunStoreError("INVALID_ARGUMENT", `${what} cannot be stored as JSON: ${messageOf(cause)}`, { cause });
}
