import type { EventSource } from "../api/event-stream.js";
import { runNotFound } from "../model/errors.js";
import { EventReader, encodeEvents, type ReadEventsOptions } from "../model/events.js";
import { checkRunId } from "../model/ids.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { Blobs } from "./blobs.js";
import { type Store, withRunLocked } from "./store.js";
import { Rounds } from "./watch.js";

export async function appendEvents(store: Store, runId: unknown, events: unknown, options: WaitOptions = {}) {
  const id = checkRunId(runId);
  const lines = encodeEvents(events);
  checkOptions(options);
  await withRunLocked(store, id, options, async (sql) => {
    const blobs = new Blobs(sql, store.db.schema, id);
    const [trace] = await blobs.list(["events"]);
    if (lines.length === 0) return;
    await blobs.edit(trace ?? (await blobs.create("events", "")), { keep: trace?.size ?? 0, add: lines });
  });
  store.notices.announce("events", id);
}

export function eventSource(store: Store, runId: unknown, options: ReadEventsOptions): EventSource {
  const id = checkRunId(runId);
  const { db } = store;
  const reader = new EventReader(options, (message) => db.settings.warn({ code: "TORN_EVENT", message, runId: id }));
  let rounds: Rounds | undefined;
  return {
    reader,
    async page(span) {
      if (reader.follow) rounds ??= new Rounds(store, span, "events", id);
      rounds?.start();
      const wait = { signal: span.signal, timeoutMs: reader.follow ? Infinity : options.timeoutMs };
      const [trace] = await db.read(wait, (sql) => new Blobs(sql, db.schema, id).list(["events"]));
      // The reader moves on as it goes, so each range is tried again by itself. Events never change, so they fit.
      const reads = reader.page(trace?.size ?? 0);
      let step = reads.next();
      while (!step.done) {
        const [position, length] = step.value;
        const bytes =
          trace && (await db.read(wait, (sql) => new Blobs(sql, db.schema, id).read(trace, position, length)));
        if (bytes?.length !== length) throw runNotFound(id);
        step = reads.next(bytes);
      }
      return step.value;
    },
    wait: async () => rounds?.wait(),
  };
}
