// Removing and measuring trees. No link is followed, no mount is crossed, and no file's mode is changed: a file may have
// another name outside the tree. Each folder is held open while it is walked, so swapping it for a link redirects nothing.

import { sep } from "node:path";
import { checkNotAborted, quote, RunStoreError } from "../../core/index.js";
import {
  ABSENT,
  all,
  DENIED,
  type Fault,
  failedWith,
  faultOf,
  type Op,
  type SysError,
  sys,
  tolerate,
} from "../sys/index.js";
import { type FolderHandle, inside, NO_FOLDER, openChild, withRealPaths } from "./folder-handle.js";
import { namesIn } from "./folders.js";

/** How many folders one walk keeps open. */
const MAX_OPEN = 16;
const BATCH = 256;

/** A folder that others keep filling is left for a later attempt. */
const ROUNDS = 3;

interface TreeRemoval {
  readonly signal: AbortSignal | undefined;
  /** The tree's own folder. Folders that lie too deep are moved up into it, which keeps paths short as well. */
  top?: FolderHandle;
  readonly hoisted: string[];
  fault?: Fault;
}

/** Removes whatever has this name, and all below it. Goes on after a failure, and then throws the first one. */
export function* removeTree(parent: FolderHandle, name: string, signal?: AbortSignal): Op<void> {
  const removal: TreeRemoval = { signal, hoisted: [] };
  yield* removeEntries(removal, parent, [name], 0);
  checkNotAborted(signal);
  if (removal.fault) throw removal.fault;
}

function* attempt(removal: TreeRemoval, folder: FolderHandle, op: Op<unknown>): Op<void> {
  const fault = yield* faultOf(withRealPaths(folder, op));
  removal.fault ??= fault;
}

function* removeEntries(removal: TreeRemoval, folder: FolderHandle, names: readonly string[], depth: number): Op<void> {
  for (let start = 0; start < names.length && !removal.signal?.aborted; start += BATCH) {
    const batch = names.slice(start, start + BATCH);
    const stats = yield* withRealPaths(folder, sys.lstatAll(batch.map((name) => inside(folder, name))));
    const files = batch.filter((_, slot) => stats[slot] && stats[slot].kind !== "folder");
    yield* all(files.map((name) => attempt(removal, folder, tolerate(ABSENT, sys.unlink(inside(folder, name))))));
    for (const [slot, name] of batch.entries()) {
      const stat = stats[slot];
      if (stat?.kind !== "folder") continue;
      const locked = (stat.mode & 0o700) !== 0o700;
      yield* attempt(removal, folder, removeFolder(removal, folder, name, depth, locked));
    }
  }
}

function mountPoint(path: string): RunStoreError {
  return new RunStoreError("UNSAFE_PATH", `another file system is mounted on ${quote(path)}; unmount it`, { path });
}

/** Opens a folder so that its entries can be removed. A mount point is refused before its mode is touched. */
function* enter(parent: FolderHandle, name: string, locked: boolean): Op<FolderHandle | undefined> {
  const path = inside(parent, name);
  let folder: FolderHandle | undefined;
  try {
    folder = yield* openChild(parent, name);
  } catch (error) {
    if (!locked || !failedWith(error, DENIED)) throw error;
    const [own, above] = yield* sys.lstatAll([path, inside(parent, ".")]);
    if (own && own.dev !== above?.dev) throw mountPoint(parent.shown + sep + name);
    yield* tolerate(NO_FOLDER, sys.unlockFolder(path));
    return yield* enter(parent, name, false);
  }
  if (!folder || (folder.mount === parent.mount && !locked)) return folder;
  yield* sys.closeFolder(folder);
  if (folder.mount !== parent.mount) throw mountPoint(folder.shown);
  // Another user's folder cannot be unlocked, but may be empty or open to us all the same.
  yield* tolerate([...NO_FOLDER, ...DENIED], sys.unlockFolder(path));
  return yield* enter(parent, name, false);
}

