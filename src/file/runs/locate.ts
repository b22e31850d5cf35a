// Finding a run's files by id, without the index. A search takes one `lstat` in each flow folder, so a process remembers
// where it found a run that had one file, and looks only there until a second file may have appeared:
//
// - A move counts itself before it writes the new file. It holds the id's lock, so a search that began with that lock
//   free and the count unchanged has missed no move.
// - Taskflow rewrites `index.json` after each save.
// - A copy made by hand is noticed by the next check of the index, and within a minute in any case.

import { FLAT, type FlowDir, type RunId, runIdOfKey } from "../../core/index.js";
import { type Context, listRoot, type RootListing } from "../context.js";
import { appendRecord, closing, isSameVersion, stampOf } from "../fs/index.js";
import { Locations, MAX_LOCATIONS } from "../known-runs.js";
import { canLieIn, idLockPath, indexPath, metaPath, runIdOfFile, runPath } from "../layout.js";
import { readManifest } from "../manifest.js";
import { metaNames, visitAll, visitNames } from "../names.js";
import {
  DENIED,
  failedWith,
  faultOf,
  type Op,
  OUT_OF_REACH,
  type Stat,
  type SysError,
  sys,
  tolerate,
  UNREADABLE,
} from "../sys/index.js";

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

const MAX_LOCATION_AGE_MS = 60_000;

/** The locations that still hold. What is found after this call may be added to them. */
export function* currentLocations(store: Context, listing: RootListing): Op<Locations> {
  const { known } = store;
  if (known.validated?.listing !== listing) yield* noticeOtherWriters(store, listing);
  const moves = yield* countMoves(store);
  const now = yield* sys.monotonic();
  if (known.locations?.moves !== moves || now - known.locations.since > MAX_LOCATION_AGE_MS) {
    known.locations = new Locations(moves, now);
  }
  return known.locations;
}

/** A snapshot of ours changes nothing, unless it follows a check of all files. One that is not ours always leads to that. */
function* noticeOtherWriters(store: Context, listing: RootListing): Op<void> {
  const { known } = store;
  const earlier = known.validated;
  const snapshot = yield* tolerate(OUT_OF_REACH, sys.lstat(indexPath(store)));
  let checkedAt = earlier?.checkedAt;
  if (!isSameVersion(snapshot, earlier?.snapshot)) {
    // A process that makes one call has nothing to compare.
    const manifest = earlier && listing.hasMeta ? yield* tolerate(UNREADABLE, readManifest(store)) : undefined;
    checkedAt = manifest?.index === stampOf(snapshot) ? manifest.reconciledAt : undefined;
    if (checkedAt === undefined || checkedAt !== earlier?.checkedAt) known.locations = undefined;
  }
  known.runCount = Math.max(known.runCount, (snapshot?.size ?? 0) / INDEX_BYTES_PER_RUN);
  known.validated = { listing, snapshot, checkedAt };
}

const INDEX_BYTES_PER_RUN = 200;
/** In `lstat` calls. A name in a listing costs about half of one. */
const COST_OF_LISTING = 8;
const MIN_COST_OF_LISTING_ALL = 2000;

/** `locate`, which also remembers. Once searches have cost as much as listing every folder would, it does that. */
export function* search(store: Context, id: RunId, locations: Locations): Op<Located> {
  const mayMove = yield* tolerate(DENIED, sys.lstat(idLockPath(store, id)));
  const located = yield* locate(store, id);
  const [only, second] = located.copies;
  if (only && !second && !mayMove && !located.denied) locations.set(id, only.dir);

  const folders = store.listing?.realDirs.size ?? 1;
  const costOfAll = Math.max(MIN_COST_OF_LISTING_ALL, folders * COST_OF_LISTING + store.known.runCount / 2);
  locations.searchCost += only ? folders : 0;
  if (locations.searchCost > costOfAll && store.known.runCount < MAX_LOCATIONS) {
    locations.searchCost = 0;
    yield* faultOf(rememberAll(store, locations));
  }
  return located;
}

function* rememberAll(store: Context, locations: Locations): Op<void> {
  const locked = new Set((yield* metaNames(store)).map((name) => runIdOfKey(/^id\.(.+)\.lock$/.exec(name)?.[1] ?? "")));
  const found = new Map<RunId, FlowDir | undefined>();
  const denied = yield* visitNames(store, (name, dir) => {
    const id = runIdOfFile(dir, name);
    if (id) found.set(id, found.has(id) || locked.has(id) ? undefined : dir);
  });
  store.known.runCount = found.size;
  if (denied.length === 0) yield* visitAll(found, ([id, dir]) => dir !== undefined && locations.set(id, dir));
}

/** The folder in which the run's only file was last seen. */
export function rememberedDir(id: RunId, { realDirs }: RootListing, locations?: Locations): FlowDir | undefined {
  const dir = locations?.dirs.get(id);
  return dir !== undefined && realDirs.has(dir) ? dir : undefined;
}

/** `locate` for a caller that can do without seeing a copy that was made by hand a moment ago. */
export function* lookUp(store: Context, id: RunId, listing: RootListing, locations: Locations): Op<Located> {
  const dir = rememberedDir(id, listing, locations);
  const remembered = dir === undefined ? undefined : yield* locateIn(store, id, [dir]);
  return remembered?.copies.length ? remembered : yield* search(store, id, locations);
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
 * A search can miss a run that moves from a folder ahead of it to one behind it. So each move also counts itself after
 * writing the new copy and before removing the old one, and only a search during which the count stood still proves
 * that a run is absent.
 */
export function* countMoves(store: Context): Op<number> {
  return (yield* sys.lstat(metaPath(store, "moves")))?.size ?? 0;
}

export function* noteMove(store: Context): Op<void> {
  const file = yield* sys.open(metaPath(store, "moves"), "append");
  yield* closing(file, appendRecord(file, Buffer.from("\n")));
}
