// JSON that a command is given as an argument, or on stdin.

import { addAbortSignal } from "node:stream";
import { parsePayloadArgument } from "./amounts.js";
import { Failure, misuse } from "./failure.js";

/** Well past the limit on a message, which leaves room for indentation and for UTF-16. */
const MAX_INPUT_BYTES = 8 * 1024 * 1024;

async function readInput(signal: AbortSignal): Promise<string> {
  const pieces: Buffer[] = [];
  let length = 0;
  for await (const piece of addAbortSignal(signal, process.stdin)) {
    length += piece.length;
    if (length > MAX_INPUT_BYTES)
      throw new Failure("LIMIT_EXCEEDED", "the input is over 8 MiB, the most that a command reads");
    pieces.push(piece);
  }
  const bytes = Buffer.concat(pieces);
  try {
    // Windows PowerShell saves text as UTF-16. The decoder drops a byte order mark.
    return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8", { fatal: true }).decode(
      bytes,
    );
  } catch {
    throw misuse("the input is not UTF-8 text");
  }
}

/** `-` stands for stdin. */
export async function readJson(text: string | undefined, signal: AbortSignal): Promise<unknown> {
  return text === undefined ? undefined : parsePayloadArgument(text === "-" ? await readInput(signal) : text);
}
