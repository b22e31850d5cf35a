// Which project a folder belongs to. Nothing is remembered: a `.pi` folder can appear or go at any time.
import { homedir } from "node:os";
import { dirname, resolve, sep } from "node:path";
import { invalid } from "../model/errors.js";
import { ABSENT, succeeds, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

/** Taskflow walks on past these too, and both must arrive at the same store. */
export const OUT_OF_REACH = [...ABSENT, "EACCES", "EPERM", "ELOOP", "ENAMETOOLONG"];

const piIn = (dir: string): string => (dir.endsWith(sep) ? `${dir}.pi` : `${dir}${sep}.pi`);

export function checkCwd(cwd: unknown): string {
  if (typeof cwd !== "string" || cwd.includes("\0")) throw invalid("cwd", "a path", cwd);
  return resolve(cwd);
}

export function* findFlowsFolder(cwd: string): Op<string | undefined> {
  for (let dir = checkCwd(cwd); ; dir = dirname(dir)) {
    const pi = piIn(dir);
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
