// All that goes with a run, and taking it away once the run is gone.

import { dirname, sep } from "node:path";
import { FLAT, isStoreError, quote, type RunId } from "../../core/index.js";
import { type Refusal, refusal } from "../../core/retention/refusals.js";
import { type Context, ensureMetaFolder, listRoot } from "../context.js";
import { inside, newTempPath, removeFile, rename, syncFolder } from "../fs/index.js";
import { contextSegments, removeControlRecords } from "../interop/index.js";
import { META_FOLDER, type PathSegments, pathOf, traceSegments } from "../layout.js";
import { assertHeld, type LockHandle, openBin } from "../lock/index.js";
import { ProcessCache } from "../process/listing.js";
import { type Resource, resourcePath, resourceSegments, resourcesWhere } from "../resources.js";
import { hasRunFile } from "../runs/locate.js";
import { ABSENT, failedWith, faultOf, isFault, type Op, succeeds, sys, tolerate } from "../sys/index.js";
import {
  atParent,
  type FolderIdentity,
  identifyFolder,
  moveFolder,
  type RetryOptions,
  saysInUse,
  TRASH,
} from "../trash.js";
import { canRemove, NO_PROCESSES } from "../workspaces/can-remove.js";
import { checkWorkspaces, type Inspection, removeSidecars } from "../workspaces/inspect.js";
import { WORKSPACES, workspaceFolderOf } from "../workspaces/names.js";
import { Ancestors } from "./ancestors.js";
import type { Tombstone } from "./tombstone.js";

const plainFolders = (id: RunId): PathSegments[] => [resourceSegments("outputs", id), ...contextSegments(id)];
const segmentsOfKind = (wanted: Resource["kind"], id: RunId): PathSegments[] =>
  resourcesWhere(({ kind }) => kind === wanted).map((name) => resourceSegments(name, id));

/** Every folder that a run can have. */
export const folderSegments = (id: RunId): PathSegments[] => [
  ...segmentsOfKind("folder", id),
  ...contextSegments(id),
  [WORKSPACES, workspaceFolderOf(id)],
];

/** What the deletions of one sweep share. */
export class DeleteContext implements RetryOptions {
  readonly processes = new ProcessCache();
  readonly ancestors = new Ancestors();

  constructor(
    readonly retry = false,
    readonly signal?: AbortSignal,
    /** The items to remove from the trash once no lock is held. */
    readonly trash: string[] = [],
  ) {}
}

export interface Folders {
  /** Those that may go, identified before they were judged. */
  readonly folders: readonly FolderIdentity[];
  /** Why others must stay. */
  readonly refusal?: Refusal;
}

export function* inspectFolders(
  store: Context,
  id: RunId,
  { processes }: DeleteContext,
  inspection?: Inspection,
): Op<Folders> {
  // Most runs have no folder, and an `lstat` costs far less than opening each parent.
  const paths = [...folderSegments(id).map((segments) => pathOf(store, segments)), resourcePath(store, "spaces", id)];
  if (!(yield* sys.lstatAll(paths)).some(Boolean)) return { folders: [] };
  const holdings = yield* checkWorkspaces(store, id, processes, inspection);
  const folders = holdings.refusal ? [] : [...holdings.folders];
  let { refusal: first } = holdings;
  for (const segments of yield* present(store, plainFolders(id))) {
    const folder = yield* identifyFolder(store, segments);
    const verdict = folder && canRemove({ ...folder, needsNoListing: true }, yield* processes.take(true), NO_PROCESSES);
    if (folder && !verdict) folders.push(folder);
    first ??= verdict;
  }
  return { folders, refusal: first };
}

function* present(store: Context, paths: readonly PathSegments[]): Op<PathSegments[]> {
  const stats = yield* sys.lstatAll(paths.map((segments) => pathOf(store, segments)));
  return paths.filter((_, slot) => stats[slot]);
}

/**
 * Windows cannot list who works in a folder, but refuses to rename one that is in use. Each is renamed to its own name,
 * since a crash would leave it under any other.
 */
