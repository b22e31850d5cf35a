// One pass over a value, in the order of `JSON.stringify`. It finds the size that the text will have and what cannot be
// stored, and it can make a plain copy as it goes. Without the copy it keeps nothing, whatever the value's size.
import { types } from "node:util";
import { quote } from "../errors.js";
import { fieldsOfError, isError, MAX_ERROR_DEPTH, sketch } from "./error-data.js";
import { assign, isPlain, kindOf } from "./json.js";
import { MAX_CHAR_BYTES, MAX_NUMBER_BYTES, stringBytes } from "./json-size.js";
import { jsonOf, Typed, type TypeName, typeNameOf } from "./typed-values.js";

/** A circle is looked for at every so many levels, since it repeats until it is found. */
const CIRCLE_CHECK_LEVELS = 16;
const MAX_NAMED_KEYS = 12;

type Key = string | number;
type Fields = Record<string, unknown>;

/** Thrown at the first thing that rules the value out. Not an `Error`, since a stack trace costs more than a walk. */
export class Unstorable {
  constructor(
    readonly kind: "too-large" | "too-deep" | "not-json",
    readonly detail = "",
  ) {}
}

const TOO_LARGE = new Unstorable("too-large");
const { hasOwnProperty: isOwn } = Object.prototype;
const { isRawJSON } = JSON as { isRawJSON?: (value: unknown) => boolean };

/** Only `exact` looks into strings and numbers. `least` takes the best case for each, and the others the worst. */
export type WalkMode = "most" | "least" | "exact" | "copy";

export class Walk {
  /** The size of the compact text, or a bound on it. */
  bytes = 0;
  /** What indenting by two spaces adds to it, exactly. */
  padding = 0;
  hasErrors = false;
  hasTypes = false;
  /** From a walk that copies. It has a `Typed` for each typed value. */
  copy: unknown;
  private errorDepth = 0;
  private readonly exact: boolean;
  private readonly copies: boolean;
  private readonly charBytes: number;
  private readonly numberBytes: number;
  /** The key and then the object at each level above the value in hand. */
  private readonly trail: unknown[] = [];

  /** `indented` says whether `padding` counts towards `maxBytes`. `jsonOnly` leaves typed values to JSON's rules. */
  constructor(
    mode: WalkMode,
    private readonly maxBytes: number,
    private readonly maxDepth: number,
    private readonly indented: boolean,
    private readonly jsonOnly: boolean,
  ) {
    this.exact = mode === "exact";
    this.copies = mode === "copy";
    this.charBytes = mode === "least" ? 1 : MAX_CHAR_BYTES;
    this.numberBytes = mode === "least" ? 1 : MAX_NUMBER_BYTES;
  }

  /** False as soon as the value is seen not to fit. */
  fits(value: unknown): boolean {
    try {
      this.copy = this.visit(value, "", 0);
      this.add(0);
      return true;
    } catch (error) {
      if (error === TOO_LARGE) return false;
      throw error;
    }
  }

  /** Undefined for what JSON leaves out. One frame a level, so that it gets as deep as `JSON.stringify` does. */
  private visit(given: unknown, key: Key, depth: number): unknown {
    if (typeof given === "string") return this.string(given);
    if (typeof given === "number") return this.number(given, key, depth);
    let value = given as Fields;
    if (typeof value !== "object" || value === null || typeof value.toJSON === "function" || !isPlain(value)) {
      value = this.unwrap(value, key, depth) as Fields;
      if (typeof value !== "object" || value === null) return this.primitive(value, key, depth);
      if (isError(value)) return this.error(value, key, depth);
      const type = this.typeOf(value);
      if (type) return this.typed(type, value, key, depth);
      if (isRawJSON?.(value)) return this.raw(value);
    }
    this.enter(value, key, depth);
    let count = 0;
    if (Array.isArray(value)) {
      const items = this.copies ? ([] as unknown[]) : undefined;
      for (; count < value.length; count++) {
        const item = this.visit(value[count], count, depth + 1);
        this.entry(item === undefined ? "null".length : 0, depth);
        items?.push(item ?? null);
      }
      return this.leave(items, count, depth);
    }
    const fields = this.copies ? {} : undefined;
    for (const name in value) {
      if (isOwn.call(value, name)) count += this.field(fields, name, this.visit(value[name], name, depth + 1), depth);
    }
    if (count === 0 && this.keepsTypes && hasPrivateContent(value)) this.refuse(classOf(value), key, depth);
    return this.leave(fields, count, depth);
  }

