// Running git so that it starts nothing else. Whoever works in a worktree can write its attributes and, with
// `git config`, the repository's settings, so every setting that names a program is overruled.

import { escapeControls, quote, RunStoreError } from "../../core/index.js";
import { type Exit, type Op, SysError, sys } from "../sys/index.js";

const QUERY_MS = 60_000;
export const CHECKOUT_MS = 30 * 60_000;

const SETTINGS = [
  "core.hooksPath=/dev/null",
  "core.fsmonitor=",
  "core.untrackedCache=false",
  "submodule.recurse=false",
  "gc.auto=0",
  "maintenance.auto=false",
];
const SWITCHED_OFF: Record<string, string[]> = {
  filter: ["clean=", "smudge=", "process=", "required=false"],
  hook: ["enabled=false"],
};

/** Runs one command and gives what it printed. Throws GIT_FAILED unless it succeeds. */
export type Git = (args: readonly string[], timeoutMs?: number) => Op<string>;

function failure(path: string, cause: string): RunStoreError {
  return new RunStoreError("GIT_FAILED", `git failed in ${quote(path)}: ${escapeControls(cause)}`, { path });
}

function* run(path: string, args: readonly string[], timeoutMs: number, worstStatus = 0): Op<string> {
  let exit: Exit;
  try {
    exit = yield* sys.git(args, timeoutMs);
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    throw failure(path, error.code === "ENOENT" ? "git is not installed, or not on the PATH" : error.message);
  }
  if (exit.status > worstStatus) throw failure(path, exit.stderr.trim().slice(-500) || `status ${exit.status}`);
  return exit.stdout;
}

/** Both paths are absolute. With `gitDir`, git does not look at the `.git` in `folder`. */
export function* gitIn(folder: string, gitDir?: string): Op<Git> {
  const place = gitDir === undefined ? ["-C", folder] : [`--git-dir=${gitDir}`, `--work-tree=${folder}`];
  const listing = ["config", "--null", "--name-only", "--get-regexp", "^(filter|hook)\\."];
  const settings = new Set(SETTINGS);
  for (const key of (yield* run(folder, ["--no-pager", ...place, ...listing], QUERY_MS, 1)).split("\0")) {
    const [, section = "", name = ""] = /^(\w+)\.(.*)\.\w+$/s.exec(key) ?? [];
    // An option cannot spell such a name, so the program could not be switched off.
    if (/[=\ufffd]/.test(name)) throw failure(folder, `its ${section} ${quote(name)} has a name that is not safe`);
    for (const setting of SWITCHED_OFF[section] ?? []) settings.add(`${section}.${name}.${setting}`);
  }
  const options = ["--no-pager", "--no-optional-locks", ...[...settings].flatMap((each) => ["-c", each]), ...place];
  return (args, timeoutMs = QUERY_MS) => run(folder, [...options, ...args], timeoutMs);
}
