// Reading the files that people own. Unlike a run file, such a file may be a link: people share flows that way.

import { isRecord } from "../../core/data/json.js";
import { parseJsonc } from "../../core/data/jsonc.js";
import { MAX_FLOW_BYTES, MIB } from "../../core/index.js";
import { type Content, type NoContent, readFile } from "../../file/fs/index.js";
import { ABSENT, failedWith, type Op, SysError, sys, tolerate } from "../../file/sys/index.js";
import type { LoadResult } from "../types.js";

export type LoadFailure = Extract<LoadResult<unknown>, { ok: false }>;

export const missing = (path: string, detail: string): LoadFailure => ({ ok: false, reason: "missing", path, detail });

export function unparseable(path: string, detail: string): LoadFailure {
  return { ok: false, reason: "unparseable", path, detail };
}

export const TOO_LARGE = `larger than the limit of ${MAX_FLOW_BYTES / MIB} MiB`;

export function failureOf(path: string, content: NoContent): LoadFailure {
  if (content === "missing") return missing(path, "ENOENT: no such file");
  if (content === "not-a-file") return unparseable(path, "it is not a regular file, nor a link to one");
  return unparseable(path, `LIMIT_EXCEEDED: the file is ${TOO_LARGE}`);
}

/** Throws if the file is there but cannot be read. */
export function* readBytes(path: string): Op<LoadResult<Buffer>> {
  const content = yield* readThroughLink(path);
  return typeof content === "string" ? failureOf(path, content) : { ok: true, value: content.bytes };
}

function* readThroughLink(path: string): Op<Content | NoContent> {
  const content = (yield* tolerate("ENAMETOOLONG", readFile(path, MAX_FLOW_BYTES))) ?? "missing";
  if (content !== "not-a-file") return content;
  try {
    return yield* readFile(yield* sys.realpath(path), MAX_FLOW_BYTES);
  } catch (error) {
    if (failedWith(error, ABSENT)) return "missing";
    if (failedWith(error, "ELOOP")) return "not-a-file";
    throw error;
  }
}

export function parseObject(path: string, bytes: Uint8Array): LoadResult<Record<string, unknown>> {
  const parsed = parseJsonc(bytes);
  if (!parsed.ok) return unparseable(path, parsed.tooDeep ? `LIMIT_EXCEEDED: ${parsed.detail}` : parsed.detail);
  return isRecord(parsed.value) ? { ok: true, value: parsed.value } : unparseable(path, "it does not hold an object");
}

export function* readObject(path: string): Op<LoadResult<Record<string, unknown>>> {
  const bytes = yield* readBytes(path);
  return bytes.ok ? parseObject(path, bytes.value) : bytes;
}

/** For callers that expect a result and never a throw. */
export function* diagnosed<T>(path: string, op: Op<LoadResult<T>>): Op<LoadResult<T>> {
  try {
    return yield* op;
  } catch (error) {
    if (error instanceof SysError) return unparseable(path, error.message);
    throw error;
  }
}
