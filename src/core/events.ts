// A run's events: one JSON object a line, as in taskflow's trace file.

import { checkSize, measure, toJson } from "./data/encode.js";
import { parseRecord } from "./data/json.js";
import { revive } from "./data/typed-values.js";
import { invalid } from "./errors.js";
import { MAX_EVENT_BATCH_BYTES, MAX_EVENT_BYTES } from "./limits.js";
import { STATE_KEY } from "./queue/state.js";

/** Begins a line's last field. `JSON.stringify` never writes a tab, so no field of the event can pass for it. */
const TYPES_FIELD = `,\t"${STATE_KEY}":{"types":`;

export function encodeEvents(events: unknown): Buffer {
  if (!Array.isArray(events)) throw invalid("events", "an array of objects", events);
  // The array's brackets and commas are not stored.
  const maxBytes = MAX_EVENT_BATCH_BYTES + events.length + 1;
  if (events.length > 1) measure(events, { what: "the events of this call", maxBytes, maxDepth: Infinity });
  return Buffer.from(Array.from(events, (event, slot) => `${encodeEvent(event, `events[${slot}]`)}\n`).join(""));
}

function encodeEvent(event: unknown, what: string): string {
  const terms = { what, maxBytes: MAX_EVENT_BYTES };
  const { data, types } = measure(event, terms);
  const line = toJson(data) ?? "null";
  if (!line.startsWith("{")) throw invalid(what, "an object", event);
  return types ? checkSize(`${line.slice(0, -1)}${TYPES_FIELD}${toJson(types)}}}`, terms) : line;
}

/** Undefined unless the line is a whole JSON object. */
export function decodeEvent(line: Buffer): Record<string, unknown> | undefined {
  const whole = parseRecord(line);
  const cut = whole && STATE_KEY in whole ? line.lastIndexOf(TYPES_FIELD) : -1;
  if (!whole || cut < 0) return whole;
  // Parsed again without the types, since the event may have a field of the same name.
  const event = parseRecord(`${line.toString("utf8", 0, cut)}}`);
  if (event) revive(event, (whole[STATE_KEY] as { types?: unknown } | null)?.types);
  return event ?? whole;
}