function* removeFolder(
  removal: TreeRemoval,
  parent: FolderHandle,
  name: string,
  depth: number,
  locked: boolean,
): Op<void> {
  const path = inside(parent, name);
  for (let round = 1; !removal.signal?.aborted; round++) {
    const folder = yield* enter(parent, name, locked);
    if (!folder) return yield* tolerate(ABSENT, sys.unlink(path));
    try {
      if (depth === 0) removal.top = folder;
      if (depth < MAX_OPEN) yield* withRealPaths(folder, empty(removal, folder, depth));
    } finally {
      yield* sys.closeFolder(folder);
    }
    if (depth === MAX_OPEN) return yield* hoist(removal, path);
    try {
      return yield* tolerate("ENOENT", sys.rmdir(path));
    } catch (error) {
      if (removal.fault || round === ROUNDS || !failedWith(error, ["ENOTEMPTY", "EEXIST", "ENOTDIR"])) throw error;
    }
  }
}

function* hoist({ top, hoisted }: TreeRemoval, path: string): Op<void> {
  const name = yield* sys.random();
  yield* tolerate(ABSENT, sys.rename(path, inside(top as FolderHandle, name)));
  hoisted.push(name);
}

function* empty(removal: TreeRemoval, folder: FolderHandle, depth: number): Op<void> {
  let names = yield* namesIn(folder.path);
  if (names.some((name) => name.includes("\ufffd"))) {
    yield* tolerate(ABSENT, sys.renameOddNames(folder.path, yield* sys.random()));
    names = yield* namesIn(folder.path);
  }
  for (; names.length > 0; names = depth === 0 ? removal.hoisted.splice(0) : []) {
    yield* removeEntries(removal, folder, names, depth + 1);
  }
}

/** Gives undefined, and tells `onUnmeasured` why, if `op` is refused. What is gone takes no room, and is no fault. */
export function* unlessUnmeasurable<T>(op: Op<T>, onUnmeasured: (fault: SysError) => void): Op<T | undefined> {
  try {
    return yield* tolerate(NO_FOLDER, op);
  } catch (error) {
    if (!failedWith(error, [...DENIED, "ENAMETOOLONG"])) throw error;
    onUnmeasured(error);
    return undefined;
  }
}

/** The bytes that removing this name would free: those of the files below it that have no other name. */
export function* sizeOfTree(
  parent: FolderHandle,
  name: string,
  onUnmeasured: (fault: SysError) => void,
  signal?: AbortSignal,
): Op<number> {
  let bytes = 0;
  const measuring = <T>(folder: FolderHandle, op: Op<T>) => unlessUnmeasurable(withRealPaths(folder, op), onUnmeasured);
  function* subfoldersAmong(folder: FolderHandle, names: readonly string[]): Op<string[]> {
    const subfolders: string[] = [];
    for (let start = 0; start < names.length; start += BATCH) {
      checkNotAborted(signal);
      const batch = names.slice(start, start + BATCH);
      const stats = yield* measuring(folder, sys.lstatAll(batch.map((each) => inside(folder, each))));
      for (const [slot, stat] of (stats ?? []).entries()) {
        if (stat?.kind === "folder") subfolders.push(batch[slot] as string);
        else if (stat?.kind === "file" && stat.nlink <= 1) bytes += stat.size;
      }
    }
    return subfolders;
  }

  const stack = [{ folder: parent, open: true, todo: yield* subfoldersAmong(parent, [name]) }];
  try {
    for (let here = stack[0]; here; here = stack.at(-1)) {
      const next = here.todo.pop();
      const above = stack.at(-2);
      if (next === undefined) {
        if (!above) break;
        if (!above.open) {
          const reopened = yield* measuring(here.folder, sys.openFolder(inside(here.folder, "..")));
          if (!reopened) break;
          Object.assign(above, { folder: { ...reopened, shown: above.folder.shown }, open: true });
        }
        stack.pop();
        yield* sys.closeFolder(here.folder);
        continue;
      }
      const child = yield* measuring(here.folder, openChild(here.folder, next));
      if (!child) continue;
      const step = { folder: child, open: true, todo: [] as string[] };
      stack.push(step);
      if (child.mount === parent.mount) {
        step.todo = yield* subfoldersAmong(child, (yield* measuring(step.folder, sys.readdir(child.path))) ?? []);
      }
      // Deep down, a folder is closed while its children are walked, and found again through "..".
      if (step.todo.length > 0 && stack.length > MAX_OPEN && here.folder.fd !== undefined) {
        here.open = false;
        yield* sys.closeFolder(here.folder);
      }
    }
  } finally {
    for (const { folder, open } of stack.slice(1)) if (open) yield* faultOf(sys.closeFolder(folder));
  }
  return bytes;
}
