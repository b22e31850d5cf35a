// Errors on their way into a record and back out of it.

import { inspect, types } from "node:util";
import { type ErrorCode, RunStoreError } from "../index.js";
import type { FlowRun, PhaseRecord } from "./types.js";

/** Thrown in a step, it ends the step's attempts. */
export class NonRetryableError extends Error {
  override name = "NonRetryableError";
}

const CLASSES = [TypeError, RangeError, SyntaxError, ReferenceError, AggregateError, NonRetryableError, RunStoreError];
const MAX_TEXT_LENGTH = 1000;

export const hasCode = (error: unknown, ...codes: ErrorCode[]): error is RunStoreError =>
  error instanceof RunStoreError && codes.includes(error.code);

/** Whether the store refused what it was given, so that trying again would not help. */
export const isRefusal = (error: unknown): error is RunStoreError =>
  hasCode(error, "INVALID_ARGUMENT", "LIMIT_EXCEEDED", "NAME_CONFLICT", "RUN_DAMAGED", "RUN_EXISTS");

const isErrorLike = (value: unknown): value is Error => typeof (value as Error | undefined)?.message === "string";

export function asError(thrown: unknown): Error {
  if (types.isNativeError(thrown) || isErrorLike(thrown)) return thrown;
  return new Error(typeof thrown === "string" ? thrown : inspect(thrown, { breakLength: Infinity }));
}

export const textOf = ({ name, message }: Error): string => String(message || name).slice(0, MAX_TEXT_LENGTH);

/** The store keeps any error, whatever its fields hold. It keeps `stack` only as an ordinary field, as here. */
export function toStored(error: Error): Error {
  const { name = "Error", message, stack, code, cause, errors, toJSON } = error as Error & Record<string, unknown>;
  let fields = {};
  try {
    fields = typeof toJSON === "function" ? toJSON.call(error) : { ...error, cause, errors };
  } catch {
    // An error whose own code throws is stored without its fields.
  }
  const all = { code, ...fields, name: String(name), message: String(message), stack, toJSON: undefined };
  return Object.create(Error.prototype, Object.getOwnPropertyDescriptors(all));
}

/** A class of the user's own cannot be found again, so such an error comes back as a plain one with that `name`. */
export function fromStored(stored: Error, step?: string): Error {
  const { prototype } = CLASSES.find(({ name }) => name === stored.name) ?? Error;
  const error = Object.setPrototypeOf(new Error(), prototype);
  for (const [key, field] of Object.entries(step === undefined ? stored : { ...stored, step })) {
    const value = key === "cause" && isErrorLike(field) ? fromStored(field) : field;
    const enumerable = !["name", "message", "stack", "cause"].includes(key);
    Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
  }
  return error;
}

export function failed(record: PhaseRecord, error: Error, endedAt = Date.now()): PhaseRecord {
  return { ...record, status: "failed", endedAt, result: undefined, error: textOf(error), thrown: toStored(error) };
}

/** Why a run that has stopped has no result. */
export function errorOfRun({ runId, status, error, failure, $runstore: { substatus } = {} }: FlowRun): Error {
  if (status === "failed" && failure && !substatus) return fromStored(failure.error, failure.step);
  const message = error ?? `the run ${JSON.stringify(runId)} is ${status}`;
  return substatus && substatus !== "crashed" ? new RunStoreError("CANCELLED", message, { runId }) : new Error(message);
}

/** The phases behind an error: it is theirs, has theirs among its causes, or else quotes their message. */
export function culpritsOf(error: Error, sources: ReadonlyMap<Error, string>): string[] {
  const chain = new Set<Partial<AggregateError> | undefined>([error]);
  for (const link of chain) for (const inner of [link?.cause, link?.errors].flat()) chain.add(inner as Error);
  const linked = [...sources].filter(([source]) => chain.has(source));
  const quoted = [...sources].filter(([{ message }]) => message !== "" && String(error.message).includes(message));
  return (linked.length > 0 ? linked : quoted).map(([, name]) => name);
}
