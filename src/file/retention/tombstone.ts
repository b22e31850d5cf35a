// A tombstone says that a run's deletion has begun. Where the run is gone, all that belonged to it is to go too.

import { FLAT, type FlowDir, isFlowDir, keyOf, MIB, type RunId, runIdOfKey } from "../../core/index.js";
import { textUpTo } from "../../core/runs/summary.js";
import type { Context } from "../context.js";
import { readRecord, syncName } from "../fs/index.js";
import { metaPath, type Root } from "../layout.js";
import { commit, type LockHandle } from "../lock/index.js";
import { type Op, sys } from "../sys/index.js";

/** What it takes to find a run's resources without its file. */
export interface Tombstone {
  readonly dirs: readonly FlowDir[];
  readonly cwd?: string;
  /** The hash of its key in the queue. */
  readonly key?: string;
}

export const tombstonePath = (at: Root, id: RunId): string => metaPath(at, `id.${keyOf(id)}.tombstone`);

export function runIdOfTombstone(name: string): RunId | undefined {
  return runIdOfKey(/^id\.(.+)\.tombstone$/.exec(name)?.[1] ?? "");
}

export function* writeTombstone(store: Context, id: RunId, idLock: LockHandle, tombstone: Tombstone): Op<void> {
  yield* commit(idLock, tombstonePath(store, id), Buffer.from(JSON.stringify(tombstone)), {
    durable: store.durable,
  });
  if (store.durable) yield* syncName(tombstonePath(store, id));
}

/** Anyone may have written it, so it can name only flow folders. One that cannot be parsed names none. */
export function* readTombstone(store: Context, id: RunId): Op<Tombstone | undefined> {
  const path = tombstonePath(store, id);
  if ((yield* sys.lstat(path))?.kind !== "file") return undefined;
  const record = yield* readRecord(path, MIB);
  if (!record) return undefined;
  const { dirs, cwd, key } = record;
  const isDir = (dir: unknown): dir is FlowDir => typeof dir === "string" && (dir === FLAT || isFlowDir(dir));
  return { dirs: Array.isArray(dirs) ? dirs.filter(isDir) : [], cwd: textUpTo(MIB, cwd), key: textUpTo(MIB, key) };
}
