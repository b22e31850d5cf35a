// Checking a whole view against the folders, for changes that did not go through the journal.

import { namesIn } from "../disk/folders.js";
import { stampOf } from "../disk/read.js";
import { checksumHex } from "../model/hash.js";
import { FLAT, type FlowDir, type RunId } from "../model/ids.js";
import { flowPath, runIdOfFile, runPath } from "../model/layout.js";
import { type Copy, countMoves, locateIn } from "../runs/locate.js";
import { liveRuns } from "../runs/log.js";
import { findRun, type Reading, readBest } from "../runs/read.js";
import { listRoot, type Site } from "../runs/site.js";
import { failedWith, tolerate } from "../sys/failure.js";
import { all, type Op, sys } from "../sys/op.js";
import { describes, type Entry } from "./entry.js";
import { areSame, type Names } from "./names.js";
import { STRIDE } from "./order.js";
import { filesOf, lookAgain, type Pass, reread } from "./reread.js";
import { UNREADABLE } from "./view.js";

const BATCH = 256;
/** From this many run files read, saving the result costs less than the next process would spend on them. */
const WORTH_SAVING = 32;

/** Changes when a run file is added, replaced or removed. An edit in place does not show. */
export function* lookOfFolders(site: Site): Op<string> {
  const { flowDirs } = yield* listRoot(site);
  const stats = yield* sys.lstatAll(flowDirs.map((dir) => flowPath(site, dir)));
  const flat = (yield* namesIn(site.root)).filter((name) => runIdOfFile(FLAT, name));
  return checksumHex([...stats.map(stampOf), ...flowDirs, ...flat].join());
}

interface Scan {
  readonly dirs: readonly FlowDir[];
  /** The names in each of `dirs`. */
  readonly names: Names[];
  readonly unreadable: Set<FlowDir>;
}

/** A search for edits may be of a large store, whose names are too many to remember. */
function* scan({ site, view }: Pass, edits: boolean): Op<Scan> {
  const dirs = [...(yield* listRoot(site)).flowDirs, FLAT];
  const found: Scan = { dirs, names: [], unreadable: new Set() };
  view.folderNames.keepTo(dirs.length);
  for (const dir of dirs) {
    const path = flowPath(site, dir);
    try {
      found.names.push(yield* edits ? namesIn(path) : view.folderNames.in(path));
    } catch (error) {
      if (!failedWith(error, ["EACCES", "EPERM"]) || dir === FLAT) throw error;
      found.names.push([]);
      found.unreadable.add(dir);
      if (edits) site.warn({ code: "UNREADABLE", message: error.message, path: error.path });
    }
  }
  return found;
}

/** Each id's folder, or folders. */
function* placesOf({ dirs, names }: Scan): Op<Map<RunId, FlowDir | FlowDir[]>> {
  const places = new Map<RunId, FlowDir | FlowDir[]>();
  let seen = 0;
  for (const [slot, dir] of dirs.entries()) {
    for (const name of names[slot] as Names) {
      if (++seen % STRIDE === 0) yield* sys.breathe();
      const id = runIdOfFile(dir, name);
      if (id === undefined) continue;
      const earlier = places.get(id);
      places.set(id, earlier === undefined ? dir : [earlier, dir].flat());
    }
  }
  return places;
}

export interface Depth {
  /** Also finds edited files, at the price of one `lstat` each. */
  readonly edits: boolean;
  /** Entries from an earlier view, which spare reading the files that they still describe. */
  readonly earlier?: ReadonlyMap<RunId, Entry>;
}

