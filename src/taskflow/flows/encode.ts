import { isRecord } from "../../core/data/json.js";
import { invalid, isStoreError, MAX_FLOW_BYTES, MAX_JSONC_DEPTH, messageOf, RunStoreError } from "../../core/index.js";
import { TOO_LARGE } from "./read.js";

/** The bytes of a definition or a sidecar. Refuses whatever reading would refuse. */
export function encodeObject(what: string, value: unknown, path: string): Buffer {
  if (!isRecord(value)) throw invalid(what, "an object", value);
  const pastLimit = (how: string) => new RunStoreError("LIMIT_EXCEEDED", `${what} is ${how}`, { path });
  const open: unknown[] = [];
  let leastBytes = 0;

  // Counts while the text is made, so that a huge or endless value is refused at the limit and not at its end.
  function watch(this: unknown, key: string, item: unknown): unknown {
    if (item === undefined) return item;
    if (key === "__proto__") throw new TypeError('the key "__proto__" is not allowed');
    while (open.length > 0 && open.at(-1) !== this) open.pop();
    leastBytes += 2 * open.length + (Array.isArray(this) ? 0 : key.length);
    if (typeof item === "string") leastBytes += item.length;
    if (leastBytes > MAX_FLOW_BYTES) throw pastLimit(TOO_LARGE);
    if (typeof item === "object" && item !== null && open.push(item) > MAX_JSONC_DEPTH) {
      throw pastLimit(`nested over ${MAX_JSONC_DEPTH} levels deep`);
    }
    return item;
  }

  let bytes: Buffer;
  try {
    bytes = Buffer.from(`${JSON.stringify(value, watch, 2)}\n`);
  } catch (cause) {
    if (isStoreError(cause, "LIMIT_EXCEEDED")) throw cause;
    throw new RunStoreError("INVALID_ARGUMENT", `${what} cannot be saved as JSON: ${messageOf(cause)}`, {
      path,
      cause,
    });
  }
  if (bytes.length > MAX_FLOW_BYTES) throw pastLimit(TOO_LARGE);
  return bytes;
}
