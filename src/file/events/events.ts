// A run's trace file, which taskflow appends to as well. To append, under the run's lock, so that it cannot move:
//
// 1. Take `<trace>.lock`. Like taskflow, go on without it after a second: an empty lock has no owner to probe.
// 2. If the file ends in a torn line, start with a newline.
// 3. Append all the events in one write, which no other appender can land inside. Each whole line is committed.
//
// A crash leaves some whole events and perhaps a torn line, which readers skip.

import { NEWLINE } from "../../core/data/range-reads.js";
import type { EventReader, EventRecord } from "../../core/events.js";
import { FLAT, type FlowDir, isStoreError, quote, type RunId, type WaitOptions } from "../../core/index.js";
import { flowDirOf } from "../../core/runs/run.js";
import { type Context, listRoot, lockWait } from "../context.js";
import {
  closing,
  copyStart,
  createWith,
  type OpenFile,
  openRegular,
  permissionsOf,
  readAt,
  readWith,
  syncFolder,
  writeAll,
} from "../fs/index.js";
import { flowPath, tracePath } from "../layout.js";
import { assertHeld, commitWith, type HeldLock, type LockHandle, type LockWait, takeLock } from "../lock/index.js";
import { requireRun, withExistingRun } from "../runs/existing.js";
import { type Copy, countMoves } from "../runs/locate.js";
import { readBest } from "../runs/read.js";
import type { Store } from "../store.js";
import { type File, type Op, sys } from "../sys/index.js";

const TRACE_LOCK_WAIT_MS = 1000;

/** The folder that has the run's trace, or is to have it. A move that crashed leaves it beside the older copy. */
function* traceFolder(store: Context, id: RunId, copies: readonly Copy[]): Op<FlowDir> {
  const dirs = copies.map((copy) => copy.dir);
  const first = dirs[0] as FlowDir;
  if (dirs.length === 1 && first !== FLAT) return first;
  const best = yield* readBest(store, id, copies, undefined);
  if (best.state !== "found") return first;
  // Taskflow puts even a flat run's trace in the folder of its flow.
  const named = best.dir === FLAT && typeof best.run.flowName === "string" ? flowDirOf(best.run.flowName) : undefined;
  if (named !== undefined && (yield* listRoot(store)).flowDirs.includes(named)) dirs.push(named);
  for (const dir of [best.dir, ...dirs]) if (yield* sys.lstat(tracePath(store, dir, id))) return dir;
  return best.dir;
}

interface HeldTrace {
  readonly store: Context;
  readonly id: RunId;
  readonly dir: FlowDir;
  /** The run's lock. */
  readonly lock: LockHandle;
}

function* appendToTrace({ store, id, dir, lock }: HeldTrace, lines: Buffer, wait: LockWait): Op<void> {
  const path = tracePath(store, dir, id);
  function* append({ file, stat }: OpenFile): Op<void> {
    const torn = stat.size > 0 && (yield* readAt(file, stat.size - 1, 1))[0] !== NEWLINE;
    yield* writeAll(file, torn ? Buffer.concat([Buffer.of(NEWLINE), lines]) : lines);
    if (store.durable) yield* sys.fsync(file);
  }
  const traceLock = yield* takeTraceLock(store, id, `${path}.lock`, wait);
  try {
    yield* unshare(store, lock, path);
    yield* assertHeld(lock);
    const opened = (yield* openRegular(path, "append")) as OpenFile;
    yield* closing(opened.file, append(opened));
  } finally {
    if (traceLock) yield* traceLock.release();
  }
  if (store.durable) yield* syncFolder(flowPath(store, dir));
}

/** Replaces a trace that has a second name with a copy. */
function* unshare(store: Context, lock: LockHandle, path: string): Op<void> {
  const stat = yield* sys.lstat(path);
  if (stat?.kind !== "file" || stat.nlink <= 1) return;
  const { size } = stat;
  function* copy(stage: File): Op<void> {
    yield* copyStart(path, size, stage);
    if (store.durable) yield* sys.fsync(stage);
  }
  yield* commitWith(lock, path, (stage) => createWith(stage, copy, permissionsOf(stat)));
}

function* takeTraceLock(store: Context, runId: RunId, path: string, wait: LockWait): Op<HeldLock | undefined> {
  try {
    return yield* takeLock(path, { ...wait, timeoutMs: Math.min(wait.timeoutMs, TRACE_LOCK_WAIT_MS) });
  } catch (error) {
    if (!isStoreError(error, "LOCK_TIMEOUT") || wait.timeoutMs < TRACE_LOCK_WAIT_MS) throw error;
    store.warn({
      code: "LEFTOVER",
      message: `events were appended without their lock: ${error.message}`,
      path,
      runId,
    });
    return undefined;
  }
}

export function appendEvents(store: Store, id: RunId, lines: Buffer, wait: WaitOptions): Op<void> {
  return withExistingRun(store, id, wait, function* ({ lock }, copies) {
    if (lines.length === 0) return;
    const dir = yield* traceFolder(store, id, copies);
    yield* appendToTrace({ store, id, dir, lock }, lines, lockWait(store, wait));
  });
}

/** Takes no lock, and finds the trace anew for each page, since the run may have moved. */
export function* readEvents(store: Store, id: RunId, reader: EventReader): Op<EventRecord[]> {
  // A move renames the trace after counting itself, so it takes two misses at one count to prove that there is none.
  for (let movesBefore = -1, misses = 0; misses < 2; ) {
    const path = tracePath(store, yield* traceFolder(store, id, yield* requireRun(store, id)), id);
    const onTorn = (detail: string) =>
      store.warn({ code: "TORN_EVENT", message: `in ${quote(path)}, ${detail}`, path, runId: id });
    const opened = yield* openRegular(path, "read");
    if (opened) return yield* closing(opened.file, readWith(opened.file, reader.page(opened.stat.size, onTorn)));
    const moves = yield* countMoves(store);
    misses = moves === movesBefore ? misses + 1 : 0;
    movesBefore = moves;
  }
  return reader.page(0, () => undefined).next().value as EventRecord[];
}
