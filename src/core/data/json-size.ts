// The bytes that JSON takes for a string or a number.

/** An escape such as \u0000 is the most that one UTF-16 code unit can become. */
export const MAX_CHAR_BYTES = 6;
/** As in -0.0000012345678901234567. */
export const MAX_NUMBER_BYTES = 25;

const PIECE_LENGTH = 1 << 16;
export const isHighSurrogate = (code: number): boolean => (code & 0xfc00) === 0xd800;

/** With its quotes. A long string is encoded in pieces, of which none is kept. */
export function stringBytes(text: string): number {
  let bytes = 2;
  for (let start = 0, end = 0; start < text.length; start = end) {
    end = start + PIECE_LENGTH;
    if (end < text.length && isHighSurrogate(text.charCodeAt(end - 1))) end--;
    bytes += Buffer.byteLength(JSON.stringify(text.slice(start, end))) - 2;
  }
  return bytes;
}
