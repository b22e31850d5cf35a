// How each system call is made on Node. Both drivers work from these two tables, and add only how they wait.

import fs from "node:fs";
import { sep } from "node:path";
import { monotonic, realNow } from "../../core/async/clock.js";
import { KIB } from "../../core/index.js";
import { errnoOf, isAbsence } from "../../os/errno.js";
import { hasProc } from "../../os/identity.js";
import { probeProcess } from "../../os/probe.js";
import {
  type Call,
  type Calls,
  type File,
  type Folder,
  type Native,
  type Op,
  type OpenMode,
  type Stat,
  SysError,
  sys,
} from "../sys/index.js";
import { type Access, accessTo, grant, inheritAccess, onceGranted, widen } from "./access.js";
import { runGit, startGit } from "./git.js";
import { agentDir } from "./identity.js";
import { readNames } from "./listing.js";
import {
  ask,
  closeLater,
  fromCallback,
  fsFunctions,
  IS_WINDOWS,
  killChild,
  outlasting,
  waitForChild,
} from "./native.js";
import { identifyProcess } from "./probe.js";
import { listProcesses, processStamp, signal } from "./processes.js";
import { testFiles } from "./test-files.js";

const { O_RDONLY, O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_APPEND, O_NOFOLLOW, O_NONBLOCK, O_DIRECTORY } = fs.constants;
const GUARDED = O_NOFOLLOW | O_NONBLOCK;

const OPEN_FLAGS: Record<OpenMode, number> = {
  read: O_RDONLY | GUARDED,
  create: O_WRONLY | O_CREAT | O_EXCL,
  append: O_RDWR | O_CREAT | O_APPEND | GUARDED,
  extend: O_RDWR | O_APPEND | GUARDED,
  update: O_RDWR | GUARDED,
};
const FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
/** Linux's O_PATH, which Node does not name, opens a folder that may not be read. */
const CLOSED_FOLDER_FLAGS = FOLDER_FLAGS | 0o10000000;

/** Copying this much to or from the page cache takes about as long as a trip to the thread pool. */
const QUICK_BYTES = 256 * KIB;
/** Bounds both how long a batch holds the event loop and how many requests it has in the pool. */
const LSTATS_AT_ONCE = 64;

const node = {
  ...fsFunctions(false, "open", "close", "read", "write", "fstat", "lstat", "fchmod", "chmod", "ftruncate", "readFile"),
  ...fsFunctions(false, "mkdir", "rmdir", "unlink", "rename", "link", "lutimes", "stat"),
  // Nothing tells how large a folder is before it is read.
  ...fsFunctions(true, "fdatasync", "fsync", "readdir"),
};

const KINDS: Record<number, Stat["kind"]> = {
  [fs.constants.S_IFREG]: "file",
  [fs.constants.S_IFDIR]: "folder",
  [fs.constants.S_IFLNK]: "link",
};

function toStat({ dev, ino, nlink, mode, uid, gid, size, mtimeMs, ctimeMs, birthtimeMs }: fs.Stats): Stat {
  const kind = KINDS[mode & fs.constants.S_IFMT] ?? "other";
  return { kind, dev, ino, nlink, mode: mode & 0o7777, uid, gid, size, mtimeMs, ctimeMs, birthtimeMs };
}

const QUIET = { throwIfNoEntry: false } as const;
const BIGINT = { bigint: true } as const;

function unlessAbsent(error: unknown): undefined {
  if (!isAbsence(error)) throw error;
}

/** A path that ends in a dot leads through a link. On Windows, Node drops the dot before the system sees it. */
const losesDot = (path: string): boolean => IS_WINDOWS && path.endsWith(`${sep}.`);
const lstatOf = (path: string) => (losesDot(path) ? node.stat : node.lstat);

function lstatInPlace(path: string): Stat | undefined {
  try {
    const stats = losesDot(path) ? fs.statSync(path, QUIET) : fs.lstatSync(path, QUIET);
    return stats && toStat(stats);
  } catch (error) {
    return unlessAbsent(error);
  }
}

const lstatInPool = (path: string) => lstatOf(path)([path], toStat).inPool().catch(unlessAbsent);

/** Windows refuses a file that is being deleted, or that a virus scanner has to itself. */
const whenFree = <T>(request: Native<T>): Op<T> => outlasting(["EPERM", "EBUSY"], () => ask(request));
const patiently = <T>(request: Native<T>): Native<T> | Op<T> => (IS_WINDOWS ? whenFree(request) : request);

function lstatFew(paths: readonly string[]): Native<(Stat | undefined)[]> {
  return { slow: false, inPlace: () => paths.map(lstatInPlace), inPool: () => Promise.all(paths.map(lstatInPool)) };
}

