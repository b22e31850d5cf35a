// The checks of what users pass to the worker.

import { inspect } from "node:util";
import { RunStoreError } from "../index.js";
import type { AnyFlow, AnyStore, StandardSchema } from "./types.js";

/** What a value must be, and the test for it. A record of rules stands for an object with those optional fields. */
type Rule = readonly [wanted: string, holds: (value: never) => boolean] | { readonly [field: string]: Rule };

export const NAME: Rule = ["a string of 1 to 256 characters", (s) => typeof s === "string" && /^.{1,256}$/s.test(s)];
export const OBJECT: Rule = ["an object", (value) => typeof value === "object" && value && !Array.isArray(value)];
export const FUNCTION: Rule = ["a function", (value) => typeof value === "function"];
export const FINITE: Rule = ["a finite number", Number.isFinite];
export const NUMBER: Rule = ["a number", (value) => typeof value === "number" && !Number.isNaN(value)];
export const DURATION: Rule = ["a number of milliseconds, 0 or more", (ms) => typeof ms === "number" && ms >= 0];
export const COUNT: Rule = ["a whole number, 1 or more", (n) => n === Infinity || (Number.isInteger(n) && n >= 1)];
export const FLOW: Rule = ["a flow from defineFlow", (flow?: AnyFlow) => typeof flow?.handle === "function"];
export const STORE: Rule = ["an asynchronous store", (store?: AnyStore) => typeof store?.waitForRun === "function"];
export const RETRY: Rule = { maxAttempts: COUNT, delayMs: FINITE, maxDelayMs: DURATION };
export const FLOW_OPTIONS: Rule = {
  schema: ["a Standard Schema", (schema?: StandardSchema) => typeof schema?.["~standard"]?.validate === "function"],
  retry: RETRY,
  version: ["a string or a number", (version) => typeof version === "string" || Number.isFinite(version)],
};

export const misuse = (message: string): RunStoreError => new RunStoreError("INVALID_ARGUMENT", message);

export function check(what: string, value: unknown, rule: Rule): void {
  if (Array.isArray(rule)) {
    if (rule[1](value)) return;
    const shown = inspect(value, { depth: 0, maxStringLength: 100, maxArrayLength: 5, breakLength: Infinity });
    throw misuse(`${what} must be ${rule[0]}, but is ${shown}`);
  }
  check(what, value, OBJECT);
  const fields = Object.keys(rule);
  for (const [field, given] of Object.entries(value as object).filter(([, each]) => each !== undefined)) {
    if (fields.includes(field)) check(field, given, (rule as Record<string, Rule>)[field] as Rule);
    else throw misuse(`there is no ${JSON.stringify(field)} in ${what}; the fields are ${fields.join(", ")}`);
  }
}

/** Returns the input as the flow's schema gives it. */
export async function checkInput({ name, options }: AnyFlow, input: unknown): Promise<unknown> {
  const { value, issues } = (await options.schema?.["~standard"].validate(input)) ?? { value: input };
  if (!issues) return value;
  const texts = issues.slice(0, 10).map(({ message, path = [] }) => {
    const keys = path.map((part) => String(typeof part === "object" ? part.key : part));
    return keys.length > 0 ? `${keys.join(".")}: ${message}` : message;
  });
  throw misuse(`the input of the flow ${JSON.stringify(name)} is not valid: ${texts.join("; ")}`);
}
