// A run's events: one JSON object a line, as in taskflow's trace file.

import { invalid, overLimit, type RunStoreError } from "./errors.js";
import { MAX_EVENT_BATCH_BYTES, MAX_EVENT_BYTES, MIB } from "./limits.js";
import { toJson } from "./runs/encode.js";

export function encodeEvents(events: unknown): Buffer {
  if (!Array.isArray(events)) throw invalid("events", "an array of objects", events);
  let total = 0;
  const lines = Array.from(events, (event, slot) => {
    // In an array, what JSON cannot hold becomes null.
    const line = toJson([event]).slice(1, -1);
    if (!line.startsWith("{")) throw invalid(`events[${slot}]`, "an object", event);
    const bytes = Buffer.byteLength(line);
    total += bytes;
    if (bytes > MAX_EVENT_BYTES) throw tooLarge(`events[${slot}] takes`, MAX_EVENT_BYTES);
    if (total > MAX_EVENT_BATCH_BYTES) throw tooLarge("the events of this call take", MAX_EVENT_BATCH_BYTES);
    return `${line}\n`;
  });
  return Buffer.from(lines.join(""));
}

function tooLarge(what: string, limit: number): RunStoreError {
  return overLimit(`${what} over ${limit / MIB} MiB; keep large data in outputs`);
}