  private string(value: string): string {
    this.bytes += this.exact ? stringBytes(value) : value.length * this.charBytes + 2;
    return value;
  }

  private number(given: number, key: Key, depth: number): unknown {
    if (!Number.isFinite(given)) {
      return this.typeOf(given) ? this.typed("Number", given, key, depth) : this.primitive(null, key, depth);
    }
    // Adding 0 turns -0 into 0, as JSON does.
    const value = given + 0;
    this.bytes += this.exact ? String(value).length : this.numberBytes;
    return value;
  }

  private primitive(value: unknown, key: Key, depth: number): unknown {
    if (typeof value === "string") return this.string(value);
    if (typeof value === "number") return this.number(value, key, depth);
    if (typeof value === "bigint") {
      if (this.typeOf(value)) return this.typed("BigInt", value, key, depth);
      throw new Unstorable("not-json", `${this.path(key, depth)} is a BigInt`);
    }
    if (typeof value !== "boolean" && value !== null) return undefined;
    this.bytes += value === false ? 5 : 4;
    return value;
  }

  /** An error comes back as plain JSON, with all that is in it. */
  private get keepsTypes(): boolean {
    return !this.jsonOnly && this.errorDepth === 0;
  }

  private typeOf(value: unknown): TypeName | undefined {
    return this.keepsTypes ? typeNameOf(value) : undefined;
  }

  private typed(type: TypeName, value: unknown, key: Key, depth: number): Typed {
    this.hasTypes = true;
    if (type === "Map" || type === "Set") return new Typed(type, this.members(value as Set<unknown>, key, depth));
    if (type !== "Buffer" && type !== "Uint8Array") {
      return new Typed(type, this.primitive(jsonOf(type, value), key, depth));
    }
    // Counted first, so that too many bytes are refused before their base64 text is built.
    this.add(4 * Math.ceil((value as Uint8Array).length / 3) + 2);
    return new Typed(type, this.copies ? jsonOf(type, value) : undefined);
  }

  /** A Map, a Set or one entry of a Map, as an array. Unlike an array, it has no member that is stored as null. */
  private members(collection: Iterable<unknown> & object, key: Key, depth: number): unknown {
    this.enter(collection, key, depth);
    const isMap = types.isMap(collection);
    const items = this.copies ? ([] as unknown[]) : undefined;
    let count = 0;
    for (const member of collection) {
      let item = isMap ? this.members(member as unknown[], count, depth + 1) : this.visit(member, count, depth + 1);
      if (item === undefined && member !== undefined) this.refuse(typeof member, count, depth + 1);
      if (item === undefined) item = this.typed("undefined", member, count, depth + 1);
      this.entry(0, depth);
      items?.push(item);
      count++;
    }
    return this.leave(items, count, depth);
  }

  private raw(value: Fields): Fields {
    this.bytes += Buffer.byteLength(value.rawJSON as string);
    return value;
  }

  /** What is stored in the place of a value that is not plain data. */
  private unwrap(given: unknown, key: Key, depth: number): unknown {
    if (given === null || given === undefined || typeof given === "boolean" || this.typeOf(given)) return given;
    // Its `toJSON`, or the list of its keys, would take many times its size.
    if (ArrayBuffer.isView(given) && types.isTypedArray(given)) this.checkRoomFor(given, depth);
    const { toJSON } = given as Fields;
    const value = typeof toJSON === "function" ? toJSON.call(given, String(key)) : given;
    if (typeof value !== "object" || value === null || isPlain(value) || this.typeOf(value)) return value;
    const kind = kindOf(value);
    if (kind === "Object" || isError(value)) return value;
    if (types.isBoxedPrimitive(value) && kind !== "Symbol") return value.valueOf();
    if (this.jsonOnly) return value;
    if (this.errorDepth > 0) return hidesContent(value) ? sketch(value) : value;
    return ArrayBuffer.isView(value) || hidesContent(value) ? this.refuse(kind, key, depth) : value;
  }

  private checkRoomFor(numbers: NodeJS.TypedArray, depth: number): void {
    const isBuffer = Buffer.isBuffer(numbers);
    if (!isBuffer && "toJSON" in numbers) return;
    const { bytes, padding } = this;
    for (let slot = 0; slot < numbers.length; slot++) {
      const digits = Math.min(String(numbers[slot]).length, "null".length);
      this.entry(isBuffer ? digits : digits + String(slot).length + 3, isBuffer ? depth + 1 : depth);
    }
    [this.bytes, this.padding] = [bytes, padding];
  }

