import type { Calls } from "./calls.js";

export type Call = { [N in keyof Calls]: { name: N; args: Parameters<Calls[N]> } }[keyof Calls];

/**
 * A protocol: it yields one system call at a time, and a driver answers or throws a `SysError` into it.
 * V8 gives each evaluation of a `function*` expression a prototype of its own, which costs more than a system call. So
 * what runs at every save or load passes arrows that call top-level generators.
 */
export type Op<T> = Generator<Call, T, unknown>;

type Sys = { readonly [N in keyof Calls]: (...args: Parameters<Calls[N]>) => Op<ReturnType<Calls[N]>> };

type Answer = (call: Call) => unknown;
let answer: Answer | undefined;

/**
 * Lets a blocking driver answer each call where it is made, and returns the answerer that was in force. A yield passes
 * through every generator between the call and the driver, and back; in a save that costs as much as the calls do.
 */
export function answerInPlace(next: Answer | undefined): Answer | undefined {
  const previous = answer;
  answer = next;
  return previous;
}

function* request(call: Call): Op<unknown> {
  return answer ? answer(call) : yield call;
}

function call<N extends keyof Calls>(name: N): Sys[N] {
  return ((...args: unknown[]) => request({ name, args } as Call)) as Sys[N];
}

export const sys: Sys = {
  open: call("open"),
  close: call("close"),
  read: call("read"),
  write: call("write"),
  fsync: call("fsync"),
  fstat: call("fstat"),
  fchmod: call("fchmod"),
  truncate: call("truncate"),
  lstat: call("lstat"),
  lstatAll: call("lstatAll"),
  realpath: call("realpath"),
  readdir: call("readdir"),
  subfolders: call("subfolders"),
  mkdir: call("mkdir"),
  rmdir: call("rmdir"),
  unlink: call("unlink"),
  rename: call("rename"),
  link: call("link"),
  touch: call("touch"),
  syncFolder: call("syncFolder"),
  openFolder: call("openFolder"),
  closeFolder: call("closeFolder"),
  unlockFolder: call("unlockFolder"),
  renameOddNames: call("renameOddNames"),
  self: call("self"),
  probe: call("probe"),
  processes: call("processes"),
  processMark: call("processMark"),
  signal: call("signal"),
  git: call("git"),
  agentDir: call("agentDir"),
  now: call("now"),
  monotonic: call("monotonic"),
  random: call("random"),
  sleep: call("sleep"),
  breathe: call("breathe"),
  all: call("all"),
  every: call("every"),
  enter: call("enter"),
};

/** `sys.all`, with its types. */
export function* all<T>(ops: readonly Op<T>[]): Op<T[]> {
  return (yield* sys.all(ops)) as T[];
}
