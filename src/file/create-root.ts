// Making the folder of a new store. Runs hold prompts and tokens, so it is closed to other users, and git ignores it.

import { dirname, sep } from "node:path";
import { makeFolders } from "./fs/index.js";
import { ignoreWholeStore } from "./gitignore.js";
import type { Root } from "./layout.js";
import { faultOf, type Op, type Stat, succeeds, sys } from "./sys/index.js";

const SET_GID = 0o2000;
const GROUP_ALL = 0o070;
export const OTHERS_ALL = 0o007;
const OTHERS_WRITE = 0o002;

/** Under a umask of 002 every folder is writable by its group, so that alone shows no wish to share. */
function isSetUpForGroup({ mode, uid }: Stat, self: number | undefined): boolean {
  if (mode & SET_GID) return true;
  return (mode & GROUP_ALL) === GROUP_ALL && (mode & (uid === self ? OTHERS_ALL : OTHERS_WRITE)) === 0;
}

function* nearestAncestor(path: string): Op<Stat | undefined> {
  const parent = dirname(path);
  // The dot leads through a symlink.
  return (yield* sys.lstat(`${parent}${sep}.`)) ?? (parent === path ? undefined : yield* nearestAncestor(parent));
}

/** Leaves the folder as it is if another process has just made it. */
export function* createRoot(store: Root & { readonly isTaskflows?: boolean }): Op<void> {
  const above = yield* nearestAncestor(store.root);
  const permissions = above && isSetUpForGroup(above, (yield* sys.self()).uid) ? 0o770 : 0o700;
  yield* makeFolders(dirname(store.root));
  if (!(yield* succeeds("EEXIST", sys.mkdir(store.root, permissions))) || store.isTaskflows) return;
  const fault = yield* faultOf(ignoreWholeStore(store));
  if (!fault) return;
  // The next write would take the folder for one of the user's.
  yield* faultOf(sys.rmdir(store.root));
  throw fault;
}
