// A caller's value as JSON: refused before any text is built if it is past a limit, with its errors kept, and with a
// warning for what JSON cannot hold.
import { messageOf, overLimit, RunStoreError } from "../errors.js";
import { KIB, MAX_DEPTH, MIB } from "../limits.js";
import type { Warn } from "../problems.js";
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
}

/** Hears, in one message, of the values that are stored without their content. */
export type OnLoss = (message: string) => void;

export const warnOfLoss =
  (warn: Warn, runId: string): OnLoss =>
  (message) =>
    warn({ code: "LOSSY_VALUE", message, runId });

export interface Measured {
  /** What to give to `toJson`. */
  readonly data: unknown;
  /** The bytes that indenting by two spaces adds to its text. */
  readonly padding: number;
}

/** The compact text of any value. What JSON leaves out, such as `undefined`, becomes `null`. */
export function encodeJson(value: unknown, terms: JsonTerms, onLoss?: OnLoss): string {
  return toJson(measure(value, terms, onLoss).data) ?? "null";
}

/** Checks a value. Its `data` is the value itself, unless that holds an error. */
export function measure(value: unknown, terms: JsonTerms, onLoss?: OnLoss): Measured {
  const walk = sized(value, terms);
  report(walk, terms, onLoss);
  return { data: walk.hasErrors ? walked("copy", Infinity, value, terms)?.copy : value, padding: walk.padding };
}

/** Checks a value. Its `data` is what a round trip through JSON would give, and shares only strings with the value. */
export function capture(value: unknown, terms: JsonTerms, onLoss?: OnLoss): Measured {
  let walk = walked("copy", Math.min(terms.maxBytes, MAX_BLIND_COPY_BYTES), value, terms);
  if (!walk) {
    sized(value, terms);
    walk = walked("copy", Infinity, value, terms) as Walk;
  }
  report(walk, terms, onLoss);
  return { data: walk.copy, padding: walk.padding };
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
  const walk = new Walk(mode, maxBytes, terms.maxDepth ?? MAX_DEPTH, terms.indented === true);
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

function report({ losses, lossCount }: Walk, { what }: JsonTerms, onLoss: OnLoss | undefined): void {
  if (!losses) return;
  const more = lossCount > losses.length ? `; and ${lossCount - losses.length} more` : "";
  onLoss?.(`${what} holds what JSON cannot: ${losses.join("; ")}${more}`);
}
