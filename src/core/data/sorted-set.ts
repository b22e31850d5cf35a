const MAX_CHUNK = 256;

/** A set in the order of `compare`, kept in short arrays so that a change moves few items however many there are. */
export class SortedSet<T> {
  private readonly chunks: T[][] = [];

  constructor(private readonly compare: (a: T, b: T) => number) {}

  get first(): T | undefined {
    return this.chunks[0]?.[0];
  }

  get last(): T | undefined {
    return this.chunks.at(-1)?.at(-1);
  }

  add(item: T): void {
    const [slot, chunk, at] = this.find(item);
    if (!chunk) return void this.chunks.push([item]);
    chunk.splice(at, 0, item);
    if (chunk.length > MAX_CHUNK) this.chunks.splice(slot + 1, 0, chunk.splice(MAX_CHUNK / 2));
  }

  delete(item: T): void {
    const [slot, chunk, at] = this.find(item);
    if (chunk?.[at] !== item) return;
    chunk.splice(at, 1);
    if (chunk.length === 0) this.chunks.splice(slot, 1);
  }

  *[Symbol.iterator](): Iterator<T> {
    for (const chunk of this.chunks) yield* chunk;
  }

  private find(item: T): [slot: number, chunk: T[] | undefined, at: number] {
    const { chunks, compare } = this;
    const slot = Math.min(
      chunks.length - 1,
      firstWhere(chunks, (chunk) => compare(chunk.at(-1) as T, item) >= 0),
    );
    const chunk = chunks[slot];
    return [slot, chunk, chunk ? firstWhere(chunk, (other) => compare(other, item) >= 0) : 0];
  }
}

/** Where a test that holds from some item on first holds. The length, if it never does. */
export function firstWhere<T>(items: readonly T[], holds: (item: T) => boolean): number {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (holds(items[middle] as T)) high = middle;
    else low = middle + 1;
  }
  return low;
}
