// Problems as process warnings. Programs poll, so one broken file would fill a terminal if each call reported it.

import { monotonic } from "./async/clock.js";
import { escapeControls } from "./errors.js";
import type { ProblemCode, Warn } from "./problems.js";

const QUIET_MS = 60 * 60 * 1000;
/** Bounds both the memory and the output. Forgetting old warnings instead would let a long cycle of them repeat. */
const MAX_WARNINGS = 1000;

const given = new Set<string>();
let givenSince = 0;

/** Emits a process warning, unless the same one was emitted within the hour. */
export function warn({ code, message, path }: { code: string; message: string; path?: string }): void {
  const now = monotonic();
  if (now - givenSince > QUIET_MS) {
    given.clear();
    givenSince = now;
  }
  const key = `${code} ${path} ${message}`;
  if (given.size === MAX_WARNINGS || given.has(key)) return;
  given.add(key);
  const detail = given.size === MAX_WARNINGS ? "Further warnings are left out for up to an hour." : undefined;
  process.emitWarning(escapeControls(message), { type: "RunStoreWarning", code, detail });
}

/** After these, nothing is lost and no answer is incomplete. */
const ROUTINE: readonly ProblemCode[] = [
  "INDEX_NOT_WRITTEN",
  "LEFTOVER",
  "LOCK_STOLEN",
  "STORE_NOT_PRIVATE",
  "RUN_REMOVED",
  "UNFINISHED_DELETION",
];

/** The default for `onWarning`. */
export const warnUnlessRoutine: Warn = (problem) => (ROUTINE.includes(problem.code) ? undefined : warn(problem));