  /** An error may hold anything, such as a socket, and the failure must be stored all the same. */
  private error(error: Error & Fields, key: Key, depth: number): unknown {
    if (this.errorDepth === MAX_ERROR_DEPTH) return this.string(sketch(error));
    this.checkCircle(error, key, depth);
    this.enter(error, key, depth);
    this.hasErrors = true;
    const level = this.errorDepth;
    const fields = this.copies ? {} : undefined;
    let count = 0;
    for (const name of fieldsOfError(error)) {
      const { bytes, padding } = this;
      let [given, field]: unknown[] = [];
      this.errorDepth = level + 1;
      try {
        given = error[name];
        field = this.visit(given, name, depth + 1);
      } catch (thrown) {
        if (thrown === TOO_LARGE) throw thrown;
        [this.bytes, this.padding] = [bytes, padding];
        field = given === undefined ? undefined : this.string(sketch(given));
      }
      count += this.field(fields, name, field, depth);
    }
    this.errorDepth = level;
    return this.leave(fields, count, depth);
  }

  private enter(value: object, key: Key, depth: number): void {
    // At two levels in a row, because an entry of a Map is a new array each time.
    if (depth >= CIRCLE_CHECK_LEVELS && depth % CIRCLE_CHECK_LEVELS < 2) this.checkCircle(value, key, depth);
    if (depth >= this.maxDepth) throw new Unstorable("too-deep", this.path(key, depth));
    this.trail[2 * depth] = key;
    this.trail[2 * depth + 1] = value;
  }

  private checkCircle(value: object, key: Key, depth: number): void {
    const { trail } = this;
    if (depth === 0 || trail.lastIndexOf(value, 2 * depth - 1) < 0) return;
    let first = 1;
    while (first < depth && trail.indexOf(trail[2 * first + 1]) === 2 * first + 1) first++;
    const path = this.path(first < depth ? (trail[2 * first] as Key) : key, first);
    throw new Unstorable("not-json", `${path} is a circular reference`);
  }

  /** Returns how many fields that makes: one or none. */
  private field(fields: Fields | undefined, name: string, value: unknown, depth: number): number {
    if (value === undefined) return 0;
    if (fields) assign(fields, name, value);
    this.string(name);
    this.padding += " ".length;
    this.entry(":".length, depth);
    return 1;
  }

  /** An entry is followed by a comma or the closing bracket, and has a line of its own. */
  private entry(bytes: number, depth: number): void {
    this.padding += 2 * depth + 3;
    this.add(bytes + 1);
  }

  private leave(copy: object | undefined, entries: number, depth: number): unknown {
    if (entries > 0) this.padding += 2 * depth + 1;
    this.bytes += entries > 0 ? 1 : 2;
    return copy ?? true;
  }

  private add(bytes: number): void {
    this.bytes += bytes;
    if (this.bytes + (this.indented ? this.padding : 0) > this.maxBytes) throw TOO_LARGE;
  }

  private refuse(kind: string, key: Key, depth: number): never {
    const detail = `${this.path(key, depth)} is ${/^[AEIO]/i.test(kind) ? "an" : "a"} ${kind}, which would not come back`;
    throw new Unstorable("not-json", detail);
  }

  private path(last: Key, depth: number): string {
    if (depth === 0) return "the value";
    const keys = [...Array.from({ length: depth - 1 }, (_, level) => this.trail[2 * level + 2] as Key), last];
    const steps = keys.slice(0, MAX_NAMED_KEYS).map((key) => {
      if (typeof key === "number") return `[${key}]`;
      return /^[\p{L}\p{N}_$-]{1,200}$/u.test(key) ? `.${key}` : `[${quote(key)}]`;
    });
    return steps.join("").replace(/^\./, "") + (depth > MAX_NAMED_KEYS ? "…" : "");
  }
}

/** Whether JSON would miss what the object holds. A Headers or a WeakRef, say, has no field of its own. */
function hidesContent(value: object): boolean {
  if (types.isMap(value) || types.isSet(value) || types.isPromise(value) || types.isRegExp(value)) return true;
  return !("length" in value) && Object.keys(value).length === 0;
}

/** For an object with no fields. An iterator, or an instance that has getters, keeps its content where JSON cannot see. */
function hasPrivateContent(value: object): boolean {
  if (Symbol.iterator in value) return true;
  const members = isPlain(value) ? {} : Object.getOwnPropertyDescriptors(Object.getPrototypeOf(value) ?? {});
  return Object.entries(members).some(([name, { get }]) => get && name !== "__proto__");
}

const classOf = (value: object): string => (kindOf(value) === "Object" && value.constructor?.name) || kindOf(value);