/** The view must have read its whole checkpoint. */
export function* reconcile(pass: Pass, { edits, earlier }: Depth): Op<void> {
  const { site, view } = pass;
  const { entries } = view.table;
  const folders = edits ? yield* lookOfFolders(site) : "";
  const moves = yield* countMoves(site);
  const scanned = yield* scan(pass, edits);
  const { names, unreadable } = scanned;
  if (areSame(names, view.agreesWith)) return;
  const places = yield* placesOf(scanned);

  const work: [RunId, FlowDir[]][] = [];
  let [seen, reads, agrees] = [0, 0, !edits];
  function* flush(): Op<void> {
    agrees = false;
    const batch = work.splice(0);
    const before = batch.map(([id]) => entries.get(id)?.dir);
    reads += yield* check(pass, batch, earlier, moves);
    view.unsaved ||= reads >= WORTH_SAVING || batch.some(([id], slot) => entries.get(id)?.dir !== before[slot]);
  }
  for (const [id, place] of places) {
    if (edits || entries.get(id)?.dir !== place) work.push([id, typeof place === "string" ? [place] : place]);
    if (work.length === BATCH) yield* flush();
    else if (++seen % STRIDE === 0) yield* sys.breathe();
  }
  const { flowDirs } = yield* listRoot(site);
  const realDirs = new Set([...flowDirs, FLAT]);
  for (const { runId, dir } of entries.values()) {
    // A listing made during a rename can miss the name, so the file gets a look of its own.
    if (!places.has(runId) && !unreadable.has(dir)) work.push([runId, realDirs.has(dir) ? [dir] : []]);
    if (work.length === BATCH) yield* flush();
    else if (++seen % STRIDE === 0) yield* sys.breathe();
  }
  if (work.length > 0) yield* flush();
  view.agreesWith = agrees ? names : undefined;

  if (!edits) return;
  for (const id of (yield* tolerate(UNREADABLE, liveRuns(site, "log"))) ?? []) yield* lookAgain(pass, id);
  view.reconciled = { at: yield* sys.now(), folders };
  view.suspect = false;
}

function* copiesOf(site: Site, batch: [RunId, FlowDir[]][]): Op<(Copy[] | undefined)[]> {
  const paths = batch.flatMap(([id, dirs]) => dirs.map((dir) => runPath(site, dir, id)));
  const stats = yield* tolerate(UNREADABLE, sys.lstatAll(paths));
  if (!stats) {
    const located = yield* all(batch.map(([id, dirs]) => tolerate(UNREADABLE, locateIn(site, id, dirs))));
    return located.map((one) => (one?.denied ? undefined : one?.copies));
  }
  let slot = -1;
  return batch.map(([, dirs]) =>
    dirs.flatMap((dir) => {
      const stat = stats[++slot];
      return stat && stat.kind !== "folder" ? { dir, path: paths[slot] as string, stat } : [];
    }),
  );
}

/** Returns how many runs had to be read. */
function* check(pass: Pass, batch: [RunId, FlowDir[]][], earlier: Depth["earlier"], moves: number): Op<number> {
  const { site, view, oddities } = pass;
  const reads: Op<void>[] = [];
  for (const [slot, copies] of (yield* copiesOf(site, batch)).entries()) {
    const [id, dirs] = batch[slot] as [RunId, FlowDir[]];
    const only = copies?.length === 1 ? copies[0] : undefined;
    const known = only && [view.table.entries.get(id), earlier?.get(id)].find((e) => describes(e, only.dir, only.stat));
    const odd = oddities.get(id);
    if (known) view.set(id, known);
    else if (copies && odd?.files === filesOf(copies)) view.set(id, odd.entry);
    else reads.push(readAfresh(id, dirs[0] ?? FLAT, copies));
  }
  if (reads.length > 0) yield* all(reads);
  return reads.length;

  function* readAfresh(id: RunId, dir: FlowDir, copies: Copy[] | undefined): Op<void> {
    const read = yield* reread(pass, id, copies ?? [], readAmong(id, copies));
    if (!read && !view.doubts.has(id)) view.doubts.set(id, { dir });
  }

  function* readAmong(id: RunId, copies: Copy[] | undefined): Op<Reading> {
    if (!copies || view.table.live.has(id)) return yield* findRun(site, id);
    const reading = yield* readBest(site, id, copies, undefined);
    const mayHaveMoved = reading.state === "missing" && (yield* countMoves(site)) !== moves;
    return mayHaveMoved ? yield* findRun(site, id) : reading;
  }
}
