// What a thread's run says about it, for listings, searches and retention. The log alone is the truth.

import { isInternal } from "./channels.js";
import type { Ref } from "./records.js";
import type { Description } from "./run.js";
import { standingOf } from "./status.js";
import type { Values } from "./values.js";
import { type Step, type Window, writesOf } from "./window.js";

/** For all the values together. The run is rewritten whenever the thread comes to rest. */
const EXCERPT_CHARS = 32 * 1024;
const NOTE_CHARS = 2048;
const MAX_PARSED_BYTES = 16 * 1024 * 1024;
const MAX_DELTA_STEPS = 128;
const MAX_DEPTH = 8;
/** What an item costs beside its text. */
const ITEM_CHARS = 16;

/** Keeps the start of a text and the end of a list, and of a LangChain message its content. */
function excerpt(value: unknown, room: { chars: number }, depth = 0): unknown {
  room.chars -= ITEM_CHARS;
  if (typeof value === "string") {
    const text = value.length > room.chars ? `${value.slice(0, Math.max(0, room.chars))}…` : value;
    room.chars -= text.length;
    return text;
  }
  if (typeof value !== "object" || value === null) return value;
  if (depth === MAX_DEPTH) return "…";
  const { lc, kwargs } = value as { lc?: number; kwargs?: { content?: unknown } };
  if (lc === 1 && kwargs?.content !== undefined) return excerpt(kwargs.content, room, depth + 1);
  if (Array.isArray(value)) {
    const items = [];
    for (let slot = value.length - 1; slot >= 0 && room.chars > 0; slot--)
      items.push(excerpt(value[slot], room, depth + 1));
    return items.reverse();
  }
  const fields = [];
  for (const [key, field] of Object.entries(value)) {
    room.chars -= key.length;
    if (room.chars <= 0) break;
    fields.push([key, excerpt(field, room, depth + 1)]);
  }
  return Object.fromEntries(fields);
}

/** A large value that stays the same is parsed once, for as long as its bytes are cached. */
const excerpts = new WeakMap<Buffer, unknown>();

/** From the stored bytes, so that the run shows nothing that a serializer has encrypted. */
async function excerptAt(values: Values, ref: Ref, room: { chars: number }): Promise<unknown> {
  const { type, size } = (await values.locate(ref)).value;
  const bytes = type === "json" && size <= MAX_PARSED_BYTES ? (await values.load(ref)).bytes : undefined;
  try {
    if (bytes && !excerpts.has(bytes))
      excerpts.set(bytes, excerpt(JSON.parse(bytes.toString()), { chars: EXCERPT_CHARS }));
  } catch (error) {
    if ((error as Error).name !== "SyntaxError") throw error;
  }
  return excerpt(bytes && excerpts.has(bytes) ? excerpts.get(bytes) : `(${size} bytes)`, room);
}

/** Each channel's value or, for a delta channel, its last writes that are at hand, newest first. */
function sourcesOf(window: Window, latest: Step | undefined): Map<string, { refs: Ref[]; isDelta: boolean }> {
  const sources = new Map<string, { refs: Ref[]; isDelta: boolean }>();
  const { seq = 0, values = [] } = latest?.checkpoint ?? {};
  for (const [slot, { name }] of values.entries()) sources.set(name, { refs: [[seq, slot]], isDelta: false });
  let step = latest;
  for (let left = MAX_DELTA_STEPS; step && left > 0; left--) {
    step = window.step("", step.checkpoint?.parent);
    for (const { channel, ref } of writesOf(step).reverse()) {
      const source = sources.get(channel) ?? { refs: [], isDelta: true };
      if (source.isDelta) source.refs.push(ref);
      sources.set(channel, source);
    }
  }
  for (const channel of sources.keys()) if (isInternal(channel)) sources.delete(channel);
  return sources;
}

export async function describe(window: Window, stored: Values, latest: Step | undefined): Promise<Description> {
  const values: [string, unknown][] = [];
  const sources = sourcesOf(window, latest);
  let left = EXCERPT_CHARS;
  for (const [channel, { refs, isDelta }] of sources) {
    const room = { chars: Math.floor(left / (sources.size - values.length)) };
    left -= room.chars;
    const items = [];
    for (const ref of refs) if (room.chars > 0) items.unshift(await excerptAt(stored, ref, room));
    values.push([channel, isDelta ? items.flat() : items[0]]);
    left += Math.max(0, room.chars);
  }
  const notes = async (refs: readonly Ref[]): Promise<unknown[]> => {
    const room = { chars: NOTE_CHARS };
    const items = [] as unknown[];
    for (const ref of refs) if (room.chars > 0) items.push(await excerptAt(stored, ref, room));
    return items.flat();
  };
  const standing = standingOf(latest);
  const interrupts = await notes(standing.interrupts);
  const [failure] = await notes(standing.errors);
  const message = (failure as { message?: unknown } | undefined)?.message;
  return {
    checkpointId: latest?.id,
    step: latest?.checkpoint?.step,
    next: latest?.checkpoint?.next ?? [],
    interrupts: interrupts.length > 0 ? interrupts : undefined,
    error: typeof message === "string" ? message : JSON.stringify(failure),
    values: Object.fromEntries(values),
  };
}
