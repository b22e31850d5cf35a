// Reads JSON as people write it: with comments, trailing commas and a byte-order mark. Whatever could be read in two
// ways, or would not survive being written back, is refused.
import { type ParseErrorCode, printParseErrorCode, visit } from "jsonc-parser";
import { quote } from "../errors.js";
import { MAX_JSONC_DEPTH } from "../limits.js";
import { decode } from "./json.js";

export interface JsoncFailure {
  ok: false;
  /** What is wrong and where, such as `comma expected (line 3 column 5)`. */
  detail: string;
  /** Both count from 1. Bytes that are not text fail at the start. */
  line: number;
  column: number;
  /** The text may be well formed, but nests past the limit. */
  tooDeep: boolean;
}

export type ParsedJsonc = { ok: true; value: unknown } | JsoncFailure;

export const NOT_UTF8 = "the file is not UTF-8 text; save it as UTF-8";

/** Stops the parser, which would otherwise go on after an error and make up a plausible value. */
class ParseFailure extends Error {
  constructor(
    message: string,
    readonly offset: number,
    readonly tooDeep = false,
  ) {
    super(message);
  }
}

export function parseJsonc(bytes: Uint8Array): ParsedJsonc {
  let text: string;
  try {
    text = decode(bytes);
  } catch {
    return { ok: false, detail: NOT_UTF8, line: 1, column: 1, tooDeep: false };
  }
  try {
    return { ok: true, value: build(text) };
  } catch (error) {
    if (!(error instanceof ParseFailure)) throw error;
    const before = text.slice(0, error.offset).split(/\r\n?|\n/);
    const line = before.length;
    const column = (before.at(-1) as string).length + 1;
    const detail = `${error.message} (line ${line} column ${column})`;
    return { ok: false, detail, line, column, tooDeep: error.tooDeep };
  }
}

function build(text: string): unknown {
  const top: unknown[] = [];
  const open: (unknown[] | Record<string, unknown>)[] = [];
  let key = "";

  const add = (value: unknown): void => {
    const parent = open.at(-1) ?? top;
    if (Array.isArray(parent)) parent.push(value);
    else parent[key] = value;
  };
  // The parser recurses, so the depth is checked on the way down.
  const begin = (container: (typeof open)[number], offset: number): void => {
    if (open.length === MAX_JSONC_DEPTH)
      throw new ParseFailure(`nested over ${MAX_JSONC_DEPTH} levels deep`, offset, true);
    add(container);
    open.push(container);
  };
  const end = (): void => void open.pop();

  visit(
    text,
    {
      onObjectBegin: (offset) => begin({}, offset),
      onArrayBegin: (offset) => begin([], offset),
      onObjectEnd: end,
      onArrayEnd: end,
      onObjectProperty(name, offset) {
        if (name === "__proto__") throw new ParseFailure('the key "__proto__" is not allowed', offset);
        if (Object.hasOwn(open.at(-1) ?? top, name))
          throw new ParseFailure(`the key ${quote(name)} appears twice`, offset);
        key = name;
      },
      onLiteralValue(value, offset) {
        if (typeof value === "number" && !Number.isFinite(value))
          throw new ParseFailure("the number is too large", offset);
        add(value);
      },
      onError(code, offset, length) {
        throw new ParseFailure(describe(code, text.slice(offset, offset + Math.min(length, 40))), offset);
      },
    },
    { allowTrailingComma: true },
  );
  return top[0];
}

function describe(code: ParseErrorCode, token: string): string {
  const problem = printParseErrorCode(code)
    .replace(/\B[A-Z]/g, " $&")
    .toLowerCase();
  return `${problem} at ${token === "" ? "the end of the file" : quote(token)}`;
}
