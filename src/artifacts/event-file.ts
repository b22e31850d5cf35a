// A run's trace file, which taskflow appends to as well. To append, under the run's lock, so that it cannot move:
//
// 1. Take `<trace>.lock`. Like taskflow, go on without it after a second: an empty lock has no owner to probe.
// 2. If the file ends in a torn line, start with a newline.
// 3. Append all the events in one write, which no other appender can land inside. Each whole line is committed.
//
// A crash leaves some whole events and perhaps a torn line, which readers skip.
import { syncFolder } from "../disk/folders.js";
import { closing, copyStart, type OpenFile, openPlain } from "../disk/plain.js";
import { readAt } from "../disk/read.js";
import { createWith, permissionsOf, writeAll } from "../disk/write.js";
import { assertHeld, commitWith } from "../lock/fence.js";
import type { Holding } from "../lock/hold.js";
import { type HeldLock, takeLock, type Wait } from "../lock/take.js";
import { isStoreError } from "../model/errors.js";
import { FLAT, type FlowDir, type RunId } from "../model/ids.js";
import { flowPath, tracePath } from "../model/layout.js";
import { NEWLINE } from "../model/reads.js";
import { flowDirOf } from "../model/run.js";
import type { Copy } from "../runs/locate.js";
import { readBest } from "../runs/read.js";
import { listRoot, type Site } from "../runs/site.js";
import type { File } from "../sys/calls.js";
import { type Op, sys } from "../sys/op.js";

const TRACE_LOCK_WAIT_MS = 1000;

/** The folder that has the run's trace, or is to have it. A move that crashed leaves it beside the older copy. */
export function* traceFolder(site: Site, id: RunId, copies: readonly Copy[]): Op<FlowDir> {
  const dirs = copies.map((copy) => copy.dir);
  const first = dirs[0] as FlowDir;
  if (dirs.length === 1 && first !== FLAT) return first;
  const best = yield* readBest(site, id, copies, undefined);
  if (best.state !== "found") return first;
  // Taskflow puts even a flat run's trace in the folder of its flow.
  const named = best.dir === FLAT && typeof best.run.flowName === "string" ? flowDirOf(best.run.flowName) : undefined;
  if (named !== undefined && (yield* listRoot(site)).flowDirs.includes(named)) dirs.push(named);
  for (const dir of [best.dir, ...dirs]) if (yield* sys.lstat(tracePath(site, dir, id))) return dir;
  return best.dir;
}

export interface HeldTrace {
  readonly site: Site;
  readonly id: RunId;
  readonly dir: FlowDir;
  /** The run's lock. */
  readonly lock: Holding;
}

export function* appendToTrace({ site, id, dir, lock }: HeldTrace, lines: Buffer, wait: Wait): Op<void> {
  const path = tracePath(site, dir, id);
  function* append({ file, stat }: OpenFile): Op<void> {
    const torn = stat.size > 0 && (yield* readAt(file, stat.size - 1, 1))[0] !== NEWLINE;
    yield* writeAll(file, torn ? Buffer.concat([Buffer.of(NEWLINE), lines]) : lines);
    if (site.durable) yield* sys.fsync(file);
  }
  const traceLock = yield* takeTraceLock(site, id, `${path}.lock`, wait);
  try {
    yield* unshare(site, lock, path);
    yield* assertHeld(lock);
    const opened = (yield* openPlain(path, "append")) as OpenFile;
    yield* closing(opened.file, append(opened));
  } finally {
    if (traceLock) yield* traceLock.release();
  }
  if (site.durable) yield* syncFolder(flowPath(site, dir));
}

/** Replaces a trace that has a second name with a copy. */
function* unshare(site: Site, lock: Holding, path: string): Op<void> {
  const stat = yield* sys.lstat(path);
  if (stat?.kind !== "file" || stat.nlink <= 1) return;
  const { size } = stat;
  function* copy(stage: File): Op<void> {
    yield* copyStart(path, size, stage);
    if (site.durable) yield* sys.fsync(stage);
  }
  yield* commitWith(lock, path, (stage) => createWith(stage, copy, permissionsOf(stat)));
}

function* takeTraceLock(site: Site, runId: RunId, path: string, wait: Wait): Op<HeldLock | undefined> {
  try {
    return yield* takeLock(path, { ...wait, timeoutMs: Math.min(wait.timeoutMs, TRACE_LOCK_WAIT_MS) });
  } catch (error) {
    if (!isStoreError(error, "LOCK_TIMEOUT") || wait.timeoutMs < TRACE_LOCK_WAIT_MS) throw error;
    site.warn({ code: "LEFTOVER", message: `events were appended without their lock: ${error.message}`, path, runId });
    return undefined;
  }
}
