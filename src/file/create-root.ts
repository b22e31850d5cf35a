// Making the folder of a new store. Runs hold prompts and tokens, so it is closed to other users, and git ignores it.

import { dirname, sep } from "node:path";
import { makeFolders, namesIn } from "./fs/index.js";
import { GITIGNORE, ignoreWholeStore } from "./gitignore.js";
import type { Root } from "./layout.js";
import { type Op, type Stat, succeeds, sys } from "./sys/index.js";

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

function* makeRoot({ root }: Root): Op<boolean> {
  const above = yield* nearestAncestor(root);
  const permissions = above && isSetUpForGroup(above, (yield* sys.self()).uid) ? 0o770 : 0o700;
  yield* makeFolders(dirname(root));
  return yield* succeeds("EEXIST", sys.mkdir(root, permissions));
}

/** Whether the folder looks as `makeRoot` leaves it. Its maker may have been killed, or still be at work. */
function* looksNew({ root }: Root): Op<boolean> {
  const isPrivate = (((yield* sys.lstat(`${root}${sep}.`))?.mode ?? 0) & (GROUP_ALL | OTHERS_ALL)) === 0;
  return isPrivate && (yield* namesIn(root)).every((name) => name === GITIGNORE);
}

/** Call before anything else is put into the folder. */
export function* createRoot(store: Root & { readonly isTaskflows?: boolean }, exists: boolean): Op<void> {
  const isMade = !exists && (yield* makeRoot(store));
  if (!store.isTaskflows && (isMade || (yield* looksNew(store)))) yield* ignoreWholeStore(store);
}
