import type { Call, Calls } from "./calls.js";

/**
 * A protocol: it yields one system call at a time, and a driver answers or throws a `SysError` into it.
 * V8 gives each evaluation of a `function*` expression a prototype of its own, which costs more than a system call. So
 * what runs at every save or load passes arrows that call top-level generators.
 */
export type Op<T> = Generator<Call, T, unknown>;

type Sys = { readonly [N in keyof Calls]: (...args: Parameters<Calls[N]>) => Op<ReturnType<Calls[N]>> };

type Answer = (call: Call) => unknown;
let answer: Answer | undefined;

/** What an answerer returns for a call whose answer has to be awaited. That call is yielded. */
export const LATER = Symbol("later");

/**
 * Lets a driver answer each call where it is made, and returns the answerer that was in force. A yield passes through
 * every generator between the call and the driver, and back; in a save that costs as much as the calls do.
 */
export function answerInPlace(next: Answer | undefined): Answer | undefined {
  const previous = answer;
  answer = next;
  return previous;
}

function* request(call: Call): Op<unknown> {
  const result = answer ? answer(call) : LATER;
  return result === LATER ? yield call : result;
}

function calls<N extends keyof Calls>(...names: N[]): Pick<Sys, N> {
  const pairs = names.map((name) => [name, (...args: unknown[]) => request({ name, args } as Call)]);
  return Object.fromEntries(pairs);
}

export const sys: Sys = {
  ...calls("native", "open", "close", "read", "write", "fsync", "fstat", "fchmod", "truncate"),
  ...calls("lstat", "lstatAll", "realpath", "readdir", "subfolders", "mkdir", "rmdir", "unlink", "rename", "link"),
  ...calls("touch", "syncFolder", "openFolder", "closeFolder", "unlockFolder", "renameOddNames", "testFiles"),
  ...calls("readNames", "closeLater", "atExit", "startGit", "waitForChild", "killChild"),
  ...calls("self", "probe", "identify", "processes", "processStamp", "signal", "git", "agentDir", "inheritAccess"),
  ...calls("now", "realNow", "monotonic", "random", "sleep", "yieldToLoop", "all", "background", "every", "lockKey"),
};

/** `sys.all`, with its types. */
export function* all<T>(ops: readonly Op<T>[]): Op<T[]> {
  return (yield* sys.all(ops)) as T[];
}
