// A define file is a draft of a flow: plain JSON, or any text with the JSON in a code fence.

import { basename, dirname, join, resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { decode, parseJson } from "../../core/data/json.js";
import { NOT_UTF8 } from "../../core/data/jsonc.js";
import { escapeControls, MAX_FLOW_BYTES, MAX_JSONC_DEPTH, messageOf } from "../../core/index.js";
import { isSameVersion, readFile } from "../../file/fs/index.js";
import { folderIdentity, isInside, isSamePath } from "../../file/interop/index.js";
import { type Op, SysError, sys } from "../../file/sys/index.js";
import type { LoadedDefineFile, LoadResult } from "../types.js";
import { diagnosed, failureOf, missing, readBytes, unparseable } from "./read.js";

/** Each fence that fails to parse costs an exception, and a file within the size limit could hold a million. */
const MAX_FENCES = 10_000;

export function* readDefineFile(path: string): Op<LoadResult<unknown>> {
  const bytes = yield* diagnosed(path, readBytes(path));
  return bytes.ok ? parseDefineFile(path, bytes.value) : bytes;
}

/** For a host that will run scripts from the file's folder, and so must know which folder that was. */
export function* readWithSource(path: string, roots: readonly string[]): Op<LoadResult<LoadedDefineFile>> {
  try {
    return yield* readUnchanged(path, roots);
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    return ["ENOENT", "EACCES"].includes(error.code) ? missing(path, error.message) : unparseable(path, error.message);
  }
}

function* readUnchanged(path: string, roots: readonly string[]): Op<LoadResult<LoadedDefineFile>> {
  const written = resolve(path);
  const folder = yield* folderIdentity(dirname(written));
  if (!folder) return unparseable(path, "ENOTDIR: it is not in a folder");
  const filePath = join(folder.canonicalPath, basename(written));
  if (roots.length > 0 && !(isSamePath(written, filePath) && roots.some((root) => isInside(root, filePath)))) {
    return unparseable(path, "it is not a real path inside an allowed folder");
  }
  const content = yield* readFile(filePath, MAX_FLOW_BYTES);
  if (content === "not-a-file") return unparseable(path, "it is a link, or not a regular file");
  if (typeof content === "string") return failureOf(path, content);

  const isSameFile = isSameVersion(content.stat, yield* sys.lstat(filePath));
  if (!isSameFile || !isDeepStrictEqual(folder, yield* folderIdentity(dirname(written)))) {
    return unparseable(path, "the file or its folder changed while it was read");
  }
  const parsed = parseDefineFile(path, content.bytes);
  return parsed.ok ? { ok: true, value: { value: parsed.value, filePath, sourceDirIdentity: folder } } : parsed;
}

function parseDefineFile(path: string, bytes: Uint8Array): LoadResult<unknown> {
  let text: string;
  try {
    text = decode(bytes).trim();
  } catch {
    return unparseable(path, NOT_UTF8);
  }
  const found = parseDraft(path, text);
  const tooDeep = found.ok && nestsDeeper(found.value, MAX_JSONC_DEPTH);
  return tooDeep ? unparseable(path, `LIMIT_EXCEEDED: nested over ${MAX_JSONC_DEPTH} levels deep`) : found;
}

function parseDraft(path: string, text: string): LoadResult<unknown> {
  try {
    return { ok: true, value: JSON.parse(text) };
  } catch (error) {
    let tried = 0;
    for (const body of jsonFences(text)) {
      if (++tried > MAX_FENCES) return unparseable(path, `LIMIT_EXCEEDED: over ${MAX_FENCES} fences hold no JSON`);
      const parsed = parseJson(body.trim());
      if (parsed.ok) return parsed;
    }
    // V8 quotes the text. Its line breaks and tabs stay, and nothing else that a terminal would act on.
    return unparseable(path, messageOf(error).replace(/(?!\r?\n|\t)\p{Cc}/gu, escapeControls));
  }
}

function* jsonFences(text: string): Generator<string> {
  // The word may be followed by attributes, as in ```json title="draft".
  const opening = /(?:`+|~+)[ \t]*json\b(?:[ \t]+[a-z][^\n`~]*\n)?/iy;
  for (let at = nextFence(text, 0); at < text.length; ) {
    opening.lastIndex = at;
    const opens = opening.test(text);
    let start = opens ? opening.lastIndex : at;
    while (!opens && text[start] === text[at]) start++;
    at = nextFence(text, start);
    if (opens) yield text.slice(start, at);
  }
}

/** Skips fences inside a JSON string, as in a prompt that asks for one. No such string spans two lines. */
function nextFence(text: string, from: number): number {
  let quoted = false;
  for (let at = from; at < text.length; at++) {
    const char = text[at];
    if (char === "\n") quoted = false;
    else if (char === '"') quoted = !quoted;
    else if (quoted && char === "\\" && text[at + 1] !== "\n") at++;
    else if (!quoted && (char === "`" || char === "~") && text.startsWith(char.repeat(3), at)) return at;
  }
  return text.length;
}

function nestsDeeper(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((item) => nestsDeeper(item, levels - 1));
}
