// A define file is a draft of a flow: plain JSON, or any text with the JSON in a code fence.

import { decode, parseJson } from "../../core/data/json.js";
import { NOT_UTF8 } from "../../core/data/jsonc.js";
import { escapeControls, MAX_JSONC_DEPTH, messageOf } from "../../core/index.js";
import type { Op } from "../../file/sys/index.js";
import { diagnosed, type Loaded, readBytes, unparseable } from "./read.js";

/** Each fence that fails to parse costs an exception, and a file within the size limit could hold a million. */
const MAX_FENCES = 10_000;

export function* readDefineFile(path: string): Op<Loaded<unknown>> {
  const bytes = yield* diagnosed(path, readBytes(path));
  if (!bytes.ok) return bytes;
  let text: string;
  try {
    text = decode(bytes.value).trim();
  } catch {
    return unparseable(path, NOT_UTF8);
  }
  const found = parseDraft(path, text);
  const tooDeep = found.ok && nestsDeeper(found.value, MAX_JSONC_DEPTH);
  return tooDeep ? unparseable(path, `LIMIT_EXCEEDED: nested over ${MAX_JSONC_DEPTH} levels deep`) : found;
}

function parseDraft(path: string, text: string): Loaded<unknown> {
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
