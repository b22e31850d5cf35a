// Running git. Whoever works in a worktree can write its attributes and, with `git config`, the repository's settings.
// So unless the caller trusts the repository, every setting that names a program is overruled.

import { escapeControls, quote, RunStoreError } from "../../core/index.js";
import { type Exit, type Op, SysError, sys } from "../sys/index.js";

const QUERY_MS = 60_000;
export const CHECKOUT: Limits = { timeoutMs: 30 * 60_000 };

/** Even in a trusted repository: these leave processes behind, which would keep the workspace in use. */
const NO_BACKGROUND_WORK = ["core.fsmonitor=", "gc.auto=0", "maintenance.auto=false"];
const UNTRUSTED = ["core.hooksPath=/dev/null", "core.untrackedCache=false", "submodule.recurse=false"];
const SWITCHED_OFF: Record<string, string[]> = {
  filter: ["clean=", "smudge=", "process=", "required=false"],
  hook: ["enabled=false"],
};
const WANTED_TO_FETCH = /promisor remote|lazy fetching disabled|transport '\w+' not allowed/;

export interface Limits {
  readonly timeoutMs?: number;
  /** The highest exit status that is no failure. */
  readonly worstStatus?: number;
}

/** Runs one command and gives what it printed. Throws GIT_FAILED unless it succeeds. */
export type Git = (args: readonly string[], limits?: Limits) => Op<string>;

export const chomp = (output: string): string => output.replace(/\r?\n$/, "");

function failure(path: string, cause: string): RunStoreError {
  return new RunStoreError("GIT_FAILED", `git failed in ${quote(path)}: ${escapeControls(cause)}`, { path });
}

function* run(path: string, args: readonly string[], trusted: boolean, limits: Limits = {}): Op<string> {
  let exit: Exit;
  try {
    exit = yield* sys.git(args, limits.timeoutMs ?? QUERY_MS, trusted);
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    throw failure(path, error.code === "ENOENT" ? "git is not installed, or not on the PATH" : error.message);
  }
  if (exit.status <= (limits.worstStatus ?? 0)) return exit.stdout;
  const advice = !trusted && WANTED_TO_FETCH.test(exit.stderr) ? "; a partial clone needs trusted: true" : "";
  throw failure(path, (exit.stderr.trim().slice(-500) || `status ${exit.status}`) + advice);
}

function* overruling(folder: string, place: readonly string[]): Op<string[]> {
  const listing = ["--no-pager", ...place, "config", "--null", "--name-only", "--get-regexp", "^(filter|hook)\\."];
  const settings = new Set(UNTRUSTED);
  for (const key of (yield* run(folder, listing, false, { worstStatus: 1 })).split("\0")) {
    const [, section = "", name = ""] = /^(\w+)\.(.*)\.\w+$/s.exec(key) ?? [];
    // An option cannot spell such a name, so the program could not be switched off.
    if (/[=\ufffd]/.test(name)) throw failure(folder, `its ${section} ${quote(name)} has a name that is not safe`);
    for (const setting of SWITCHED_OFF[section] ?? []) settings.add(`${section}.${name}.${setting}`);
  }
  return [...settings];
}

/** Both paths are absolute. With `gitDir`, git does not look at the `.git` in `folder`. */
export function* gitIn(folder: string, { gitDir, trusted = false }: { gitDir?: string; trusted?: boolean }): Op<Git> {
  const place = gitDir === undefined ? ["-C", folder] : [`--git-dir=${gitDir}`, `--work-tree=${folder}`];
  const settings = [...NO_BACKGROUND_WORK, ...(trusted ? [] : yield* overruling(folder, place))];
  const options = ["--no-pager", "--no-optional-locks", ...settings.flatMap((each) => ["-c", each]), ...place];
  return (args, limits) => run(folder, [...options, ...args], trusted, limits);
}
