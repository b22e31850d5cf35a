// One run for each key. A file in `.runstore/keys`, named for a flow and a key, points to the run that has them. It
// is believed only if that run says so too. To store a run with a key:
//
// 1. Take the key's lock, before any lock of a run. Stop if the key points to a run that has it. If it points to one
//    that has not, look again under that run's lock, which fences off a writer that has outslept the key's.
// 2. Point the key to the new run.
// 3. Under the run's lock, check that the key's is still ours, and write the run. This is the commit. A crash before it
//    leaves a key that points to nothing, which means nothing.
//
// If the folder is lost, or a file in it is damaged, the keys are made again from the runs.

import { isRunId, KIB, quote, type RunId, RunStoreError, type WaitOptions } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { type Context, ensureDurableFolder, hasMetaFolder, lockWait, prepareToWrite } from "../context.js";
import { createFile, decodeRecord, encodeRecord, readFile, syncFolder } from "../fs/index.js";
import { RunIndex } from "../index/run-index.js";
import { metaPath } from "../layout.js";
import { commit, type HeldLock, type LockHandle, removeUnder, underLock } from "../lock/index.js";
import { metaNames } from "../names.js";
import { withRunLocked } from "../run-locks/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import type { Store } from "../store.js";
import { type Op, sys, tolerate } from "../sys/index.js";

export const KEYS = "keys";
/** Written last when the folder is made. */
export const KEYS_COMPLETE = "complete";

export const isKeyHash = (name: string): boolean => /^[0-9a-f]{32}$/.test(name);
const keyPath = (store: Context, hash: string): string => metaPath(store, KEYS, hash);

export const keyLockPath = (store: Context, hash: string): string => metaPath(store, `key.${hash}.lock`);

/** The key that a lock of this name is for. If its holder died, the key may point to nothing. */
export const keyOfLock = (name: string): string | undefined => /^key\.([0-9a-f]{32})\.lock$/.exec(name)?.[1];

export function withKeyLocked<T>(
  store: Context,
  hash: string,
  wait: WaitOptions,
  body: (lock: HeldLock) => Op<T>,
): Op<T> {
  return underLock(keyLockPath(store, hash), { ...lockWait(store, wait), brief: true }, body);
}

interface Pointer {
  readonly id?: RunId;
  /** Without a checksum, as in format 2, it is believed only if its run has the key. */
  readonly isChecked: boolean;
}

function* readPointer(store: Context, hash: string): Op<Pointer | undefined> {
  const content = yield* readFile(keyPath(store, hash), KIB);
  if (content === "missing") return undefined;
  const text = typeof content === "string" ? "" : content.bytes.toString().trim();
  const id = decodeRecord(text) ?? text;
  return isRunId(id) ? { id, isChecked: id !== text } : { isChecked: false };
}

export function* keyTarget(store: Context, hash: string): Op<RunId | undefined> {
  return (yield* readPointer(store, hash))?.id;
}

/** Thrown under a key's lock, and caught by `withSoundKeys`. */
class DamagedKey extends RunStoreError {
  constructor(path: string) {
    super("RUN_DAMAGED", `the key file ${quote(path)} is damaged; verify with repair makes it again`, { path });
  }
}

/** The run that has the key. One that cannot be read may have it, and throws. */
export function* runWithKey(store: Context, hash: string): Op<CheckedRun | undefined> {
  const id = yield* keyTarget(store, hash);
  return id && (yield* runIfKeyed(store, id, hash));
}

function* runIfKeyed(store: Context, id: RunId, hash: string): Op<CheckedRun | undefined> {
  const run = checkedRun(id, yield* findRun(store, id));
  return run && keyHashOf(run) === hash ? run : undefined;
}

/** Step 1, with the key's lock held. */
export function* holderOfKey(store: Store, hash: string, wait: WaitOptions): Op<CheckedRun | undefined> {
  const pointer = yield* readPointer(store, hash);
  const holder = pointer?.id && (yield* holderAt(store, pointer.id, hash, wait));
  if (pointer && !holder && !pointer.isChecked) throw new DamagedKey(keyPath(store, hash));
  return holder;
}

