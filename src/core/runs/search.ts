// Finding plain text in a run's values. Most runs are ruled out by their JSON alone, without being parsed.

import { isRecord } from "../data/json.js";
import { jsonOf, typeNameOf } from "../data/typed-values.js";
import { invalid, overLimit } from "../errors.js";
import type { RunSummary } from "./summary.js";

export interface SearchHit {
  run: RunSummary;
  /** Leads to the first value that has the text, as in `phases.build.steps[2].error`. */
  path: string;
  /** The text as the value spells it, with a little of what is around it. */
  excerpt: string;
}

const MAX_TEXT_LENGTH = 4096;
const CONTEXT_LENGTH = 40;

const literal = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const inJson = (text: string): string => JSON.stringify(text).slice(1, -1);
const isAscii = (text: string): boolean => /^\p{ASCII}*$/u.test(text);

/** A pattern that ignores case takes neither "SS" for "ß", nor a letter and an accent for an accented letter. */
function spellingsOf(text: string): string[] {
  const cased = [text, text.toLowerCase(), text.toUpperCase()];
  const spellings: string[] = [];
  for (const each of cased.flatMap((one) => [one, one.normalize("NFC"), one.normalize("NFD")])) {
    if (!spellings.some((known) => new RegExp(`^${literal(known)}$`, "i").test(each))) spellings.push(each);
  }
  return spellings;
}

function excerptOf(value: string, start: number, end: number): string {
  const before = value.slice(Math.max(0, start - CONTEXT_LENGTH), start).replace(/^\p{Cs}/u, "");
  const after = value.slice(end, end + CONTEXT_LENGTH).replace(/\p{Cs}$/u, "");
  const opening = start > before.length ? "…" : "";
  const closing = end + after.length < value.length ? "…" : "";
  // A copy, since a slice would keep the whole value in memory.
  return Buffer.from(opening + before + value.slice(start, end) + after + closing, "utf16le").toString("utf16le");
}

/** An object or an array that is being walked. */
interface Level {
  readonly entries: Iterator<[string | number, unknown]>;
  key?: string | number;
}

function stepTo({ key }: Level, depth: number): string {
  if (typeof key === "string" && /^[\p{L}\p{N}_$-]+$/u.test(key)) return depth === 0 ? key : `.${key}`;
  return `[${JSON.stringify(key)}]`;
}

/** A typed value is searched as it is stored, but a number stays one, and bytes have no text. */
function searchable(value: unknown): unknown {
  const type = isRecord(value) ? typeNameOf(value) : undefined;
  if (type === "Buffer" || type === "Uint8Array") return undefined;
  return type ? jsonOf(type, value) : value;
}

export class Search {
  private readonly text: string;
  private readonly spellings: readonly string[];
  private readonly inValue: RegExp;
  private readonly inJson: RegExp;
  /** The escapes behind which another program's JSON could hide the text. */
  private readonly hiding: RegExp;
  private readonly encoding: BufferEncoding;

  constructor(text: unknown) {
    if (typeof text !== "string" || text === "")
      throw invalid("the text to search for", "a string that is not empty", text);
    if (text.length > MAX_TEXT_LENGTH) {
      throw overLimit(`the text to search for has ${text.length} characters; the limit is ${MAX_TEXT_LENGTH}`);
    }
    this.text = text;
    this.spellings = spellingsOf(text);
    this.inValue = new RegExp(this.spellings.map(literal).join("|"), "i");
    this.inJson = new RegExp(
      this.spellings.map((each) => literal(inJson(each)).replaceAll("/", "\\\\?/")).join("|"),
      "i",
    );
    // The colour codes of a log are no reason to parse its run.
    this.hiding = /\p{Cc}/u.test(text) ? /\\u/ : /\\u(?!00[01])/;
    this.encoding = this.spellings.every(isAscii) ? "latin1" : "utf8";
  }

  /** False only if no value in this JSON has the text. */
  readonly mayBeIn = (bytes: Buffer): boolean => {
    const json = bytes.toString(this.encoding);
    return this.inJson.test(json) || (json.includes("\\u") && this.hiding.test(json));
  };

  /** Where a value has the text, what `JSON.stringify` makes of it has one of these, once its ASCII is in lower case. */
  anchors(): string[] {
    return this.spellings.map((spelling) => {
      const stretches = inJson(spelling).split(/(?!\p{ASCII})\p{Cased}/u);
      return stretches.reduce((a, b) => (b.length > a.length ? b : a)).toLowerCase();
    });
  }

  /** A number counts only as a whole, or three digits would be found in the times of most runs. */
  find(run: object): Omit<SearchHit, "run"> | undefined {
    // A file can be nested more deeply than the stack.
    const levels: Level[] = [{ entries: Object.entries(run).values() }];
    for (let level = levels[0]; level; level = levels.at(-1)) {
      const next = level.entries.next();
      if (next.done) {
        levels.pop();
        continue;
      }
      const [key, given] = next.value;
      const value = searchable(given);
      level.key = key;
      const excerpt = this.excerptIn(value);
      if (excerpt !== undefined) return { path: levels.map(stepTo).join(""), excerpt };
      if (Array.isArray(value)) levels.push({ entries: value.entries() });
      else if (isRecord(value)) levels.push({ entries: Object.entries(value).values() });
    }
    return undefined;
  }

  private excerptIn(value: unknown): string | undefined {
    if (typeof value === "number" || typeof value === "bigint")
      return String(value) === this.text ? this.text : undefined;
    const found = typeof value === "string" ? this.inValue.exec(value) : null;
    return found ? excerptOf(found.input, found.index, found.index + found[0].length) : undefined;
  }
}
