// Starting git. Which settings it is given is decided in workspaces/git.ts.

import { parse } from "node:path";
import type { Child, Exit, Op } from "../sys/index.js";
import { startBlocking } from "./blocking-child.js";
import { type Launch, runProgram, startProgram } from "./native.js";

/** Git sets these for its hooks, and they would lead it to another repository than ours. */
const REDIRECTING =
  /^GIT_(DIR|(IMPLICIT_)?WORK_TREE|COMMON_DIR|(INDEX|GRAFT|SHALLOW)_FILE|.*OBJECT_DIRECTOR.*|QUARANTINE_PATH|NAMESPACE|PREFIX|CONFIG)$/i;
/** These say where git is and what the user's own settings are, `safe.directory` among them. */
const HARMLESS = /^(?!GIT_)|^GIT_(EXEC_PATH|CONFIG_.+)$/i;
/** A partial clone would fetch what it lacks, through programs that its configuration names. */
const OFFLINE = { GIT_ALLOW_PROTOCOL: "", GIT_NO_LAZY_FETCH: "1" };

function launchOf(trusted: boolean): Launch {
  const inherited = Object.entries(process.env).filter(([name]) =>
    trusted ? !REDIRECTING.test(name) : HARMLESS.test(name),
  );
  // A prompt for a password would wait until the time is up.
  const env = { ...Object.fromEntries(inherited), ...(trusted ? {} : OFFLINE), GIT_TERMINAL_PROMPT: "0", LC_ALL: "C" };
  // The search for a program can include the working directory, which must therefore not be a workspace.
  return { cwd: parse(process.execPath).root, env };
}

export function runGit(args: readonly string[], timeout: number, trusted: boolean): Op<Exit> {
  return runProgram("git", args, { ...launchOf(trusted), timeout });
}

export function startGit(args: readonly string[], trusted: boolean): Child {
  return startProgram("git", args, launchOf(trusted));
}

export function startGitBlocking(args: readonly string[], trusted: boolean): Child {
  return startBlocking("git", args, launchOf(trusted));
}
