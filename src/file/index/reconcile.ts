// Checking a whole view against the folders, for changes that did not go through the journal.

import { checksumHex } from "../../core/data/hash.js";
import { FLAT, type FlowDir, type RunId } from "../../core/index.js";
import { type Context, listRoot } from "../context.js";
import { namesIn, stampOf } from "../fs/index.js";
import { flowPath, runIdOfFile, runPath } from "../layout.js";
import { visitAll } from "../names.js";
import { runsWith } from "../resources.js";
import { type Copy, countMoves, locateIn } from "../runs/locate.js";
import { findRun, type Reading, readBest } from "../runs/read.js";
import { all, DENIED, failedWith, type Op, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { describes, type Entry } from "./entry.js";
import { STRIDE } from "./order.js";
import { filesOf, type IndexState, refreshEntry, reread } from "./reread.js";
import { areSame, type Names } from "./view.js";

const BATCH = 256;
/** From this many run files read, saving the result costs less than the next process would spend on them. */
const WORTH_SAVING = 32;

/** Changes when a run file is added, replaced or removed. An edit in place does not show. */
export function* foldersStamp(store: Context): Op<string> {
  const { flowDirs } = yield* listRoot(store);
  const stats = yield* sys.lstatAll(flowDirs.map((dir) => flowPath(store, dir)));
  const flat = (yield* namesIn(store.root)).filter((name) => runIdOfFile(FLAT, name));
  return checksumHex([...stats.map(stampOf), ...flowDirs, ...flat].join());
}

interface Scan {
  readonly dirs: readonly FlowDir[];
  /** The names in each of `dirs`. */
  readonly names: Names[];
  readonly unreadable: Set<FlowDir>;
}

/** A search for edits may be of a large store, whose names are too many to remember. */
function* scan({ store, view }: IndexState, edits: boolean): Op<Scan> {
  const dirs = [...(yield* listRoot(store)).flowDirs, FLAT];
  const found: Scan = { dirs, names: [], unreadable: new Set() };
  view.folderNames.keepTo(dirs.length);
  for (const dir of dirs) {
    const path = flowPath(store, dir);
    try {
      found.names.push(yield* edits ? namesIn(path) : view.folderNames.in(path));
    } catch (error) {
      if (!failedWith(error, DENIED) || dir === FLAT) throw error;
      found.names.push([]);
      found.unreadable.add(dir);
      if (edits) store.warn({ code: "UNREADABLE", message: error.message, path: error.path });
    }
  }
  return found;
}

/** Each id's folder, or folders. */
function* foldersById({ dirs, names }: Scan): Op<Map<RunId, FlowDir | FlowDir[]>> {
  const places = new Map<RunId, FlowDir | FlowDir[]>();
  for (const [slot, dir] of dirs.entries()) {
    yield* visitAll(names[slot] as Names, (name) => {
      const id = runIdOfFile(dir, name);
      const earlier = id && places.get(id);
      if (id) places.set(id, earlier === undefined ? dir : [earlier, dir].flat());
    });
  }
  return places;
}

export interface Depth {
  /** Also finds edited files, at the price of one `lstat` each. */
  readonly edits: boolean;
  /** Entries from an earlier view, which spare reading the files that they still describe. */
  readonly earlier?: ReadonlyMap<RunId, Entry>;
}

/** The view must have read its whole snapshot. */
export function* reconcile(state: IndexState, { edits, earlier }: Depth): Op<void> {
  const { store, view } = state;
  const { entries } = view.table;
  const folders = edits ? yield* foldersStamp(store) : "";
  const moves = yield* countMoves(store);
  const scanned = yield* scan(state, edits);
  const { names, unreadable } = scanned;
  if (areSame(names, view.agreesWith)) return;
  const places = yield* foldersById(scanned);

  const work: [RunId, FlowDir[]][] = [];
  let seen = 0;
  let reads = 0;
  let agrees = !edits;
  function* flush(): Op<void> {
    agrees = false;
    const batch = work.splice(0);
    const before = batch.map(([id]) => entries.get(id)?.dir);
    reads += yield* check(state, batch, earlier, moves);
    view.unsaved ||= reads >= WORTH_SAVING || batch.some(([id], slot) => entries.get(id)?.dir !== before[slot]);
  }
  for (const [id, place] of places) {
    if (edits || entries.get(id)?.dir !== place) work.push([id, typeof place === "string" ? [place] : place]);
    if (work.length === BATCH) yield* flush();
    else if (++seen % STRIDE === 0) yield* sys.yieldToLoop();
  }
  const { flowDirs } = yield* listRoot(store);
  const realDirs = new Set([...flowDirs, FLAT]);
  for (const { runId, dir } of entries.values()) {
    // A listing made during a rename can miss the name, so the file gets an `lstat` of its own.
    if (!places.has(runId) && !unreadable.has(dir)) work.push([runId, realDirs.has(dir) ? [dir] : []]);
    if (work.length === BATCH) yield* flush();
    else if (++seen % STRIDE === 0) yield* sys.yieldToLoop();
  }
  if (work.length > 0) yield* flush();
  view.agreesWith = agrees ? names : undefined;

  if (!edits) return;
  for (const id of (yield* tolerate(UNREADABLE, runsWith(store, "log"))) ?? []) yield* refreshEntry(state, id);
  view.reconciled = { at: yield* sys.now(), folders };
  view.suspect = false;
}

function* copiesOf(store: Context, batch: [RunId, FlowDir[]][]): Op<(Copy[] | undefined)[]> {
  const paths = batch.flatMap(([id, dirs]) => dirs.map((dir) => runPath(store, dir, id)));
  const stats = yield* tolerate(UNREADABLE, sys.lstatAll(paths));
  if (!stats) {
    const located = yield* all(batch.map(([id, dirs]) => tolerate(UNREADABLE, locateIn(store, id, dirs))));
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
function* check(state: IndexState, batch: [RunId, FlowDir[]][], earlier: Depth["earlier"], moves: number): Op<number> {
  const { store, view, damage } = state;
  const reads: Op<void>[] = [];
  for (const [slot, copies] of (yield* copiesOf(store, batch)).entries()) {
    const [id, dirs] = batch[slot] as [RunId, FlowDir[]];
    const only = copies?.length === 1 ? copies[0] : undefined;
    if (copies && copies.length > 1) store.known.locations?.dirs.delete(id);
    const known = only && [view.table.entries.get(id), earlier?.get(id)].find((e) => describes(e, only.dir, only.stat));
    const odd = damage.get(id);
    if (known) view.set(id, known);
    else if (copies && odd?.files === filesOf(copies)) view.set(id, odd.entry);
    else reads.push(readAfresh(id, dirs[0] ?? FLAT, copies));
  }
  if (reads.length > 0) yield* all(reads);
  return reads.length;

  function* readAfresh(id: RunId, dir: FlowDir, copies: Copy[] | undefined): Op<void> {
    const before = view.table.entries.get(id);
    const read = yield* reread(state, id, copies ?? [], readAmong(id, copies));
    const found = view.table.entries.get(id);
    // Without an index to go by, the runs in flow folders count as listed, as after a rebuild by taskflow.
    const wasPassedOver = !view.pending.has(id) && (view.reader.state === "ended" || found?.dir === FLAT);
    if (found && (before ? before.unlisted : wasPassedOver)) found.unlisted = true;
    // A file that was only copied or touched still has the same writer.
    const known = before ?? earlier?.get(id);
    if (found && known?.foreign && known.updatedAt === found.updatedAt) found.foreign = true;
    if (!read && !view.pending.has(id)) view.pending.set(id, { dir });
  }

  function* readAmong(id: RunId, copies: Copy[] | undefined): Op<Reading> {
    if (!copies || view.table.live.has(id)) return yield* findRun(store, id);
    const reading = yield* readBest(store, id, copies, undefined);
    const mayHaveMoved = reading.state === "missing" && (yield* countMoves(store)) !== moves;
    return mayHaveMoved ? yield* findRun(store, id) : reading;
  }
}
