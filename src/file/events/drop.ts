// Dropping the start of a run's trace, under the run's lock:
//
// 1. Stage a header and the events that stay, and sync them.
// 2. Take `<trace>.lock`. Only now, because taskflow waits just a second for it and then appends regardless.
// 3. Add what taskflow has appended meanwhile.
// 4. Rename the stage onto the trace. This is the commit. Sync the folder.
//
// A crash leaves the old trace or the new one.

import type { RunId, WaitOptions } from "../../core/index.js";
import { planDrop, type TraceRest } from "../../core/trace/trace.js";
import {
  closing,
  copyStart,
  createWith,
  openRegular,
  permissionsOf,
  readWith,
  syncName,
  writeAll,
} from "../fs/index.js";
import { commitWith, type HeldLock, takeLock } from "../lock/index.js";
import type { Store } from "../store.js";
import { type File, type Op, type Stat, sys } from "../sys/index.js";
import { type HeldTrace, withTrace } from "./append.js";

export function dropEvents(store: Store, id: RunId, through: string, wait: WaitOptions): Op<void> {
  return withTrace(store, id, wait, "replace", function* (trace) {
    const opened = yield* openRegular(trace.path, "read");
    const plan = planDrop(opened?.stat.size ?? 0, through);
    // A trace that is missing asks for no bytes, and refuses every cursor.
    if (!opened) return void plan.next();
    const remainder = yield* closing(opened.file, readWith(opened.file, plan));
    if (remainder) yield* replaceTrace(trace, opened.stat, remainder);
    if (store.durable) yield* syncName(trace.path);
  });
}

function* replaceTrace(
  { store, path, lockPath, lock, wait }: HeldTrace,
  stat: Stat,
  { header, offset }: TraceRest,
): Op<void> {
  let traceLock: HeldLock | undefined;
  function* fill(stage: File): Op<void> {
    yield* writeAll(stage, header);
    yield* copyStart(path, stat.size, stage, offset);
    if (store.durable) yield* sys.fsync(stage);
    traceLock = yield* takeLock(lockPath, wait);
    const size = (yield* sys.lstat(path))?.size ?? 0;
    if (size <= stat.size) return;
    yield* copyStart(path, size, stage, stat.size);
    if (store.durable) yield* sys.fsync(stage);
  }
  try {
    yield* commitWith(lock, path, (stage) => createWith(stage, fill, permissionsOf(stat)));
  } finally {
    if (traceLock) yield* traceLock.release();
  }
}