function* holderAt(store: Store, id: RunId, hash: string, wait: WaitOptions): Op<CheckedRun | undefined> {
  const look = () => runIfKeyed(store, id, hash);
  return (yield* look()) ?? (yield* withRunLocked(store, id, wait, {}, look));
}

export function* pointKey(store: Context, hash: string, id: RunId, lock: LockHandle): Op<void> {
  yield* ensureDurableFolder(store, KEYS);
  yield* commit(lock, keyPath(store, hash), encodeRecord(id), { durable: store.durable });
  if (store.durable) yield* syncFolder(metaPath(store, KEYS));
}

/** For a run that arrives with its key, as a copy does. It does not take the key from a run that has it. */
export function* withKeyOf<T>(store: Context, run: CheckedRun, wait: WaitOptions, write: () => Op<T>): Op<T> {
  const hash = keyHashOf(run);
  if (hash === undefined) return yield* write();
  yield* prepareToWrite(store);
  return yield* withKeyLocked(store, hash, wait, function* (lock) {
    const isTaken = (yield* keyTarget(store, hash)) === run.runId || (yield* runWithKey(store, hash));
    if (!isTaken) yield* pointKey(store, hash, run.runId, lock);
    return yield* write();
  });
}

export function restoreKey(store: Context, run: CheckedRun, wait: WaitOptions): Op<void> {
  return withKeyOf(store, run, wait, sys.yieldToLoop);
}

/** Runs `use`, which relies on a key's absence. Runs are read only if the folder is incomplete or that key is damaged. */
export function* withSoundKeys<T>(store: Store, wait: WaitOptions, use: () => Op<T>): Op<T> {
  if (!(yield* sys.lstat(keyPath(store, KEYS_COMPLETE))) || !(yield* hasMetaFolder(store, KEYS)))
    yield* restoreKeys(store, wait);
  try {
    return yield* use();
  } catch (error) {
    if (!(error instanceof DamagedKey)) throw error;
  }
  yield* restoreKeys(store, wait);
  return yield* use();
}

function* restoreKeys(store: Store, wait: WaitOptions): Op<void> {
  const unchecked: string[] = [];
  for (const hash of (yield* metaNames(store, KEYS)).filter(isKeyHash))
    if ((yield* readPointer(store, hash))?.isChecked === false) unchecked.push(hash);
  const oldestFirst = { ...EVERY_RUN, orderBy: "createdAt", ascending: true } as const;
  for (const { runId, attempt, hasKey } of yield* new RunIndex(store).select(oldestFirst, Infinity, wait)) {
    const reading = (attempt ?? hasKey) === undefined ? undefined : yield* findRun(store, runId);
    if (reading?.state === "found") yield* restoreKey(store, reading.run as CheckedRun, wait);
  }
  for (const hash of unchecked) yield* clearKey(store, hash, wait, true);
  yield* ensureDurableFolder(store, KEYS);
  yield* tolerate("EEXIST", createFile(keyPath(store, KEYS_COMPLETE), Buffer.alloc(0)));
}

/** Removes a key that no run has. One that may be damaged stays, unless the caller has `restored` the keys of all runs. */
export function* clearKey(store: Store, hash: string, wait: WaitOptions, restored = false): Op<void> {
  if (!(yield* hasMetaFolder(store, KEYS)) || (yield* runWithKey(store, hash))) return;
  yield* withKeyLocked(store, hash, wait, function* (lock) {
    const id = yield* keyTarget(store, hash);
    if (id ? !(yield* holderAt(store, id, hash, wait)) : restored) yield* clearLockedKey(store, hash, lock);
  });
}

export function* clearLockedKey(store: Context, hash: string, lock: HeldLock): Op<void> {
  const stat = yield* sys.lstat(keyPath(store, hash));
  if (stat && !(yield* runWithKey(store, hash))) yield* removeUnder(lock, keyPath(store, hash), stat);
}
