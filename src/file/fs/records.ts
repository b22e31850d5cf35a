// The line format of the journal and the checkpoint logs: a newline, a checksum, a space and the text.
// The delimiter comes first, so that a record after a torn one still starts on a line of its own.
import { checksum, checksumHex } from "../../core/data/hash.js";

const TEXT_AT = 9;

export function encodeRecord(text: string): Buffer {
  const record = Buffer.from(`\n00000000 ${text}`);
  record.write(checksumHex(record.subarray(1 + TEXT_AT)), 1, "latin1");
  return record;
}

/** The text of a line, or undefined if the line is torn or is no record. */
export function decodeRecord(line: string): string | undefined {
  const text = line.slice(TEXT_AT);
  return text !== "" && Number.parseInt(line.slice(0, TEXT_AT), 16) === checksum(text) ? text : undefined;
}
