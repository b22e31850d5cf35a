// One pass a minute for each store. A process remembers when in memory, and tells other processes by a stamp on disk.

import { SWEEP_EVERY_MS } from "../../core/retention/policy.js";
import type { Context } from "../context.js";
import { createFile, discard } from "../fs/index.js";
import { metaPath, type Root } from "../layout.js";
import { faultOf, type Op, sys, tolerate } from "../sys/index.js";

const MAX_ROOTS = 256;
const PASSES = Symbol.for("runstore.passes");

/** When each real root last had a pass. The one used longest ago comes first. */
type Passes = Map<string, number>;

const realRoots = new WeakMap<Context, string>();
const stampPath = (at: Root): string => metaPath(at, "swept");

/** A time far in the future is as stale as one in the past: the clock was set back since. */
export const isRecent = (time: number | undefined, now: number): time is number =>
  time !== undefined && Math.abs(now - time) < SWEEP_EVERY_MS;

/** All copies of the module in a thread share the set of held tokens, so it serves as that thread's name. */
function* passes(): Op<Passes> {
  const { held } = yield* sys.self();
  const shared = globalThis as { [PASSES]?: WeakMap<object, Passes> };
  shared[PASSES] ??= new WeakMap();
  const known = shared[PASSES].get(held) ?? new Map();
  shared[PASSES].set(held, known);
  return known;
}

function note(known: Passes, root: string, time: number): void {
  known.delete(root);
  known.set(root, time);
  if (known.size > MAX_ROOTS) known.delete(known.keys().next().value as string);
}

/** Answers from memory alone. */
export function* isThrottled(store: Context): Op<boolean> {
  const root = realRoots.get(store);
  if (root === undefined) return false;
  const known = yield* passes();
  const last = known.get(root);
  if (!isRecent(last, yield* sys.now())) return false;
  note(known, root, last);
  return true;
}

/** Whether a pass is due. If it is, the caller has used up the throttle. */
export function* takeTurn(store: Context): Op<boolean> {
  const root = yield* sys.realpath(store.root);
  realRoots.set(store, root);
  const known = yield* passes();
  const now = yield* sys.now();
  if (isRecent(known.get(root), now)) return false;
  note(known, root, now);
  const stamp = yield* sys.lstat(stampPath(store));
  if (isRecent(stamp?.mtimeMs, now)) {
    note(known, root, Math.min(stamp.mtimeMs, now));
    return false;
  }
  // Without a stamp, other processes only sweep more often. Only its owner may set a file's time, so it is made anew.
  if (stamp) yield* discard(stampPath(store));
  yield* faultOf(createFile(stampPath(store), Buffer.alloc(0)));
  yield* faultOf(sys.touch(stampPath(store), now));
  return true;
}

/** Lets the next save make a pass. */
export function* openThrottle(store: Context): Op<void> {
  const root = realRoots.get(store) ?? (yield* tolerate(["ENOENT", "EIO"], sys.realpath(store.root)));
  yield* discard(stampPath(store));
  if (root !== undefined) (yield* passes()).delete(root);
}
