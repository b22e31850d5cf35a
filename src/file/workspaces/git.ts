// Running git. Whoever works in a worktree can write its attributes and, with `git config`, the repository's settings.
// So unless the caller trusts the repository, every setting that names a program is overruled.

import { checkNotAborted, escapeControls, quote, RunStoreError } from "../../core/index.js";
import { type Child, type Exit, type Op, SysError, sys } from "../sys/index.js";

const QUERY_MS = 60_000;

/** Even in a trusted repository: these leave processes behind, which would keep the workspace in use. */
const NO_BACKGROUND_WORK = ["core.fsmonitor=", "gc.auto=0", "maintenance.auto=false"];
const UNTRUSTED = ["core.hooksPath=/dev/null", "core.untrackedCache=false", "submodule.recurse=false"];
const SWITCHED_OFF: Record<string, string[]> = {
  filter: ["clean=", "smudge=", "process=", "required=false"],
  hook: ["enabled=false"],
};
const WANTED_TO_FETCH = /promisor remote|lazy fetching disabled|transport '\w+' not allowed/;

/** Runs git once with these arguments. */
export type Launcher = (args: readonly string[], trusted: boolean) => Op<Exit>;

interface GitOptions {
  /** With it, git does not look at the `.git` in the folder. */
  readonly gitDir?: string;
  readonly trusted?: boolean;
  readonly signal?: AbortSignal;
}

interface CommandOptions {
  /** The highest exit status that is no failure. */
  readonly worstStatus?: number;
  /** For a checkout, which takes longer than a query and is tracked. */
  readonly launch?: Launcher;
}

/** Runs one command and gives what it printed. Throws GIT_FAILED unless it succeeds. */
export type Git = (args: readonly string[], options?: CommandOptions) => Op<string>;

export const chomp = (output: string): string => output.replace(/\r?\n$/, "");
export const linesOf = (output: string): string[] => output.split("\n").filter(Boolean);

function failure(path: string, cause: string): RunStoreError {
  return new RunStoreError("GIT_FAILED", `git failed in ${quote(path)}: ${escapeControls(cause)}`, { path });
}

/** Waits for a git that was started. Throws if the time runs out or `signal` aborts, and leaves git running then. */
export function* exitOf(child: Child, timeoutMs: number, signal: AbortSignal | undefined): Op<Exit> {
  const exit = yield* sys.waitForChild(child, timeoutMs, signal);
  if (exit) return exit;
  checkNotAborted(signal);
  throw new SysError("ETIMEDOUT", "run", "git");
}

function* query(args: readonly string[], trusted: boolean, signal: AbortSignal | undefined): Op<Exit> {
  if (!signal || (yield* sys.self()).blocking) return yield* sys.git(args, QUERY_MS, trusted);
  const child = yield* sys.startGit(args, trusted);
  try {
    return yield* exitOf(child, QUERY_MS, signal);
  } finally {
    yield* sys.killChild(child);
  }
}

function* run(path: string, args: readonly string[], options: GitOptions & CommandOptions): Op<string> {
  const { trusted = false, signal, worstStatus = 0, launch } = options;
  let exit: Exit;
  try {
    exit = yield* launch ? launch(args, trusted) : query(args, trusted, signal);
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    throw failure(path, error.code === "ENOENT" ? "git is not installed, or not on the PATH" : error.message);
  }
  if (exit.status <= worstStatus) return exit.stdout;
  const advice = !trusted && WANTED_TO_FETCH.test(exit.stderr) ? "; a partial clone needs trusted: true" : "";
  throw failure(path, (exit.stderr.trim().slice(-500) || `status ${exit.status}`) + advice);
}

/** The settings that switch off every hook and filter of the repository. */
function* overruling(folder: string, place: readonly string[], signal: AbortSignal | undefined): Op<string[]> {
  const listing = ["--no-pager", ...place, "config", "--null", "--name-only", "--get-regexp", "^(filter|hook)\\."];
  const settings = new Set(UNTRUSTED);
  for (const key of (yield* run(folder, listing, { signal, worstStatus: 1 })).split("\0")) {
    const [, section = "", name = ""] = /^(\w+)\.(.*)\.\w+$/s.exec(key) ?? [];
    // An option cannot spell such a name, so the program could not be switched off.
    if (/[=\ufffd]/.test(name)) throw failure(folder, `its ${section} ${quote(name)} has a name that is not safe`);
    for (const setting of SWITCHED_OFF[section] ?? []) settings.add(`${section}.${name}.${setting}`);
  }
  return [...settings];
}

/** `folder` and `gitDir` are absolute. */
export function* gitIn(folder: string, { gitDir, trusted, signal }: GitOptions): Op<Git> {
  const place = gitDir === undefined ? ["-C", folder] : [`--git-dir=${gitDir}`, `--work-tree=${folder}`];
  const settings = [...NO_BACKGROUND_WORK, ...(trusted ? [] : yield* overruling(folder, place, signal))];
  const options = ["--no-pager", "--no-optional-locks", ...settings.flatMap((each) => ["-c", each]), ...place];
  return (args, command) => run(folder, [...options, ...args], { trusted, signal, ...command });
}
