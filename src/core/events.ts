// A run's events: one JSON object a line, as in taskflow's trace file.

import { encodeJson, measure, type OnLoss } from "./data/encode.js";
import { invalid } from "./errors.js";
import { MAX_EVENT_BATCH_BYTES, MAX_EVENT_BYTES } from "./limits.js";

export function encodeEvents(events: unknown, onLoss?: OnLoss): Buffer {
  if (!Array.isArray(events)) throw invalid("events", "an array of objects", events);
  // The array's brackets and commas are not stored.
  const maxBytes = MAX_EVENT_BATCH_BYTES + events.length + 1;
  if (events.length > 1) measure(events, { what: "the events of this call", maxBytes, maxDepth: Infinity });
  const lines = Array.from(events, (event, slot) => {
    const line = encodeJson(event, { what: `events[${slot}]`, maxBytes: MAX_EVENT_BYTES }, onLoss);
    if (!line.startsWith("{")) throw invalid(`events[${slot}]`, "an object", event);
    return `${line}\n`;
  });
  return Buffer.from(lines.join(""));
}
