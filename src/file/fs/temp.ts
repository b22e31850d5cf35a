import { basename } from "node:path";
import { checksumHex, digest } from "../../core/data/hash.js";
import { MAX_NAME_BYTES } from "../../core/index.js";
import { type Identity, type Op, sys } from "../sys/index.js";

const tags = new WeakMap<Identity, string>();

/** The same for all processes whose pids mean the same. It starts every token, so a temp name tells if its pid does. */
export function machineTag(identity: Identity): string {
  let tag = tags.get(identity);
  if (tag === undefined) {
    tag = checksumHex(`${identity.host} ${identity.boot} ${identity.pidNamespace}`);
    tags.set(identity, tag);
  }
  return tag;
}

/** 32 hex digits, like taskflow's tokens. */
export function* newToken(): Op<string> {
  return machineTag((yield* sys.self()).identity) + (yield* sys.random());
}

/** Adds a suffix to a path. Where the name would grow too long, a hash stands in for it. */
export function withSuffix(path: string, suffix: string): string {
  const name = basename(path);
  if (Buffer.byteLength(name) + suffix.length <= MAX_NAME_BYTES) return path + suffix;
  return path.slice(0, -name.length) + digest(name).slice(0, 32) + suffix;
}

/** Taskflow's pattern for temp files, so that one sweep clears its leftovers and ours. */
export function tempPath(path: string, pid: number, token: string): string {
  return withSuffix(path, `.${pid}.${token}.tmp`);
}

export function* newTempPath(path: string): Op<string> {
  return tempPath(path, (yield* sys.self()).identity.pid, yield* newToken());
}