function* lstatMany(paths: readonly string[]): Op<(Stat | undefined)[]> {
  const stats: (Stat | undefined)[] = [];
  for (let start = 0; start < paths.length; start += LSTATS_AT_ONCE) {
    stats.push(...(yield* sys.lstatAll(paths.slice(start, start + LSTATS_AT_ONCE))));
  }
  return stats;
}

/** Windows ignores O_NOFOLLOW. */
function* openUnlessLink(path: string, open: Native<File>): Op<File> {
  if ((yield* sys.lstat(path))?.kind === "link") throw new SysError("ELOOP", "open", path);
  return yield* whenFree(open);
}

function* withDescriptor<T>(path: string, flags: number, use: (fd: number) => Op<T>): Op<T> {
  const fd = yield* ask(node.open<number>([path, flags]));
  try {
    return yield* use(fd);
  } finally {
    yield* ask(node.close([fd]));
  }
}

function* openAndGrant(open: Native<File>, access: Access): Op<File> {
  const file = yield* onceGranted(open);
  try {
    yield* grant(file, access);
    return file;
  } catch (error) {
    yield* ask(node.close([file.fd]));
    throw error;
  }
}

function* mkdirAndGrant(path: string, mkdir: Native<void>, access: Access): Op<void> {
  yield* onceGranted(mkdir);
  try {
    yield* withDescriptor(path, FOLDER_FLAGS, (fd) => grant({ fd, path }, access));
  } catch (error) {
    // A sweep removes empty folders.
    unlessAbsent(error);
  }
}

function describeFolder(path: string, stats: fs.BigIntStats, fd?: number, mount = ""): Folder {
  if (!stats.isDirectory()) throw new SysError("ENOTDIR", "openFolder", path);
  const { dev, ino, birthtimeNs, ctimeNs } = stats;
  // Where the system keeps no birth time, Node gives the change time in its place.
  const born = birthtimeNs === ctimeNs ? undefined : `${birthtimeNs}`;
  return { path, fd, dev: `${dev}`, ino: `${ino}`, born, mount: `${dev}${mount}` };
}

type Table<N extends keyof Calls> = {
  [Name in N]: (...args: Parameters<Calls[Name]>) => Native<ReturnType<Calls[Name]>> | Op<ReturnType<Calls[Name]>>;
};

/** The calls about waiting, in which the drivers differ. */
export type Scheduling = "self" | "sleep" | "yieldToLoop" | "all" | "background" | "every" | "atExit" | "lockKey";

