// Where bytes can be cut without splitting a character. Bytes that are not UTF-8 can be cut anywhere.

/** How far a character can reach beyond a cut, on either side. */
export const MAX_CONTINUATION_BYTES = 3;

const continues = (byte: number | undefined): boolean => byte !== undefined && (byte & 0xc0) === 0x80;

/** The start of the character that the byte at `index` belongs to. */
export function startOfCharacter(bytes: Uint8Array, index: number): number {
  for (let back = 1; back <= MAX_CONTINUATION_BYTES && continues(bytes[index - back + 1]); back++) {
    const lead = bytes[index - back] ?? 0;
    if (lead >= 0xc0) return back < (lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2) ? index - back : index;
  }
  return index;
}

/** The first place at or after `index` where a cut is safe. */
export function nextCharacter(bytes: Uint8Array, index: number): number {
  let at = index;
  while (startOfCharacter(bytes, at) !== at) at++;
  return at;
}

/** The length of `bytes` without a last character that lacks some of its own. */
export function endOfWholeCharacters(bytes: Uint8Array): number {
  const end = Uint8Array.of(...bytes.subarray(-MAX_CONTINUATION_BYTES), 0x80);
  return bytes.length - (end.length - 1 - startOfCharacter(end, end.length - 1));
}
