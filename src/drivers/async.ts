// Runs a protocol without blocking the event loop.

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
import { pause } from "./pause.js";
import { listProcesses, processMark, signal } from "./processes.js";
import { Seat } from "./seats.js";
import { stepAsync } from "./steps.js";
import { enter } from "./turns.js";

type AsyncCalls = {
  [N in keyof Calls]: (...args: Parameters<Calls[N]>) => ReturnType<Calls[N]> | Promise<ReturnType<Calls[N]>>;
};

/** Enough to keep Node's thread pool busy, and few enough to leave the host its descriptors. */
const OPS_AT_ONCE = 8;

/** The callback functions work on plain descriptors, and cost less than `fs.promises`. */
function ask<T = void>(start: (done: (error: Error | null, value?: T) => void) => void): Promise<T> {
  return new Promise((resolve, reject) => start((error, value) => (error ? reject(error) : resolve(value as T))));
}

function lstat(path: string): Promise<Stat | undefined> {
  return new Promise((resolve, reject) =>
    fs.lstat(path, (error, stats) => {
      if (!error) resolve(toStat(stats));
      else if (isAbsence(error)) resolve(undefined);
      else reject(error);
    }),
  );
}

const open = (path: string, flags: number, permissions?: number) =>
  ask<number>((done) => fs.open(path, flags, permissions, done));
const close = (fd: number) => ask((done) => fs.close(fd, done));

let self: Self | undefined;

const calls: AsyncCalls = {
  ...instantCalls,
  async open(path, mode, permissions = 0o666) {
    // Windows ignores O_NOFOLLOW.
    if (IS_WINDOWS && mode !== "create" && (await lstat(path))?.kind === "link") {
      throw new SysError("ELOOP", "open", path);
    }
    return { fd: await open(path, OPEN_FLAGS[mode], permissions), path };
  },
  close: (file) => close(file.fd),
  async read(file, position, length) {
    const buffer = Buffer.allocUnsafe(length);
    return buffer.subarray(0, await ask<number>((done) => fs.read(file.fd, buffer, 0, length, position, done)));
  },
  write: (file, data, position) => ask<number>((done) => fs.write(file.fd, data, 0, data.length, position, done)),
  fsync: (file) => ask((done) => fs.fdatasync(file.fd, done)),
  fstat: (file) => ask<fs.Stats>((done) => fs.fstat(file.fd, done)).then(toStat),
  fchmod: (file, permissions) => ask((done) => fs.fchmod(file.fd, permissions, done)),
  truncate: (file, size) => ask((done) => fs.ftruncate(file.fd, size, done)),

  lstat,
  lstatAll: (paths) => Promise.all(paths.map(lstat)),
  realpath: (path) => ask<string>((done) => fs.realpath.native(path, done)),
  readdir: (path) => ask<string[]>((done) => fs.readdir(path, done)),
  subfolders: (path) => ask<fs.Dirent[]>((done) => fs.readdir(path, { withFileTypes: true }, done)).then(folderNames),
  mkdir: (path, permissions = 0o777) => ask((done) => fs.mkdir(path, permissions, done)),
  rmdir: (path) => ask((done) => fs.rmdir(path, done)),
  unlink: (path) => ask((done) => fs.unlink(path, done)),
  rename: (from, to) => ask((done) => fs.rename(from, to, done)),
  link: (from, to) => ask((done) => fs.link(from, to, done)),
  touch: (path, timeMs) => ask((done) => fs.lutimes(path, timeMs / 1000, timeMs / 1000, done)),
  async syncFolder(path) {
    if (IS_WINDOWS) return;
    const fd = await open(path, fs.constants.O_RDONLY | fs.constants.O_DIRECTORY);
    await ask((done) => fs.fsync(fd, done)).finally(() => close(fd));
  },
  async openFolder(path) {
    if (!hasProc()) return namedFolder(path, await fs.promises.lstat(path, { bigint: true }));
    const fd = await open(path, FOLDER_FLAGS);
    try {
      const stats = await ask<fs.BigIntStats>((done) => fs.fstat(fd, { bigint: true }, done));
      return pinnedFolder(fd, stats, await fs.promises.readFile(`/proc/self/fdinfo/${fd}`, "utf8"));
    } catch (error) {
      await close(fd);
      throw error;
    }
  },
  closeFolder: (folder) => (folder.fd === undefined ? undefined : close(folder.fd)),
  async unlockFolder(path) {
    if (!hasProc()) return fs.promises.chmod(path, unlockedMode(path, await fs.promises.lstat(path)));
    const fd = await open(path, CLOSED_FOLDER_FLAGS);
    try {
      const pinned = `/proc/self/fd/${fd}`;
      await fs.promises.chmod(pinned, unlockedMode(path, await fs.promises.stat(pinned)));
    } finally {
      await close(fd);
    }
  },
  async renameOddNames(path, prefix) {
    const names = await fs.promises.readdir(path, "buffer");
    for (const [from, to] of oddRenames(path, names, prefix)) await fs.promises.rename(from, to);
  },

  self() {
    self ??= describeSelf(false);
    return self;
  },
  probe(pid, thread) {
    const probe = probeInPlace(pid, thread);
    if (!needsPs(probe)) return probe;
    const { execFile } = process.getBuiltinModule("node:child_process");
    return new Promise((resolve) =>
      execFile("/bin/ps", psArguments(pid), PS_OPTIONS, (_, output) => resolve(parsePsProbe(output) ?? probe)),
    );
  },
  processes: (withPlaces) => stepAsync(listProcesses(withPlaces)),
  processMark,
  signal,
  git: (args, timeoutMs) => stepAsync(runGit(args, timeoutMs)),

  sleep: pause,
  breathe: () => new Promise((resolve) => setImmediate(resolve)),
  async all(ops) {
    const results: unknown[] = [];
    const queue = ops.entries();
    const lane = async (): Promise<void> => {
      for (const [slot, op] of queue) results[slot] = await drive(op, new Seat(true));
    };
    for (const outcome of await Promise.allSettled(Array.from({ length: OPS_AT_ONCE }, lane))) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
    return results;
  },
  every(ms, tick) {
    let busy = false;
    const timer = setInterval(async () => {
      if (busy) return;
      busy = true;
      await drive(tick(), new Seat(true));
      busy = false;
    }, ms).unref();
    return () => clearInterval(timer);
  },
  enter,
};

/** A blocking call's callback may start an asynchronous one, whose calls must not be answered in place. */
function resume<T>(op: Op<T>, how: "next" | "throw", value?: unknown): IteratorResult<Call, T> {
  const outer = answerInPlace(undefined);
  try {
    return op[how](value);
  } finally {
    answerInPlace(outer);
  }
}

/** The calls that may wait for something other than the disk. */
const WAITS = new Set<Call["name"]>(["sleep", "enter", "all", "git"]);

export function runAsync<T>(op: Op<T>): Promise<T> {
  return drive(op, new Seat(false));
}

async function drive<T>(op: Op<T>, seat: Seat): Promise<T> {
  try {
    let step = resume(op, "next");
    while (!step.done) {
      const call = step.value;
      const seating = call.name === "open" ? seat.take() : undefined;
      if (seating) await seating;
      let result: unknown;
      try {
        result = (calls[call.name] as (...args: unknown[]) => unknown)(...call.args);
        if (result instanceof Promise) {
          if (WAITS.has(call.name)) seat.leave();
          result = await result;
        }
      } catch (error) {
        step = resume(op, "throw", toSysError(error, call));
        continue;
      }
      step = resume(op, "next", result);
    }
    return step.value;
  } finally {
    seat.leave();
  }
}
