// Reaching a folder under the store's root without following a link. On Linux it stays the same folder while it is open.

import { sep } from "node:path";
import { type Folder, type Op, SysError, sys, tolerate } from "../sys/index.js";
import { NOT_A_FILE } from "./read.js";

export interface FolderHandle extends Folder {
  /** The path that it was reached by, for messages. */
  readonly shown: string;
}

/** What opening a folder says of a name that is missing, a link or a file. */
export const NO_FOLDER = ["ENOENT", "ENOTDIR", ...NOT_A_FILE];

/** The path by which a system call reaches a name in the folder. */
export const inside = (folder: Folder, name: string): string => folder.path + sep + name;

/** Makes a failure of `op` name a path that people can find, instead of a descriptor's. */
export function* withRealPaths<T>(folder: FolderHandle, op: Op<T>): Op<T> {
  try {
    return yield* op;
  } catch (error) {
    if (!(error instanceof SysError) || !`${error.path}${sep}`.startsWith(folder.path + sep)) throw error;
    throw new SysError(error.code, error.call, folder.shown + error.path?.slice(folder.path.length), error.cause);
  }
}

/** Undefined if the name is not a real folder's. The caller closes it. */
export function* openChild(parent: FolderHandle, name: string): Op<FolderHandle | undefined> {
  const folder = yield* withRealPaths(parent, tolerate(NO_FOLDER, sys.openFolder(inside(parent, name))));
  return folder && { ...folder, shown: parent.shown + sep + name };
}

/** Runs `use` on the folder that `names` lead to from `root`. Undefined if one of them is not a real folder. */
export function* withFolder<T>(
  root: string,
  names: readonly string[],
  use: (folder: FolderHandle) => Op<T>,
): Op<T | undefined> {
  // The dot leads through a root that is a symlink.
  const top = yield* tolerate(NO_FOLDER, sys.openFolder(`${root}${sep}.`));
  return top && (yield* descend({ ...top, shown: root }, names, use));
}

function* descend<T>(
  folder: FolderHandle,
  [name, ...rest]: readonly string[],
  use: (folder: FolderHandle) => Op<T>,
): Op<T | undefined> {
  try {
    if (name === undefined) return yield* withRealPaths(folder, use(folder));
    const child = isPlainName(name) ? yield* openChild(folder, name) : undefined;
    return child && (yield* descend(child, rest, use));
  } finally {
    yield* sys.closeFolder(folder);
  }
}

/** Whether a name can only mean an entry of its folder. Windows drops trailing dots, so there "..." is the folder too. */
export function isPlainName(name: string): boolean {
  return !/^\.*$/.test(name) && !name.includes("/") && !name.includes(sep);
}
