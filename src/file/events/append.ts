// Appending to a run's trace, as taskflow does too. Under the run's lock, so that it can be neither moved nor deleted:
//
// 1. Take `<trace>.lock`, as the twin of the run's lock if it is free. Otherwise wait, and like taskflow go on without
//    it after a second: an empty lock has no owner to probe.
// 2. Check the condition, if there is one.
// 3. Append all the events in one write, which no other appender can land inside. If the file ends in a torn line,
//    start with a newline. Each whole line is committed.
// 4. Sync the file, and its folder unless the file is as our last append left it.
// 5. Check that the lock is still ours. A successor may have replaced the trace, or appended after the same cursor.
//
// A crash leaves some whole events and perhaps a torn line, which readers skip.

import { dirname } from "node:path";
import { NEWLINE } from "../../core/data/range-reads.js";
import { isStoreError, type RunId, RunStoreError, type WaitOptions } from "../../core/index.js";
import { type Condition, checkCondition, lastCursorOf } from "../../core/trace/trace.js";
import { lockWait } from "../context.js";
import {
  closing,
  copyStart,
  createWith,
  type OpenFile,
  openRegular,
  permissionsOf,
  readAt,
  readWith,
  stampOf,
  syncFolder,
  writeAll,
} from "../fs/index.js";
import { traceLockPath, tracePath } from "../layout.js";
import { assertHeld, commitWith, type HeldLock, type LockHandle, type LockWait, takeLock } from "../lock/index.js";
import { withExistingRun } from "../run-locks/existing.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import type { Copy } from "../runs/locate.js";
import type { Store } from "../store.js";
import { type File, faultOf, type Op, sys } from "../sys/index.js";
import { traceFolder } from "./folder.js";

const TRACE_LOCK_WAIT_MS = 1000;
/** Forgetting one costs a sync. */
const MAX_SYNCED_TRACES = 1024;

export interface HeldTrace {
  readonly store: Store;
  readonly id: RunId;
  readonly path: string;
  /** The trace's own lock, which taskflow takes. */
  readonly lockPath: string;
  /** The run's lock. */
  readonly lock: LockHandle;
  readonly wait: LockWait;
}

export function withTrace<T>(
  store: Store,
  id: RunId,
  wait: WaitOptions,
  purpose: "append" | "replace",
  body: (trace: HeldTrace) => Op<T>,
): Op<T> {
  const locked = (held: LockedRun, copies: readonly Copy[]) => onTrace(held, copies, wait, body);
  return withExistingRun(store, id, wait, locked, purpose === "append");
}

function* onTrace<T>(
  { store, id, lock }: LockedRun,
  copies: readonly Copy[],
  wait: WaitOptions,
  body: (trace: HeldTrace) => Op<T>,
): Op<T> {
  const dir = yield* traceFolder(store, id, copies);
  const path = tracePath(store, dir, id);
  const lockPath = traceLockPath(store, dir, id);
  return yield* body({ store, id, path, lockPath, lock, wait: lockWait(store, wait) });
}

export function* appendEvents(store: Store, id: RunId, take: () => Buffer, wait: WaitOptions): Op<void> {
  yield* withTrace(store, id, wait, "append", (trace) => append(trace, take()));
}

export function* appendEventsAfter(
  store: Store,
  id: RunId,
  condition: Condition,
  lines: Buffer,
  wait: WaitOptions,
): Op<string> {
  return lastCursorOf(yield* withTrace(store, id, wait, "append", (trace) => append(trace, lines, condition)), lines);
}

/** With a condition, returns the position of the first line. */
function* append(trace: HeldTrace, lines: Buffer, condition?: Condition): Op<number> {
  if (lines.length === 0) return 0;
  const traceLock = trace.lock.twin === trace.lockPath ? undefined : yield* takeTraceLock(trace);
  try {
    const opened = yield* openToAppend(trace);
    return yield* closing(opened.file, write(trace, opened, lines, condition));
  } finally {
    if (traceLock) yield* traceLock.release();
  }
}

/** Steps 2 to 5. */
function* write(
  { store, lock }: HeldTrace,
  { file, stat }: OpenFile,
  lines: Buffer,
  condition?: Condition,
): Op<number> {
  const end = condition ? yield* readWith(file, checkCondition(stat.size, condition)) : stat.size;
  const isAsLeft = store.durable && store.syncedTraces.get(file.path) === stampOf(stat);
  const torn = !isAsLeft && stat.size > 0 && (yield* readAt(file, stat.size - 1, 1))[0] !== NEWLINE;
  yield* assertHeld(lock);
  yield* writeAll(file, torn ? Buffer.concat([Buffer.of(NEWLINE), lines]) : lines);
  if (store.durable) yield* sync(store, file, isAsLeft, stat.size + Number(torn) + lines.length);
  yield* confirmHeld(lock);
  return end + Number(torn);
}

function* confirmHeld(lock: LockHandle): Op<void> {
  const cause = yield* faultOf(assertHeld(lock));
  if (!cause) return;
  const message = "the run's lock was taken over during the append; read the events to learn whether it took effect";
  throw isStoreError(cause, "LOCK_LOST") ? new RunStoreError("OUTCOME_UNKNOWN", message, { cause }) : cause;
}

function* sync({ syncedTraces }: Store, file: File, isAsLeft: boolean, expectedSize: number): Op<void> {
  yield* sys.fsync(file);
  // Whoever made the file may not have synced its name.
  if (!isAsLeft) yield* syncFolder(dirname(file.path));
  if (syncedTraces.size >= MAX_SYNCED_TRACES) syncedTraces.clear();
  const stat = yield* sys.fstat(file);
  // A writer that has given up on the lock may have left a torn line after ours.
  if (stat.size === expectedSize) syncedTraces.set(file.path, stampOf(stat));
}

/** Makes the trace if it is missing, and replaces one that has a second name with a copy. */
function* openToAppend({ store, lock, path }: HeldTrace): Op<OpenFile> {
  const opened = yield* openRegular(path, "extend");
  if (opened && opened.stat.nlink <= 1) return opened;
  if (opened) {
    const { file, stat } = opened;
    yield* sys.close(file);
    function* copy(stage: File): Op<void> {
      yield* copyStart(path, stat.size, stage);
      if (store.durable) yield* sys.fsync(stage);
    }
    yield* commitWith(lock, path, (stage) => createWith(stage, copy, permissionsOf(stat)));
  }
  // If the run was deleted while we outslept our lease, a new run with its id would inherit the file.
  yield* assertHeld(lock);
  return (yield* openRegular(path, "append")) as OpenFile;
}

function* takeTraceLock({ store, id: runId, lockPath: path, wait }: HeldTrace): Op<HeldLock | undefined> {
  try {
    return yield* takeLock(path, { ...wait, timeoutMs: Math.min(wait.timeoutMs, TRACE_LOCK_WAIT_MS) });
  } catch (error) {
    if (!isStoreError(error, "LOCK_TIMEOUT") || wait.timeoutMs < TRACE_LOCK_WAIT_MS) throw error;
    const message = `events were appended without their lock: ${error.message}`;
    store.warn({ code: "LEFTOVER", message, path, runId });
    return undefined;
  }
}