export function* tryRenames(store: Context, folders: readonly FolderIdentity[]): Op<Refusal | undefined> {
  if ((yield* sys.self()).platform !== "win32") return undefined;
  for (const { segments, path } of folders) {
    const fault = yield* atParent(store, segments, (parent, name) =>
      faultOf(sys.rename(inside(parent, name), inside(parent, name))),
    );
    if (fault && (yield* saysInUse(fault))) return refusal("in-use", `some process is using ${quote(path)}`);
  }
  return undefined;
}

/** Leaves out the folders that another run has under the same name. Call it once the run's own file is gone. */
export function* unshared(
  store: Context,
  id: RunId,
  folders: readonly FolderIdentity[],
): Op<readonly FolderIdentity[]> {
  const own = folders.filter(({ segments }) => segments[0] === META_FOLDER);
  return own.length === folders.length || (yield* hasRunFile(store, id)) ? own : folders;
}

export interface Resources {
  readonly files: readonly PathSegments[];
  readonly folders: readonly FolderIdentity[];
}

/** Moves these into the trash by way of the lock's bin. False if a folder had to stay, which is also reported. */
export function* moveResources(
  store: Context,
  idLock: LockHandle,
  deleting: DeleteContext,
  resources: Resources,
): Op<boolean> {
  const files = yield* present(store, resources.files);
  if (files.length + resources.folders.length === 0) return true;
  yield* ensureMetaFolder(store, "trash", 0o700);
  const item = yield* newTempPath("run");
  const bin = yield* openBin(idLock);
  let count = 0;
  let whole = true;
  try {
    for (const segments of files) {
      yield* atParent(store, segments, function* (parent, name) {
        const path = inside(parent, name);
        if ((yield* sys.lstat(path))?.kind !== "folder") yield* moveFile(idLock, path, bin + sep + count++);
      });
    }
    for (const folder of resources.folders) {
      const why = yield* tryToMove(store, folder, bin + sep + count++, deleting);
      if (why) store.warn({ code: "LEFTOVER", message: `${quote(folder.path)} was kept: ${why}`, path: folder.path });
      whole &&= !why;
    }
  } finally {
    const binning = atParent(store, [...TRASH, item], (trash) => rename(bin, inside(trash, item)));
    if (!(yield* faultOf(binning))) deleting.trash.push(item);
  }
  yield* assertHeld(idLock);
  const parents = [...files, ...resources.folders.map(({ segments }) => segments)].map((segments) =>
    dirname(pathOf(store, segments)),
  );
  for (const parent of store.durable ? new Set(parents) : []) yield* tolerate(ABSENT, syncFolder(parent));
  return whole;
}

function* moveFile(idLock: LockHandle, from: string, to: string): Op<void> {
  if (yield* succeeds("EXDEV", tolerate(ABSENT, rename(from, to)))) return;
  yield* assertHeld(idLock);
  yield* removeFile(from);
}

/** Says why the folder stays, if it does. A failure that may pass is thrown, so that the deletion is tried again. */
function* tryToMove(
  store: Context,
  folder: FolderIdentity,
  to: string,
  deleting: DeleteContext,
): Op<string | undefined> {
  try {
    return (yield* moveFolder(store, folder, to, deleting)) === "changed" ? "it was replaced meanwhile" : undefined;
  } catch (error) {
    const lasting = isStoreError(error, "UNSAFE_PATH") || failedWith(error, "EACCES") || (yield* saysInUse(error));
    if (!lasting || !isFault(error)) throw error;
    return error.message;
  }
}

/** Takes away all that a deleted run had. It may be repeated. */
export function* removeResources(
  store: Context,
  id: RunId,
  idLock: LockHandle,
  deleting: DeleteContext,
  tombstone: Tombstone,
  seen: Folders,
): Op<void> {
  // Taskflow leaves a trace behind when a run changes its flow, and keeps that of a flat run in a flow's folder.
  const dirs = (yield* hasRunFile(store, id)) ? tombstone.dirs : [...(yield* listRoot(store)).flowDirs, FLAT];
  const files = [...dirs.map((dir) => traceSegments(dir, id)), ...segmentsOfKind("file", id)];
  const whole = yield* moveResources(store, idLock, deleting, {
    files,
    folders: yield* unshared(store, id, seen.folders),
  });
  yield* removeControlRecords(store, id, idLock, tombstone.cwd);
  if (whole && !seen.refusal) yield* removeSidecars(store, id);
}
