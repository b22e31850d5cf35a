// A process that takes a lock again at once would overtake a polling waiter for as long as it likes. A handover
// prevents that:
//
// 1. A waiter that has waited a while appends a space to the lock, which leaves its record as it was.
// 2. The holder sees the new size when it checks the lock to release it.
// 3. Before that thread takes the lock again, it waits until another has it, or the waiter has had time to poll.
//
// No promise depends on these steps. A failure, or a space that lands in the next holder's lock, costs a short wait.

import { closing, isSameVersion, openRegular } from "../fs/index.js";
import { faultOf, type Op, type Stat, sys } from "../sys/index.js";
import { encodeOwner, type LockRecord } from "./record.js";

/** A waiter's pauses double, so it polls again within about the time for which the lock was held. */
const MIN_YIELD_MS = 4;
const MAX_YIELD_MS = 30;
/** The append renews the lock's lease, which must not keep a dead owner's lock for much longer. */
const MAX_LOCK_AGE_MS = 1000;

/** For each thread, the locks that it must leave to a waiter, and until when. */
const handovers = new WeakMap<object, Map<string, number>>();

export function* requestHandover(path: string, { owner, stat }: LockRecord, twin?: string): Op<void> {
  if (!owner?.identity || stat.size !== encodeOwner(owner).length) return;
  if (Math.abs((yield* sys.realNow()) - stat.mtimeMs) < MAX_LOCK_AGE_MS) yield* faultOf(appendSpace(path, stat, twin));
}

function* appendSpace(path: string, seen: Stat, twin?: string): Op<void> {
  const names = twin && seen.nlink === 2 && isSameVersion(yield* sys.lstat(twin), seen) ? 2 : 1;
  const opened = yield* openRegular(path, "extend");
  if (!opened) return;
  const { file, stat } = opened;
  // Any other name could lie outside the store.
  if (isSameVersion(stat, seen) && stat.nlink === names) yield* closing(file, sys.write(file, Buffer.from(" ")));
  else yield* sys.close(file);
}

export function* promiseHandover(path: string, heldMs: number): Op<void> {
  const { held } = yield* sys.self();
  const now = yield* sys.monotonic();
  const owed = handovers.get(held) ?? new Map<string, number>();
  for (const [other, until] of owed) if (until < now) owed.delete(other);
  handovers.set(held, owed.set(path, now + Math.min(MAX_YIELD_MS, MIN_YIELD_MS + 2 * heldMs)));
}

export function* awaitHandover(path: string, deadline: number): Op<void> {
  const owed = handovers.get((yield* sys.self()).held);
  const until = owed?.get(path);
  if (until === undefined) return;
  owed?.delete(path);
  while ((yield* sys.monotonic()) < Math.min(until, deadline) && !(yield* sys.lstat(path))) yield* sys.sleep(0.25);
}
