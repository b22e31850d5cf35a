// Which project a folder belongs to. Nothing is remembered: a `.pi` folder can appear or go at any time.
//
// Taskflow has changed its search since 0.2.4. The new one decides, unless the old one finds a store of this user's, whose
// runs and flows would otherwise vanish. Both walk on past what they cannot reach.

import { homedir, tmpdir } from "node:os";
import { basename, dirname, isAbsolute, join, relative, resolve, sep } from "node:path";
import { invalid, type RunId } from "../../core/index.js";
import { isPlainName } from "../fs/index.js";
import type { PathSegments } from "../layout.js";
import { type Op, OUT_OF_REACH, type Stat, sys, tolerate } from "../sys/index.js";

const piIn = (dir: string): string => (dir.endsWith(sep) ? `${dir}.pi` : `${dir}${sep}.pi`);
const flowsIn = (pi: string): string => `${pi}${sep}taskflows`;

export function checkCwd(cwd: unknown): string {
  if (typeof cwd !== "string" || cwd.includes("\0")) throw invalid("cwd", "a path", cwd);
  return resolve(cwd);
}

/** A `realpath` that fails throws, which costs several times as much as looking first. */
export function* realPathIfThere(path: string): Op<string | undefined> {
  return (yield* tolerate(OUT_OF_REACH, sys.lstat(path))) && (yield* tolerate(OUT_OF_REACH, sys.realpath(path)));
}

/** The real path of as much of an absolute path as exists, with the rest as it is. */
export function* realPathOf(path: string): Op<string> {
  const real = yield* realPathIfThere(path);
  if (real !== undefined || dirname(path) === path) return real ?? path;
  return join(yield* realPathOf(dirname(path)), basename(path));
}

/** `relative` is blind to letter case on Windows. */
export const isSamePath = (a: string, b: string): boolean => relative(a, b) === "";

export function isInside(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return way.split(sep)[0] !== ".." && !isAbsolute(way);
}

function* statBehind(path: string): Op<Stat | undefined> {
  const stat = yield* tolerate(OUT_OF_REACH, sys.lstat(path));
  if (stat?.kind !== "link") return stat;
  const real = yield* tolerate(OUT_OF_REACH, sys.realpath(path));
  return real === undefined ? undefined : yield* sys.lstat(real);
}

/** Whether the folder has a `.pi` folder, or a link of that name to a folder within it. */
function* isProject(dir: string): Op<boolean> {
  const pi = piIn(dir);
  const stat = yield* tolerate(OUT_OF_REACH, sys.lstat(pi));
  if (stat?.kind !== "link") return stat?.kind === "folder";
  return (yield* statBehind(pi))?.kind === "folder" && isInside(dir, yield* realPathOf(pi));
}

/** The new search. The home folder's `.pi` holds the agent's own settings, and anyone can make one in the temp folder. */
function* findPi(cwd: string): Op<string | undefined> {
  const stops = [yield* realPathOf(resolve(homedir())), yield* realPathOf(resolve(tmpdir()))];
  for (let dir = yield* realPathOf(cwd); !stops.some((stop) => isSamePath(stop, dir)); dir = dirname(dir)) {
    if (yield* isProject(dir)) return piIn(dir);
    if (dirname(dir) === dir) break;
  }
  return undefined;
}

/** The search of 0.2.4, which climbs the path as it is written and skips only the home folder. */
function* findOldPi(cwd: string): Op<string | undefined> {
  for (let dir = cwd; ; dir = dirname(dir)) {
    if ((yield* statBehind(piIn(dir))) && dir !== resolve(homedir())) return piIn(dir);
    if (dirname(dir) === dir) return undefined;
  }
}

/** Root may own `.pi`, as it does a container's mount point. Whoever else owns it could swap the store. */
function* holdsOwnStore(pi: string): Op<boolean> {
  const flows = yield* statBehind(flowsIn(pi));
  if (flows?.kind !== "folder") return false;
  const { uid } = yield* sys.self();
  const piOwner = (yield* sys.lstat(pi))?.uid;
  return uid === undefined || (flows.uid === uid && (piOwner === uid || piOwner === 0));
}

export function* findFlowsFolder(cwd: string): Op<string | undefined> {
  const written = checkCwd(cwd);
  const old = yield* findOldPi(written);
  if (old === undefined || !(yield* holdsOwnStore(old))) {
    const pi = yield* findPi(written);
    return pi && flowsIn(pi);
  }
  const real = yield* realPathOf(old);
  if (real === old) return flowsIn(old);
  // Where both searches lead to one store, its path is spelt as the new one gives it.
  const pi = yield* findPi(written);
  return flowsIn(pi && (yield* realPathOf(pi)) === real ? pi : old);
}

/** Without a project, one would start in `cwd`. */
export function* flowsFolder(cwd: string): Op<string> {
  return (yield* findFlowsFolder(cwd)) ?? flowsIn(piIn(yield* realPathOf(resolve(cwd))));
}

export function* runsFolder(cwd: string): Op<string> {
  return `${yield* flowsFolder(cwd)}${sep}runs`;
}

/** The folder in which taskflow keeps a context for each run, beside the flow folders. */
export const CONTEXTS = "ctx";

/** The id "." has no context: that name is the folder of all contexts. */
export const contextSegments = (id: RunId): PathSegments[] => (isPlainName(id) ? [[CONTEXTS, id]] : []);
