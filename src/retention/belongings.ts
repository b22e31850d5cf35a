// All that goes with a run, and taking it away once the run is gone.
import { dirname, sep } from "node:path";
import { gate, NO_REMAINS } from "../artifacts/gate.js";
import { forgetHoldings, type Inspection, inspectHoldings } from "../artifacts/holdings.js";
import { notePath } from "../artifacts/notes.js";
import {
  atParent,
  type FolderSnapshot,
  moveFolder,
  type Patience,
  saysInUse,
  snapshotFolder,
  TRASH,
} from "../artifacts/trash.js";
import { syncFolder } from "../disk/folders.js";
import { inside, isPlainName } from "../disk/pin.js";
import { newTempPath } from "../disk/temp.js";
import { removeFile, rename } from "../disk/write.js";
import { openBin } from "../lock/bin.js";
import { assertHeld } from "../lock/fence.js";
import type { Holding } from "../lock/hold.js";
import { isStoreError, quote } from "../model/errors.js";
import { FLAT, type FlowDir, keyOf, type RunId } from "../model/ids.js";
import { OWN_FOLDER } from "../model/layout.js";
import { type Refusal, refusal } from "../model/retention.js";
import { scratchNames, segmentOf, WORKSPACES } from "../model/spaces.js";
import { Census } from "../process/census.js";
import { cancelRecordPath, concernsTaskflow, controlFolderOf, processesRecordPath } from "../runs/control.js";
import { answersTo } from "../runs/locate.js";
import { OUT_OF_REACH } from "../runs/project.js";
import { ensureOwnFolder, listRoot, type Site } from "../runs/site.js";
import { ABSENT, failedWith, faultOf, isFault, succeeds, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import type { Tombstone } from "./tombstone.js";

export const CONTEXTS = "ctx";
export const OUTPUTS = "outputs";

/** The way from the store's root to a file or folder. */
export type Way = readonly string[];

export const pathOf = ({ root }: Site, way: Way): string => [root, ...way].join(sep);
export const outputsWay = (id: RunId): Way => [OWN_FOLDER, OUTPUTS, keyOf(id)];
export const traceWay = (dir: FlowDir, id: RunId): Way => [...(dir === FLAT ? [] : [dir]), `${id}.trace.jsonl`];
const cancelWay = (id: RunId): Way => [OWN_FOLDER, "cancel", `${keyOf(id)}.cancel`];
/** The log comes before the claim, as everywhere: a log without a claim would still count as one. */
const liveWays = (id: RunId): Way[] => ["log", "claim"].map((end) => [OWN_FOLDER, "live", `${keyOf(id)}.${end}`]);

/** The id "." has no context: that name is the folder of all contexts. */
const plainFolders = (id: RunId): Way[] => [outputsWay(id), ...(isPlainName(id) ? [[CONTEXTS, id]] : [])];
export const folderWays = (id: RunId): Way[] => [...plainFolders(id), [WORKSPACES, segmentOf(id)], scratchNames(id)];

/** What the deletions of one pass share. */
export class Clearance implements Patience {
  readonly census = new Census();
  /** The items to remove from the trash once no lock is held. */
  readonly trash: string[] = [];

  constructor(
    readonly patient = false,
    readonly signal?: AbortSignal,
  ) {}
}

export interface Folders {
  /** Those that may go, snapshotted before they were judged. */
  readonly folders: readonly FolderSnapshot[];
  /** Why others must stay. */
  readonly refusal?: Refusal;
}

export function* inspectFolders(site: Site, id: RunId, { census }: Clearance, inspection?: Inspection): Op<Folders> {
  // Most runs have no folder, and a look costs far less than pinning the way to each.
  const places = [...folderWays(id).map((way) => pathOf(site, way)), notePath(site, "spaces", id)];
  if (!(yield* sys.lstatAll(places)).some(Boolean)) return { folders: [] };
  const holdings = yield* inspectHoldings(site, id, census, inspection);
  const folders = holdings.refusal ? [] : [...holdings.folders];
  let { refusal: first } = holdings;
  for (const way of yield* present(site, plainFolders(id))) {
    const folder = yield* snapshotFolder(site, way);
    const verdict = folder && gate(folder, yield* census.take(true), NO_REMAINS);
    if (folder && !verdict) folders.push(folder);
    first ??= verdict;
  }
  return { folders, refusal: first };
}

function* present(site: Site, ways: readonly Way[]): Op<Way[]> {
  const stats = yield* sys.lstatAll(ways.map((way) => pathOf(site, way)));
  return ways.filter((_, slot) => stats[slot]);
}

/** Windows cannot list who works in a folder, but refuses to rename one that is in use. */
export function* tryRenames(site: Site, folders: readonly FolderSnapshot[]): Op<Refusal | undefined> {
  if ((yield* sys.self()).platform !== "win32") return undefined;
  for (const { names, path } of folders) {
    const fault = yield* atParent(site, names, function* (parent, name) {
      const [own, other] = [inside(parent, name), inside(parent, `${name}~moved`)];
      const refused = yield* faultOf(sys.rename(own, other));
      if (!refused) yield* rename(other, own);
      return refused;
    });
    if (fault && (yield* saysInUse(fault))) return refusal("in-use", `some process is using ${quote(path)}`);
  }
  return undefined;
}

/** Leaves out the folders that another run has under the same name. Call it once the run's own file is gone. */
export function* unshared(site: Site, id: RunId, folders: readonly FolderSnapshot[]): Op<readonly FolderSnapshot[]> {
  const own = folders.filter(({ names }) => names[0] === OWN_FOLDER);
  return own.length === folders.length || (yield* answersTo(site, id)) ? own : folders;
}

export interface Load {
  readonly files: readonly Way[];
  readonly folders: readonly FolderSnapshot[];
}

/** Moves these into the trash by way of the lock's bin. False if a folder had to stay, which is also reported. */
export function* takeAway(site: Site, idLock: Holding, pass: Clearance, load: Load): Op<boolean> {
  const files = yield* present(site, load.files);
  if (files.length + load.folders.length === 0) return true;
  yield* ensureOwnFolder(site, "trash", 0o700);
  const item = yield* newTempPath("run");
  const bin = yield* openBin(idLock);
  let [count, whole] = [0, true];
  try {
    for (const way of files) {
      yield* atParent(site, way, function* (parent, name) {
        const path = inside(parent, name);
        if ((yield* sys.lstat(path))?.kind !== "folder") yield* moveFile(idLock, path, bin + sep + count++);
      });
    }
    for (const folder of load.folders) {
      const why = yield* tryToMove(site, folder, bin + sep + count++, pass);
      if (why) site.warn({ code: "LEFTOVER", message: `${quote(folder.path)} was kept: ${why}`, path: folder.path });
      whole &&= !why;
    }
  } finally {
    const binning = atParent(site, [...TRASH, item], (trash) => rename(bin, inside(trash, item)));
    if (!(yield* faultOf(binning))) pass.trash.push(item);
  }
  yield* assertHeld(idLock);
  const parents = [...files, ...load.folders.map(({ names }) => names)].map((way) => dirname(pathOf(site, way)));
  for (const parent of site.durable ? new Set(parents) : []) yield* tolerate(ABSENT, syncFolder(parent));
  return whole;
}

function* moveFile(idLock: Holding, from: string, to: string): Op<void> {
  if (yield* succeeds("EXDEV", tolerate(ABSENT, rename(from, to)))) return;
  yield* assertHeld(idLock);
  yield* removeFile(from);
}

/** Says why the folder stays, if it does. A failure that may pass is thrown, so that the deletion is tried again. */
function* tryToMove(site: Site, folder: FolderSnapshot, to: string, pass: Clearance): Op<string | undefined> {
  try {
    return (yield* moveFolder(site, folder, to, pass)) === "changed" ? "it was replaced meanwhile" : undefined;
  } catch (error) {
    const lasting = isStoreError(error, "UNSAFE_PATH") || failedWith(error, "EACCES") || (yield* saysInUse(error));
    if (!lasting || !isFault(error)) throw error;
    return error.message;
  }
}

function* removeControlRecords(site: Site, id: RunId, idLock: Holding, { cwd }: Tombstone): Op<void> {
  const run = { runId: id, cwd };
  if (!concernsTaskflow(site, run)) return;
  const folder = yield* controlFolderOf(site, run);
  if ((yield* tolerate(OUT_OF_REACH, sys.lstat(folder)))?.kind !== "folder" || (yield* answersTo(site, id))) return;
  for (const path of [cancelRecordPath(folder, id), processesRecordPath(folder, id)]) {
    if (((yield* sys.lstat(path))?.kind ?? "folder") === "folder") continue;
    yield* assertHeld(idLock);
    yield* removeFile(path);
  }
  yield* faultOf(sys.rmdir(folder));
}

/** Takes away all that a deleted run had. It may be repeated. */
export function* clearBelongings(
  site: Site,
  id: RunId,
  idLock: Holding,
  pass: Clearance,
  tombstone: Tombstone,
  seen: Folders,
): Op<void> {
  // Taskflow leaves a trace behind when a run changes its flow, and keeps that of a flat run in a flow's folder.
  const dirs = (yield* answersTo(site, id)) ? tombstone.dirs : [...(yield* listRoot(site)).flowDirs, FLAT];
  const files = [...dirs.map((dir) => traceWay(dir, id)), cancelWay(id), ...liveWays(id)];
  const whole = yield* takeAway(site, idLock, pass, { files, folders: yield* unshared(site, id, seen.folders) });
  yield* removeControlRecords(site, id, idLock, tombstone);
  if (whole && !seen.refusal) yield* forgetHoldings(site, id);
}
