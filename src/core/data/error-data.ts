// An Error as data. What it says lies in properties that are not enumerable, so JSON alone makes `{}` of it.
import { inspect } from "node:util";

/** Errors inside errors are followed this far. */
export const MAX_ERROR_DEPTH = 100;

/** A run's `error` is for reading, so it has only so many of one error's causes, and so much of each. */
const MAX_LISTED_CAUSES = 100;
const MAX_CAUSE_LENGTH = 16_384;

/** `instanceof` misses an error of another realm, such as a `vm` context, or Node's own as Jest's tests see them. */
export function isError(value: unknown): value is Error & Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  for (let parent = Object.getPrototypeOf(value); parent; parent = Object.getPrototypeOf(parent)) {
    if (parent.constructor?.name === "Error") return true;
  }
  return false;
}

/** `errors` is an AggregateError's, and the last two are a SuppressedError's. */
const INNER = ["cause", "errors", "error", "suppressed"];

/** The fields to store, in order. */
export const fieldsOfError = (error: Error): Set<string> =>
  new Set(["name", "message", "code", ...Object.keys(error), ...INNER]);

/** One line that stands for a part of an error that JSON cannot hold. */
export function sketch(value: unknown): string {
  if (typeof value === "string") return value;
  try {
    return isError(value) ? headline(value) : inspect(value, { depth: 0, breakLength: Infinity });
  } catch {
    // One of its getters threw.
    return isError(value) ? `${value.name}: ${value.message}` : "[unreadable]";
  }
}

function headline({ name, message, code }: Error & { code?: unknown }): string {
  const isNews = (typeof code === "string" || typeof code === "number") && !String(message).includes(String(code));
  return `${String(name)}${isNews ? ` [${code}]` : ""}${message ? `: ${String(message)}` : ""}`;
}

const cut = (text: string): string => (text.length > MAX_CAUSE_LENGTH ? `${text.slice(0, MAX_CAUSE_LENGTH)}…` : text);

/** For a run's `error`: the message, and then each cause and inner error. */
export function errorText(error: Error): string {
  const seen = new Set<unknown>([error]);
  function causesOf(outer: unknown, depth: number): string {
    if (!isError(outer) || depth > MAX_ERROR_DEPTH) return "";
    let text = "";
    let count = 0;
    for (const inner of INNER.flatMap((field) => outer[field] ?? [])) {
      if (seen.has(inner)) continue;
      seen.add(inner);
      if (++count <= MAX_LISTED_CAUSES)
        text += (count > 1 ? " | " : "") + cut(sketch(inner)) + causesOf(inner, depth + 1);
    }
    if (count > MAX_LISTED_CAUSES) text += ` | and ${count - MAX_LISTED_CAUSES} more`;
    return count === 0 ? "" : `; caused by ${count === 1 ? text : `[${text}]`}`;
  }
  return (error.message ? String(error.message) : sketch(error)) + causesOf(error, 1);
}
