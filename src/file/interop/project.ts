// Which project a folder belongs to. Nothing is remembered: a `.pi` folder can appear or go at any time.

import { homedir } from "node:os";
import { dirname, resolve, sep } from "node:path";
import { invalid, type RunId } from "../../core/index.js";
import { isPlainName } from "../fs/index.js";
import type { PathSegments } from "../layout.js";
import { type Op, OUT_OF_REACH, succeeds, sys, tolerate } from "../sys/index.js";

const piIn = (dir: string): string => (dir.endsWith(sep) ? `${dir}.pi` : `${dir}${sep}.pi`);

export function checkCwd(cwd: unknown): string {
  if (typeof cwd !== "string" || cwd.includes("\0")) throw invalid("cwd", "a path", cwd);
  return resolve(cwd);
}

export function* findFlowsFolder(cwd: string): Op<string | undefined> {
  for (let dir = checkCwd(cwd); ; dir = dirname(dir)) {
    const pi = piIn(dir);
    // Taskflow walks on past what it cannot reach, and both must arrive at the same store.
    const stat = yield* tolerate(OUT_OF_REACH, sys.lstat(pi));
    const exists = stat?.kind === "link" ? yield* succeeds(OUT_OF_REACH, sys.realpath(pi)) : stat !== undefined;
    // The home folder's `.pi` holds the agent's own settings, and does not make a project.
    if (exists && dir !== resolve(homedir())) return `${pi}${sep}taskflows`;
    if (dirname(dir) === dir) return undefined;
  }
}

/** Without a project, one would start in `cwd`. */
export function* flowsFolder(cwd: string): Op<string> {
  return (yield* findFlowsFolder(cwd)) ?? `${piIn(resolve(cwd))}${sep}taskflows`;
}

export function* runsFolder(cwd: string): Op<string> {
  return `${yield* flowsFolder(cwd)}${sep}runs`;
}

/** The folder in which taskflow keeps a context for each run, beside the flow folders. */
export const CONTEXTS = "ctx";

/** The id "." has no context: that name is the folder of all contexts. */
export const contextSegments = (id: RunId): PathSegments[] => (isPlainName(id) ? [[CONTEXTS, id]] : []);
