// Runs a protocol on the calling thread. Every function is looked up on `fs` when called, so that hosts can wrap it.
import fs from "node:fs";
import type { Calls, Self, Stat } from "../sys/calls.js";
import { SysError } from "../sys/failure.js";
import { answerInPlace, type Call, type Op } from "../sys/op.js";
import { runGit } from "./git.js";
import { describeSelf, hasProc, needsPs, PS_OPTIONS, parsePsProbe, probeInPlace, psArguments } from "./identity.js";
import {
  CLOSED_FOLDER_FLAGS,
  FOLDER_FLAGS,
  folderNames,
  IS_WINDOWS,
  instantCalls,
  isAbsence,
  namedFolder,
  OPEN_FLAGS,
  oddRenames,
  pinnedFolder,
  toStat,
  toSysError,
  unlockedMode,
} from "./node.js";
import { listProcesses, processMark, signal } from "./processes.js";
import { stepSync } from "./steps.js";

const QUIET = { throwIfNoEntry: false } as const;
const neverSignalled = new Int32Array(new SharedArrayBuffer(4));
const nothing = (): void => undefined;
let self: Self | undefined;

function lstat(path: string): Stat | undefined {
  try {
    const stats = fs.lstatSync(path, QUIET);
    return stats && toStat(stats);
  } catch (error) {
    if (isAbsence(error)) return undefined;
    throw error;
  }
}

const calls: Calls = {
  ...instantCalls,
  open(path, mode, permissions = 0o666) {
    // Windows ignores O_NOFOLLOW.
    if (IS_WINDOWS && mode !== "create" && lstat(path)?.kind === "link") throw new SysError("ELOOP", "open", path);
    return { fd: fs.openSync(path, OPEN_FLAGS[mode], permissions), path };
  },
  close: (file) => fs.closeSync(file.fd),
  read(file, position, length) {
    const buffer = Buffer.allocUnsafe(length);
    const count = fs.readSync(file.fd, buffer, 0, length, position);
    return count === length ? buffer : buffer.subarray(0, count);
  },
  write: (file, data, position) => fs.writeSync(file.fd, data, 0, data.length, position),
  fsync: (file) => fs.fdatasyncSync(file.fd),
  fstat: (file) => toStat(fs.fstatSync(file.fd)),
  fchmod: (file, permissions) => fs.fchmodSync(file.fd, permissions),
  truncate: (file, size) => fs.ftruncateSync(file.fd, size),

  lstat,
  lstatAll: (paths) => paths.map(lstat),
  realpath: (path) => fs.realpathSync.native(path),
  readdir: (path) => fs.readdirSync(path),
  subfolders: (path) => folderNames(fs.readdirSync(path, { withFileTypes: true })),
  mkdir: (path, permissions = 0o777) => void fs.mkdirSync(path, permissions),
  rmdir: (path) => fs.rmdirSync(path),
  unlink: (path) => fs.unlinkSync(path),
  rename: (from, to) => fs.renameSync(from, to),
  link: (from, to) => fs.linkSync(from, to),
  touch: (path, timeMs) => fs.lutimesSync(path, timeMs / 1000, timeMs / 1000),
  syncFolder(path) {
    if (IS_WINDOWS) return;
    const fd = fs.openSync(path, fs.constants.O_RDONLY | fs.constants.O_DIRECTORY);
    try {
      fs.fsyncSync(fd);
    } finally {
      fs.closeSync(fd);
    }
  },
  openFolder(path) {
    if (!hasProc()) return namedFolder(path, fs.lstatSync(path, { bigint: true }));
    const fd = fs.openSync(path, FOLDER_FLAGS);
    try {
      return pinnedFolder(fd, fs.fstatSync(fd, { bigint: true }), fs.readFileSync(`/proc/self/fdinfo/${fd}`, "utf8"));
    } catch (error) {
      fs.closeSync(fd);
      throw error;
    }
  },
  closeFolder(folder) {
    if (folder.fd !== undefined) fs.closeSync(folder.fd);
  },
  unlockFolder(path) {
    if (!hasProc()) return fs.chmodSync(path, unlockedMode(path, fs.lstatSync(path)));
    const fd = fs.openSync(path, CLOSED_FOLDER_FLAGS);
    try {
      fs.chmodSync(`/proc/self/fd/${fd}`, unlockedMode(path, fs.fstatSync(fd)));
    } finally {
      fs.closeSync(fd);
    }
  },
  renameOddNames(path, prefix) {
    for (const [from, to] of oddRenames(path, fs.readdirSync(path, "buffer"), prefix)) fs.renameSync(from, to);
  },

  self() {
    self ??= describeSelf(true);
    return self;
  },
  probe(pid, thread) {
    const probe = probeInPlace(pid, thread);
    if (!needsPs(probe)) return probe;
    const ps = process.getBuiltinModule("node:child_process").spawnSync("/bin/ps", psArguments(pid), PS_OPTIONS);
    return parsePsProbe(ps.stdout ?? "") ?? probe;
  },
  processes: (withPlaces) => stepSync(listProcesses(withPlaces)),
  processMark,
  signal,
  git: (args, timeoutMs) => stepSync(runGit(args, timeoutMs)),

  sleep: (ms) => void Atomics.wait(neverSignalled, 0, 0, ms),
  breathe: nothing,
  all: (ops) => ops.map(runSync),
  every(ms, tick) {
    const timer = setInterval(() => runSync(tick()), ms).unref();
    return () => clearInterval(timer);
  },
  enter: () => nothing,
};

function perform(call: Call): unknown {
  try {
    return (calls[call.name] as (...args: unknown[]) => unknown)(...call.args);
  } catch (error) {
    throw toSysError(error, call);
  }
}

let depth = 0;
const postponed: (() => void)[] = [];

/** For a caller's function that may use the store: it runs once no protocol on the stack is half done or holds a lock. */
export function betweenCalls(work: () => void): void {
  if (depth === 0) work();
  else postponed.push(work);
}

export function runSync<T>(op: Op<T>): T {
  const outer = answerInPlace(perform);
  depth++;
  try {
    // Nothing yields while calls are answered in place, so one step runs the whole protocol.
    return op.next().value as T;
  } finally {
    answerInPlace(outer);
    if (--depth === 0 && postponed.length > 0) for (const work of postponed.splice(0)) work();
  }
}
