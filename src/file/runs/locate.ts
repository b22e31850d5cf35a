// Finding a run's files by id, without the index: one `lstat` in each flow folder.

import { FLAT, type FlowDir, type RunId } from "../../core/index.js";
import { type Context, listRoot } from "../context.js";
import { appendRecord } from "../fs/index.js";
import { canLieIn, metaPath, runPath } from "../layout.js";
import { DENIED, failedWith, type Op, type Stat, type SysError, sys } from "../sys/index.js";

/** A name that should hold a run. What it holds has not been read. */
export interface Copy {
  readonly dir: FlowDir;
  readonly path: string;
  readonly stat: Stat;
}

export interface Located {
  /** In name order, the flat one last. */
  readonly copies: Copy[];
  /** Set if some folder may not be looked into. Finding nothing then proves nothing. */
  readonly denied?: SysError;
}

export function* locate(store: Context, id: RunId): Op<Located> {
  const { flowDirs } = yield* listRoot(store);
  return yield* locateIn(store, id, canLieIn(FLAT, id) ? [...flowDirs, FLAT] : flowDirs);
}

/** Whether some run file answers to this id, or may. On a case-blind disk that of "Job" answers to "job". */
export function* hasRunFile(store: Context, id: RunId): Op<boolean> {
  const { copies, denied } = yield* locate(store, id);
  return copies.length > 0 || denied !== undefined;
}

export function* locateIn(store: Context, id: RunId, dirs: readonly FlowDir[]): Op<Located> {
  const paths = dirs.map((dir) => runPath(store, dir, id));
  let stats: (Stat | undefined)[] = [];
  let denied: SysError | undefined;
  try {
    stats = yield* sys.lstatAll(paths);
  } catch (error) {
    if (!failedWith(error, DENIED)) throw error;
    // One closed folder must not hide the runs of all the others.
    for (const [slot, path] of paths.entries()) {
      try {
        stats[slot] = yield* sys.lstat(path);
      } catch (again) {
        if (!failedWith(again, DENIED)) throw again;
        denied = again;
      }
    }
  }
  const copies: Copy[] = [];
  stats.forEach((stat, slot) => {
    // A folder of that name is another flow's, or the context or workspace of a run whose id ends in ".json".
    if (stat && stat.kind !== "folder") copies.push({ dir: dirs[slot] as FlowDir, path: paths[slot] as string, stat });
  });
  return { copies, denied };
}

/**
 * A search can miss a run that moves from a folder ahead of it to one behind it. So each move counts itself after
 * writing the new copy and before removing the old one, and only a search during which the count stood still proves
 * that a run is absent.
 */
export function* countMoves(store: Context): Op<number> {
  return (yield* sys.lstat(metaPath(store, "moves")))?.size ?? 0;
}

export function* noteMove(store: Context): Op<void> {
  const file = yield* sys.open(metaPath(store, "moves"), "append");
  try {
    yield* appendRecord(file, Buffer.from("\n"));
  } finally {
    yield* sys.close(file);
  }
}
