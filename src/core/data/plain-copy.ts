// A copy of plain data that equals its round trip through JSON. It shares the strings, so it is far cheaper.
const MAX_DEPTH = 64;
const UNUSUAL = Symbol("unusual");

/** Undefined if only JSON itself can tell what becomes of the value, as with a date, a class or a function. */
export function copyPlain<T extends object>(value: T): T | undefined {
  const copied = copy(value, 0);
  return copied === UNUSUAL ? undefined : (copied as T);
}

function copy(value: unknown, depth: number): unknown {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return value;
  // Adding 0 turns -0 into 0, as JSON does.
  if (typeof value === "number") return Number.isFinite(value) ? value + 0 : null;
  if (typeof value !== "object" || depth > MAX_DEPTH || "toJSON" in value) return UNUSUAL;
  if (Array.isArray(value)) {
    const items: unknown[] = [];
    for (const item of value) {
      const copied = copy(item, depth + 1);
      if (copied === UNUSUAL) return UNUSUAL;
      items.push(copied);
    }
    return items;
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) return UNUSUAL;
  const fields: Record<string, unknown> = {};
  for (const key of Object.keys(value)) {
    const field = (value as Record<string, unknown>)[key];
    if (field === undefined) continue;
    const copied = copy(field, depth + 1);
    if (copied === UNUSUAL || key === "__proto__") return UNUSUAL;
    fields[key] = copied;
  }
  return fields;
}
