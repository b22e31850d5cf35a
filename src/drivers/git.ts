import { parse } from "node:path";
import type { Exit } from "../sys/calls.js";
import { runProgram, type Steps } from "./steps.js";

/** These say where git and the user's own settings are. Any other could redirect it, as inside a git hook. */
const INHERITED = /^(?!GIT_)|^GIT_(EXEC_PATH|CONFIG_(GLOBAL|SYSTEM|NOSYSTEM))$/i;

export function runGit(args: readonly string[], timeout: number): Steps<Exit> {
  const inherited = Object.entries(process.env).filter(([name]) => INHERITED.test(name));
  // A partial clone would fetch what it lacks, through programs that its configuration names.
  const env = { ...Object.fromEntries(inherited), GIT_ALLOW_PROTOCOL: "", GIT_NO_LAZY_FETCH: "1", LC_ALL: "C" };
  // The search for a program can include the working directory, which must therefore not be a workspace.
  return runProgram("git", args, { cwd: parse(process.execPath).root, env, timeout });
}
