// What a lock file says, and what can be seen of it from outside.

import { digest } from "../../core/data/hash.js";
import { isFiniteNumber, parseRecord } from "../../core/data/json.js";
import { isPid, MAX_LOCK_BYTES } from "../../core/index.js";
import { type Content, newToken, readFile, tempPath, withSuffix } from "../fs/index.js";
import { type Identity, type Op, type Stat, sys } from "../sys/index.js";

export interface Owner {
  readonly pid: number;
  readonly ts: number;
  /** Empty in the locks of early taskflow. */
  readonly token: string;
  /** Missing in taskflow's locks. */
  readonly identity?: Identity;
}

export interface LockRecord {
  /** Undefined if the file is empty, malformed or no regular file. */
  readonly owner: Owner | undefined;
  readonly stat: Stat;
  /** All that the file says. A claim has fields beyond a lock's. */
  readonly record?: Record<string, unknown>;
}

export function* newOwner(): Op<Owner> {
  const { identity } = yield* sys.self();
  return { pid: identity.pid, ts: yield* sys.realNow(), token: yield* newToken(), identity };
}

const identityTexts = new WeakMap<Identity, string>();

/** Taskflow's three fields, then the identity's others. */
export function encodeOwner({ pid, ts, token, identity }: Owner): Buffer {
  let rest = identity ? identityTexts.get(identity) : "}";
  if (rest === undefined && identity) {
    rest = `,${JSON.stringify({ ...identity, pid: undefined }).slice(1)}`;
    identityTexts.set(identity, rest);
  }
  return Buffer.from(`{"pid":${pid},"ts":${ts},"token":"${token}"${rest}`);
}

/** Whether a lock file holds the token of this owner, who is one of ours. */
export function hasToken({ bytes }: Content, { token }: Owner): boolean {
  return bytes.toString("latin1").includes(`"token":"${token}"`);
}

const text = (value: unknown): string | undefined => (typeof value === "string" ? value : undefined);
const time = (value: unknown): number | undefined => (isFiniteNumber(value) ? value : undefined);

function parseOwner(record: LockRecord["record"]): Owner | undefined {
  if (!record) return undefined;
  const { pid, ts, host, thread } = record;
  if (!isPid(pid) || !isFiniteNumber(ts)) return undefined;
  const token = text(record.token) ?? "";
  if (typeof host !== "string" || !Number.isSafeInteger(thread)) return { pid, ts, token };
  const boot = text(record.boot);
  const pidNamespace = text(record.pidNamespace);
  const start = text(record.start);
  const bootedAt = time(record.bootedAt);
  const startedAt = time(record.startedAt);
  const identity = { pid, host, boot, bootedAt, pidNamespace, start, startedAt, thread: thread as number };
  return { pid, ts, token, identity };
}

/** Undefined if there is no lock. Throws if there is one that cannot be read. */
export function* readLock(path: string): Op<LockRecord | undefined> {
  const content = yield* readFile(path, MAX_LOCK_BYTES);
  if (typeof content !== "string") {
    const record = parseRecord(content.bytes);
    return { owner: parseOwner(record), stat: content.stat, record };
  }
  const stat = content === "missing" ? undefined : yield* sys.lstat(path);
  return stat && { owner: undefined, stat };
}

/** Identifies one acquisition of a lock, as taskflow computes it. */
export function generationOf({ owner, stat }: LockRecord): string {
  return digest(stat.dev, stat.ino, owner?.pid ?? "", owner?.ts ?? "", owner?.token ?? "").slice(0, 16);
}

/**
 * The steal lock of a steal lock replaces the hash in its name, so that names do not grow with depth. The old hash goes
 * into the new one: on a disk without inodes two empty files have the same generation, and must not get the same name.
 */
export function stealLockPath(path: string, seen: LockRecord): string {
  const generation = generationOf(seen);
  if (!/\.steal\.[0-9a-f]{16}$/.test(path)) return withSuffix(path, `.steal.${generation}`);
  return path.slice(0, -16) + digest(path.slice(-16), generation).slice(0, 16);
}

/** The owner's stage. Undefined if its token is not hexadecimal, and so could lead out of the folder. */
export function stagePath(lockPath: string, owner: Owner): string | undefined {
  return /^[0-9a-f]{1,64}$/.test(owner.token) ? tempPath(lockPath, owner.pid, owner.token) : undefined;
}
