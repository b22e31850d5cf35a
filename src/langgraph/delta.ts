// A value as ranges of an earlier one, and new bytes.

/** A range of the base, or new bytes. */
export type Piece = { readonly offset: number; readonly length: number } | Buffer;

export const isNew = (piece: Piece): piece is Buffer => ArrayBuffer.isView(piece);

/** A shorter match saves less than it takes to describe. */
const MIN_BLOCK_BYTES = 32;
/** Bounds the pieces of a delta, whatever the size of the value. */
const MAX_BLOCKS = 2048;
const TABLE_PER_BLOCK = 32;
const HASH_FACTOR = 16_777_619;
const STRIDES = [65_536, 4096, 256, 1];

/** How many bytes agree from these offsets on, or before them with a `direction` of -1. */
function matchLength(a: Buffer, aAt: number, b: Buffer, bAt: number, limit: number, direction: 1 | -1): number {
  let length = 0;
  for (const stride of STRIDES) {
    for (; length + stride <= limit; length += stride) {
      const step = direction > 0 ? length : -length - stride;
      const x = aAt + step;
      const y = bAt + step;
      if (stride === 1 ? a[x] !== b[y] : a.compare(b, y, y + stride, x, x + stride) !== 0) break;
    }
  }
  return length;
}

function hashOf(bytes: Buffer, from: number, length: number): number {
  let hash = 0;
  for (let at = from; at < from + length; at++) hash = (Math.imul(hash, HASH_FACTOR) + (bytes[at] as number)) | 0;
  return hash;
}

/** Finds blocks of `base[from, to)` anywhere in `target`, with a rolling hash as rsync does, and widens each match. */
function* searchBlocks(base: Buffer, from: number, to: number, target: Buffer): Generator<Piece> {
  const block = Math.max(MIN_BLOCK_BYTES, Math.ceil(Math.max(to - from, target.length) / MAX_BLOCKS));
  const offsets = new Map<number, number>();
  // Most positions match nothing, and a table says so several times faster than the map.
  const shift = Math.clz32(TABLE_PER_BLOCK * Math.ceil((to - from + 1) / block));
  const seen = new Uint8Array(2 ** (32 - shift));
  for (let offset = to - block; offset >= from; offset -= block) {
    const hash = hashOf(base, offset, block);
    offsets.set(hash >> 1, offset);
    seen[hash >>> shift] = 1;
  }
  let done = 0;
  let leaving = 1;
  for (let count = 0; count < block; count++) leaving = Math.imul(leaving, HASH_FACTOR);
  for (let at = 0, hash: number | undefined; offsets.size > 0 && at + block <= target.length; ) {
    hash ??= hashOf(target, at, block);
    const offset = seen[hash >>> shift] ? offsets.get(hash >> 1) : undefined;
    const limit = Math.min(base.length - (offset ?? 0), target.length - at);
    const ahead = offset === undefined ? 0 : matchLength(base, offset, target, at, limit, 1);
    if (offset === undefined || ahead < block) {
      hash =
        (Math.imul(hash, HASH_FACTOR) + (target[at + block] ?? 0) - Math.imul(leaving, target[at++] as number)) | 0;
      continue;
    }
    const behind = matchLength(base, offset, target, at, Math.min(offset, at - done), -1);
    yield target.subarray(done, at - behind);
    yield { offset: offset - behind, length: behind + ahead };
    [done, at, hash] = [at + ahead, at + ahead, undefined];
  }
  yield target.subarray(done);
}

/** The new bytes share memory with `target`. */
export function diff(base: Buffer, target: Buffer): Piece[] {
  const shortest = Math.min(base.length, target.length);
  const head = matchLength(base, 0, target, 0, shortest, 1);
  const tail = matchLength(base, base.length, target, target.length, shortest - head, -1);
  const middle = searchBlocks(base, head, base.length - tail, target.subarray(head, target.length - tail));
  const pieces = [{ offset: 0, length: head }, ...middle, { offset: base.length - tail, length: tail }];
  return pieces.filter((piece) => piece.length > 0);
}

/** `later` in terms of the base of `earlier`. */
function compose(earlier: readonly Piece[], later: readonly Piece[]): Piece[] {
  const starts = [0];
  for (const piece of earlier) starts.push((starts.at(-1) as number) + piece.length);
  const result: Piece[] = [];
  for (const wanted of later) {
    if (isNew(wanted)) {
      result.push(wanted);
      continue;
    }
    const end = wanted.offset + wanted.length;
    let slot = 0;
    for (let high = earlier.length - 1; slot < high; ) {
      const middle = (slot + high + 1) >> 1;
      if ((starts[middle] as number) <= wanted.offset) slot = middle;
      else high = middle - 1;
    }
    for (; slot < earlier.length && (starts[slot] as number) < end; slot++) {
      const piece = earlier[slot] as Piece;
      const start = starts[slot] as number;
      const from = Math.max(0, wanted.offset - start);
      const to = Math.min(piece.length, end - start);
      if (to - from === piece.length) result.push(piece);
      else if (isNew(piece)) result.push(piece.subarray(from, to));
      else result.push({ offset: piece.offset + from, length: to - from });
    }
  }
  return result;
}

/** In halves: one delta after another would copy a growing value, or its list of pieces, once for each. */
function composeAll(chain: readonly Piece[][]): Piece[] {
  if (chain.length === 1) return chain[0] as Piece[];
  const half = chain.length >> 1;
  return compose(composeAll(chain.slice(0, half)), composeAll(chain.slice(half)));
}

/** The value at the end of a chain whose first delta has only new bytes. */
export function applyChain(chain: readonly Piece[][]): Buffer {
  const pieces = composeAll(chain) as Buffer[];
  return pieces.length === 1 ? (pieces[0] as Buffer) : Buffer.concat(pieces);
}
