import { type RunId, runNotFound, type WaitOptions } from "../core/index.js";
import type { EventReader } from "../core/trace/reader.js";
import { type Condition, checkCondition, headerOf, lastCursorOf, planDrop } from "../core/trace/trace.js";
import { type Blob, Blobs } from "./blobs.js";
import { type Store, withRunLocked } from "./store/store.js";

export async function appendEvents(store: Store, id: RunId, take: () => Buffer, options: WaitOptions) {
  await withTrace(store, id, options, (blobs, trace) => append(blobs, trace, take()));
}

export function appendEventsAfter(store: Store, id: RunId, condition: Condition, lines: Buffer, options: WaitOptions) {
  return withTrace(store, id, options, async (blobs, trace) => {
    const end = await blobs.readWith(trace, checkCondition(trace?.size ?? 0, condition));
    await append(blobs, trace, lines);
    return lastCursorOf(end, lines);
  });
}

/** What stays moves to a new blob, so that the bytes of one blob never change. */
export function dropEvents(store: Store, id: RunId, through: string, options: WaitOptions) {
  return withTrace(store, id, options, async (blobs, trace) => {
    const remainder = await blobs.readWith(trace, planDrop(trace?.size ?? 0, through));
    if (trace && remainder) await blobs.replaceStart(trace, remainder.offset, remainder.header);
  });
}

export function restartEvents(store: Store, id: RunId, condition: Condition, position: number, options: WaitOptions) {
  return withTrace(store, id, options, async (blobs, trace) => {
    await blobs.readWith(trace, checkCondition(trace?.size ?? 0, condition));
    await (trace
      ? blobs.replaceStart(trace, trace.size, headerOf(position))
      : append(blobs, trace, headerOf(position)));
  });
}

async function withTrace<T>(
  store: Store,
  id: RunId,
  options: WaitOptions,
  body: (blobs: Blobs, trace: Blob | undefined) => Promise<T>,
): Promise<T> {
  const result = await withRunLocked(store, id, options, async (sql) => {
    const blobs = new Blobs(sql, store.db.schema, id);
    return body(blobs, (await blobs.list(["events"]))[0]);
  });
  store.notifications.announce("events", id);
  return result;
}

async function append(blobs: Blobs, trace: Blob | undefined, lines: Buffer): Promise<void> {
  if (lines.length === 0) return;
  await blobs.edit(trace ?? (await blobs.create("events", "")), { keep: trace?.size ?? 0, add: lines });
}

export async function readEvents({ db }: Store, id: RunId, reader: EventReader, wait: WaitOptions) {
  const onTorn = (message: string) => db.settings.warn({ code: "TORN_EVENT", message, runId: id });
  // A read comes up short if the blob was replaced or deleted meanwhile, and then the page begins again.
  for (let earlier: Blob | undefined; ; ) {
    const [trace] = await db.read(wait, (sql) => new Blobs(sql, db.schema, id).list(["events"]));
    if (earlier && (trace ?? earlier).blob === earlier.blob) throw runNotFound(id);
    const reads = reader.page(trace?.size ?? 0, onTorn);
    let step = reads.next();
    while (trace && !step.done) {
      const [position, length] = step.value;
      const bytes = await db.read(wait, (sql) => new Blobs(sql, db.schema, id).read(trace, position, length));
      if (bytes.length !== length) break;
      step = reads.next(bytes);
    }
    if (step.done) return step.value;
    earlier = trace;
  }
}
