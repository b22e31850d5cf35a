// Text that is safe to show, and as wide as it should be.

import { jsonReplacer } from "../index.js";

/** Control characters, line separators, and the marks that reverse the text after them. */
const UNSAFE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;
const SHORT_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
/** Text in which each character takes one column. */
const PLAIN = /^[ -~█…│├└─]*$/;

const escaped = (char: string): string =>
  SHORT_ESCAPES[char] ?? `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** One line that a terminal shows and does not obey. */
export const safe = (text: string): string => text.replace(UNSAFE, escaped);

/** Like `safe`, but lines and tabs stay, and the colours of a log are dropped in place of being spelt out. */
export function safeLines(text: string): string {
  const plain = text.replace(/\p{Cc}\[[\d;]*m|\r(?=\n)/gu, (found) =>
    "\u001b\r".includes(found[0] ?? "") ? "" : found,
  );
  return plain.replace(UNSAFE, (char) => (char === "\n" || char === "\t" ? char : escaped(char)));
}

/** JSON allows some characters that a terminal obeys. Escaping them changes no value. */
export const json = (value: unknown): string => safe(JSON.stringify(value, jsonReplacer) ?? "null");

/** Any value of a run's, as one safe line. */
export const shown = (value: unknown): string => (typeof value === "string" ? safe(value) : json(value));

const BRIEF_LENGTH = 200;

/** Like `shown`, for a value that may be of any size and has one line to itself. */
export function brief(value: unknown): string {
  const text = typeof value === "string" ? value : (JSON.stringify(value, jsonReplacer) ?? "null");
  const start = safeLines(text.slice(0, BRIEF_LENGTH).replace(/\p{Cs}$/u, ""));
  return start.replace(/\s*[\n\t]\s*/g, " ").trim() + (text.length > BRIEF_LENGTH ? "…" : "");
}

/** Tells how many columns a text takes. */
export type Ruler = (text: string) => number;

/** A ruler that is right for these texts. Loading the one that is right for all takes longer than listing a store. */
export async function rulerFor(texts: readonly string[]): Promise<Ruler> {
  if (texts.every((text) => PLAIN.test(text))) return (text) => text.length;
  const { default: stringWidth } = await import("string-width");
  return (text) => (PLAIN.test(text) ? text.length : stringWidth(text));
}

let segmenter: Intl.Segmenter | undefined;

export function clip(text: string, width: number, widthOf: Ruler): string {
  if (width === Infinity) return text;
  if (PLAIN.test(text)) return text.length <= width ? text : `${text.slice(0, width - 1)}…`;
  segmenter ??= new Intl.Segmenter();
  let used = 0;
  let fitting = 0;
  for (const { segment, index } of segmenter.segment(text)) {
    used += widthOf(segment);
    if (used > width) return `${text.slice(0, fitting)}…`;
    if (used < width) fitting = index + segment.length;
  }
  return text;
}

function distance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, slot) => slot);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      const [diagonal, above, left] = [row[j], row[j + 1], next[j]] as [number, number, number];
      next.push(Math.min(diagonal + Number(a[i] !== b[j]), above + 1, left + 1));
    }
    row = next;
  }
  return row[b.length] as number;
}

/** A hint that names the choice which `typed` is most likely a slip for, if there is one. */
export function didYouMean(typed: string, choices: Iterable<string>): string[] {
  const word = typed.toLowerCase();
  let best = [] as string[];
  let least = Math.min(3, word.length / 2 + 0.5);
  for (const choice of choices) {
    const lower = choice.toLowerCase();
    const isStart = word.length > 1 && lower.startsWith(word);
    if (!isStart && Math.abs(lower.length - word.length) >= least) continue;
    const apart = isStart ? 1 : distance(word, lower);
    if (apart < least) [best, least] = [[`Did you mean ${json(choice)}?`], apart];
  }
  return best;
}
