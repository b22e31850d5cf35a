import type { EventReader } from "../core/events.js";
import { type RunId, runNotFound, type WaitOptions } from "../core/index.js";
import { Blobs } from "./blobs.js";
import { type Store, withRunLocked } from "./store.js";

export async function appendEvents(store: Store, id: RunId, lines: Buffer, options: WaitOptions) {
  await withRunLocked(store, id, options, async (sql) => {
    const blobs = new Blobs(sql, store.db.schema, id);
    const [trace] = await blobs.list(["events"]);
    if (lines.length === 0) return;
    await blobs.edit(trace ?? (await blobs.create("events", "")), { keep: trace?.size ?? 0, add: lines });
  });
  store.notifications.announce("events", id);
}

export async function readEvents({ db }: Store, id: RunId, reader: EventReader, wait: WaitOptions) {
  const [trace] = await db.read(wait, (sql) => new Blobs(sql, db.schema, id).list(["events"]));
  // The reader moves on as it goes, so each range is tried again by itself. Events never change, so they fit.
  const reads = reader.page(trace?.size ?? 0, (message) =>
    db.settings.warn({ code: "TORN_EVENT", message, runId: id }),
  );
  let step = reads.next();
  while (!step.done) {
    const [position, length] = step.value;
    const bytes = trace && (await db.read(wait, (sql) => new Blobs(sql, db.schema, id).read(trace, position, length)));
    if (bytes?.length !== length) throw runNotFound(id);
    step = reads.next(bytes);
  }
  return step.value;
}
