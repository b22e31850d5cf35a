// What the two drivers share: flags, result shapes, and the calls that never wait.
import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import type { File, Folder, OpenMode, Stat } from "../sys/calls.js";
import { SysError } from "../sys/failure.js";
import type { Call } from "../sys/op.js";

const { O_RDONLY, O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_APPEND, O_NOFOLLOW, O_NONBLOCK, O_DIRECTORY } = fs.constants;
const GUARDED = O_NOFOLLOW | O_NONBLOCK;

export const OPEN_FLAGS: Record<OpenMode, number> = {
  read: O_RDONLY | GUARDED,
  create: O_WRONLY | O_CREAT | O_EXCL,
  append: O_RDWR | O_CREAT | O_APPEND | GUARDED,
  extend: O_RDWR | O_APPEND | GUARDED,
  update: O_RDWR | GUARDED,
};
export const FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
/** Linux's O_PATH, which Node does not name, opens a folder that may not be read. */
export const CLOSED_FOLDER_FLAGS = FOLDER_FLAGS | 0o10000000;

export const IS_WINDOWS = process.platform === "win32";

const KINDS: Record<number, Stat["kind"]> = {
  [fs.constants.S_IFREG]: "file",
  [fs.constants.S_IFDIR]: "folder",
  [fs.constants.S_IFLNK]: "link",
};

export function toStat({ dev, ino, nlink, mode, uid, size, mtimeMs, ctimeMs }: fs.Stats): Stat {
  const kind = KINDS[mode & fs.constants.S_IFMT] ?? "other";
  return { kind, dev, ino, nlink, mode: mode & 0o7777, uid, size, mtimeMs, ctimeMs };
}

/** Where the system keeps no birth time, Node gives the change time in its place. */
function identityOf({ dev, ino, birthtimeNs, ctimeNs }: fs.BigIntStats): Pick<Folder, "dev" | "ino" | "born"> {
  return { dev: `${dev}`, ino: `${ino}`, born: birthtimeNs === ctimeNs ? undefined : `${birthtimeNs}` };
}

/** A folder that is known by its name alone, where there is no `/proc` to pin it with. */
export function namedFolder(name: string, stats: fs.BigIntStats): Folder {
  if (!stats.isDirectory()) throw new SysError("ENOTDIR", "openFolder", name);
  return { path: name, fd: undefined, ...identityOf(stats), mount: `${stats.dev}` };
}

export function pinnedFolder(fd: number, stats: fs.BigIntStats, fdinfo: string): Folder {
  const mount = `${stats.dev}:${/^mnt_id:\s*(\d+)/m.exec(fdinfo)?.[1]}`;
  return { path: `/proc/self/fd/${fd}`, fd, ...identityOf(stats), mount };
}

export function unlockedMode(name: string, stats: fs.Stats): number {
  if (!stats.isDirectory()) throw new SysError("ENOTDIR", "unlockFolder", name);
  return (stats.mode & 0o7777) | 0o700;
}

export function oddRenames(folder: string, names: Buffer[], prefix: string): [from: Buffer, to: string][] {
  const start = folder + path.sep;
  return names
    .filter((name) => !isUtf8(name))
    .map((name, slot) => [Buffer.concat([Buffer.from(start), name]), `${start}${prefix}${slot}`]);
}

export function folderNames(entries: fs.Dirent[]): string[] {
  return entries.filter((entry) => entry.isDirectory()).map((entry) => entry.name);
}

export function errnoOf(error: unknown): string | undefined {
  const code = (error as NodeJS.ErrnoException | undefined)?.code;
  return typeof code === "string" ? code : undefined;
}

export function isAbsence(error: unknown): boolean {
  const code = errnoOf(error);
  return code === "ENOENT" || code === "ENOTDIR" || code === "ELOOP";
}

/** Turns what Node threw into what a protocol expects. */
export function toSysError(error: unknown, call: Call): unknown {
  const code = errnoOf(error);
  if (code === undefined || error instanceof SysError || call.name === "all") return error;
  const target = call.args[0];
  const named = typeof target === "string" ? target : (target as File | undefined)?.path;
  return new SysError(code, call.name, named ?? (error as NodeJS.ErrnoException).path, error);
}

let chosenAgentDir: string | undefined;

export function setAgentDir(dir: string | undefined): void {
  chosenAgentDir = dir;
}

export function agentDir(): string {
  const dir = chosenAgentDir || process.env.TASKFLOW_AGENT_DIR || process.env.PI_CODING_AGENT_DIR || "~/.pi/agent";
  return dir === "~" || dir.startsWith("~/") ? path.join(os.homedir(), dir.slice(1)) : dir;
}

const RANDOM_BYTES = 12;
const randomPool = Buffer.alloc(RANDOM_BYTES * 256);
let randomUsed = randomPool.length;

function random(): string {
  if (randomUsed === randomPool.length) {
    process.getBuiltinModule("node:crypto").randomFillSync(randomPool);
    randomUsed = 0;
  }
  randomUsed += RANDOM_BYTES;
  return randomPool.toString("hex", randomUsed - RANDOM_BYTES, randomUsed);
}

export const instantCalls = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  random,
  agentDir,
};