const IO_CALLS: Table<Exclude<keyof Calls, Scheduling | keyof typeof INSTANT_CALLS>> = {
  native: (request) => request,
  open(path, mode, permissions = 0o666) {
    const open = node.open([path, OPEN_FLAGS[mode], permissions], (fd: number) => ({ fd, path }));
    const access = mode === "read" ? undefined : accessTo(path);
    if (access) return openAndGrant(open, access);
    return IS_WINDOWS && mode !== "create" ? openUnlessLink(path, open) : open;
  },
  close: (file) => node.close([file.fd]),
  read(file, position, length) {
    const buffer = Buffer.allocUnsafe(length);
    const filled = (count: number) => (count === length ? buffer : buffer.subarray(0, count));
    return node.read([file.fd, buffer, 0, length, position], filled, length > QUICK_BYTES);
  },
  write: (file, data, position) =>
    node.write<number>([file.fd, data, 0, data.length, position], undefined, data.length > QUICK_BYTES),
  fsync: (file) => node.fdatasync([file.fd]),
  fstat: (file) => node.fstat([file.fd], toStat),
  fchmod: (file, permissions) => node.fchmod([file.fd, widen(permissions, accessTo(file.path))]),
  truncate: (file, size) => node.ftruncate([file.fd, size]),

  lstat: (path) => patiently({ slow: false, inPlace: () => lstatInPlace(path), inPool: () => lstatInPool(path) }),
  lstatAll: (paths) => (paths.length > LSTATS_AT_ONCE ? lstatMany(paths) : patiently(lstatFew(paths))),
  testFiles,
  realpath: (path) => ({
    slow: false,
    inPlace: () => fs.realpathSync.native(path),
    inPool: () => fromCallback<string>((done) => fs.realpath.native(path, done)),
  }),
  readdir: (path) => node.readdir([path]),
  readNames,
  subfolders: (path) =>
    node.readdir([path, { withFileTypes: true }], (entries: fs.Dirent[]) =>
      entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name),
    ),
  mkdir(path, permissions = 0o777, staysOurs = false) {
    const mkdir = node.mkdir<void>([path, permissions]);
    const access = accessTo(path);
    return access ? mkdirAndGrant(path, mkdir, staysOurs ? { ...access, uid: -1 } : access) : mkdir;
  },
  rmdir: (path) => node.rmdir([path]),
  unlink: (path) => node.unlink([path]),
  rename: (from, to) => node.rename([from, to]),
  link: (from, to) => node.link([from, to]),
  touch: (path, timeMs) => node.lutimes([path, timeMs / 1000, timeMs / 1000]),
  *syncFolder(path) {
    if (!IS_WINDOWS) yield* withDescriptor(path, O_RDONLY | O_DIRECTORY, (fd) => ask(node.fsync([fd])));
  },

  *openFolder(path) {
    if (!hasProc()) return describeFolder(path, yield* ask(lstatOf(path)<fs.BigIntStats>([path, BIGINT])));
    const fd = yield* ask(node.open<number>([path, FOLDER_FLAGS]));
    try {
      const stats = yield* ask(node.fstat<fs.BigIntStats>([fd, BIGINT]));
      const info = yield* ask(node.readFile<string>([`/proc/self/fdinfo/${fd}`, "utf8"]));
      return describeFolder(`/proc/self/fd/${fd}`, stats, fd, `:${/^mnt_id:\s*(\d+)/m.exec(info)?.[1]}`);
    } catch (error) {
      yield* ask(node.close([fd]));
      throw error;
    }
  },
  *closeFolder({ fd }) {
    if (fd !== undefined) yield* ask(node.close([fd]));
  },
  unlockFolder(path) {
    function* unlock(target: string, stat: Native<Stat>): Op<void> {
      const { kind, mode } = yield* ask(stat);
      if (kind !== "folder") throw new SysError("ENOTDIR", "unlockFolder", path);
      yield* ask(node.chmod([target, mode | 0o700]));
    }
    if (!hasProc()) return unlock(path, node.lstat([path], toStat));
    return withDescriptor(path, CLOSED_FOLDER_FLAGS, (fd) => unlock(`/proc/self/fd/${fd}`, node.fstat([fd], toStat)));
  },
  *renameOddNames(path, prefix) {
    const { isUtf8 } = process.getBuiltinModule("node:buffer");
    const odd = (yield* ask(node.readdir<Buffer[]>([path, "buffer"]))).filter((name) => !isUtf8(name));
    for (const [slot, name] of odd.entries()) {
      yield* ask(node.rename([Buffer.concat([Buffer.from(`${path}/`), name]), `${path}/${prefix}${slot}`]));
    }
  },

  identify: identifyProcess,
  processes: listProcesses,
  git: runGit,
  waitForChild,
};

const RANDOM_BYTES = 12;
const randomPool = Buffer.alloc(RANDOM_BYTES * 256);
let randomUsed = randomPool.length;

export const INSTANT_CALLS = {
  now: () => Date.now(),
  realNow,
  monotonic,
  random() {
    if (randomUsed === randomPool.length) {
      process.getBuiltinModule("node:crypto").randomFillSync(randomPool);
      randomUsed = 0;
    }
    randomUsed += RANDOM_BYTES;
    return randomPool.toString("hex", randomUsed - RANDOM_BYTES, randomUsed);
  },
  agentDir,
  inheritAccess,
  closeLater,
  probe: probeProcess,
  processStamp,
  signal,
  startGit,
  killChild,
} satisfies Partial<Calls>;

/** Answers a call. Each driver passes the calls that it answers itself, and its way of making a request. */
export function answerWith(
  own: object,
  make: (request: Native<unknown> | Op<unknown>) => unknown,
  call: Call,
): unknown {
  const direct = (own as Handlers)[call.name];
  try {
    return direct ? direct(...call.args) : make((IO_CALLS as Handlers)[call.name]?.(...call.args) as Native<unknown>);
  } catch (error) {
    throw toSysError(error, call);
  }
}

type Handlers = Record<string, ((...args: unknown[]) => unknown) | undefined>;

const RUN_OTHER_CODE = ["all", "background", "native"];

/** Turns what Node threw into what a protocol expects. */
export function toSysError(error: unknown, { name, args: [target] }: Call): unknown {
  const code = errnoOf(error);
  if (code === undefined || error instanceof SysError || RUN_OTHER_CODE.includes(name)) return error;
  const named = typeof target === "string" ? target : (target as File | undefined)?.path;
  return new SysError(code, name, named ?? (error as NodeJS.ErrnoException).path, error);
}
