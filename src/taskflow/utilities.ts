import { dirname, resolve } from "node:path";
import { types } from "node:util";
import { digest } from "../core/data/hash.js";
import { newRunId as newLongRunId } from "../core/ids.js";
import { checkFunction, checkPath, invalid, isRunId } from "../core/index.js";
import {
  fillFile,
  makeFolders,
  newTempPath,
  permissionsOf,
  rename,
  replaceFile,
  syncName,
  type WriteOptions,
} from "../file/fs/index.js";
import { type HeldLock, takeLock } from "../file/lock/index.js";
import { type Op, sys } from "../file/sys/index.js";
import { holdDuring } from "../file/with-lock.js";
import { probeBySignal } from "../os/probe.js";
import { call, isDurable, WAIT } from "./call.js";
import type { LoadResult, ProcessLiveness } from "./types.js";

/** In taskflow's shape, which ends in six hex digits. */
export function newRunId(flowName: string): string {
  return newLongRunId(flowName).slice(0, -6);
}

/** Runs `fn` while holding the lock file. If `fn` returns a promise, the lock is held until that settles. */
export function withLock<T>(lockPath: string, fn: () => T, timeoutMs: number = WAIT.timeoutMs): T {
  return holdDuring(call("withLock", take(lockPath, fn, timeoutMs)), fn);
}

function* take(lockPath: string, fn: unknown, timeoutMs: number): Op<HeldLock> {
  checkFunction("fn", fn);
  if (typeof timeoutMs !== "number" || Number.isNaN(timeoutMs)) throw invalid("timeoutMs", "a number", timeoutMs);
  return yield* takeLock(resolve(checkPath("the lock's path", lockPath)), { ...WAIT, timeoutMs });
}

/**
 * Replaces the file in one step, keeping its mode. A link at that name is replaced, not followed. `guard` is called
 * around each step that changes a folder, and stops the write by throwing.
 */
export function writeFileAtomic(filePath: string, text: string, guard?: () => void): void {
  call("writeFileAtomic", replace(filePath, text, guard));
}

function* replace(filePath: string, text: unknown, guard: (() => void) | undefined): Op<void> {
  const path = resolve(checkPath("the file's path", filePath));
  const data = typeof text === "string" ? Buffer.from(text) : text;
  if (!types.isUint8Array(data)) throw invalid("the text", "a string", text);
  if (guard !== undefined) checkFunction("guard", guard);
  guard?.();
  const old = yield* sys.lstat(path);
  if (!old) yield* makeFolders(dirname(path));
  const options = { durable: isDurable(), permissions: permissionsOf(old) };
  yield* guard ? replaceGuarded(path, data, options, guard) : replaceFile(path, data, options);
}

/** A failure leaves the temp file: the guard may have found that its path now leads into another folder. */
function* replaceGuarded(path: string, data: Uint8Array, options: WriteOptions, guard: () => void): Op<void> {
  // Taskflow's guards are called both after the folder is made and before the temp file is opened.
  guard();
  const temp = yield* newTempPath(path);
  guard();
  const file = yield* sys.open(temp, "create", options.permissions);
  try {
    guard();
    yield* fillFile(file, data, options);
  } finally {
    yield* sys.close(file);
  }
  guard();
  yield* rename(temp, path);
  if (options.durable) yield* syncName(path);
}

/** 1 to 160 characters from `A-Za-z0-9._-`, without `..`. */
export function validateRunId(runId: unknown): boolean {
  return isRunId(runId);
}

export function hashInput(...parts: string[]): string {
  return digest(...parts).slice(0, 16);
}

/** Dead only on ESRCH, or for what cannot be a pid. `signalZero` stands in for `process.kill`. */
export function probeProcess(pid: number, signalZero?: (pid: number, signal: 0) => unknown): ProcessLiveness {
  return probeBySignal(pid, signalZero);
}

export function isProcessAlive(pid: number): boolean {
  return probeBySignal(pid) !== "dead";
}

export function describeLoadFailure(result: Extract<LoadResult<unknown>, { ok: false }>, what: string): string {
  if (result.reason === "missing") return `${what} not found: ${result.path}`;
  return `${what} could not be parsed — ${result.detail} (${result.path})`;
}
