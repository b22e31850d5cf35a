// The account that `maxBytes` is held against.

/** `maxBytes` must not cost the history when removing it could not meet the limit, or is not needed to. */
export class ByteBudget<T extends { readonly bytes: number }> {
  /** What no sweep may remove. */
  fixedBytes = 0;
  /** Without the runs that are over the limit each by itself: those go whatever else does. */
  private removableBytes = 0;
  private doubtfulBytes = 0;
  /** By the binary order of their size, which spares a sort. */
  private readonly doubtful: T[][] = [];

  constructor(readonly maxBytes: number) {}

  get isUnreachable(): boolean {
    return this.fixedBytes > this.maxBytes;
  }

  /** How much more has to go. If what must stay is over the limit by itself, the limit holds for the rest alone. */
  get excess(): number {
    return this.removableBytes + (this.isUnreachable ? 0 : this.fixedBytes) - this.maxBytes;
  }

  /** What removing the item takes off the excess. */
  shareOf({ bytes }: T): number {
    return bytes > this.maxBytes ? 0 : bytes;
  }

  /** An item is `doubtful` if only a closer look can tell whether it may go. */
  addRemovable(item: T, doubtful: boolean): void {
    this.removableBytes += this.shareOf(item);
    if (!doubtful) return;
    const order = Math.ceil(Math.log2(item.bytes + 1));
    this.doubtful[order] ??= [];
    this.doubtful[order].push(item);
    this.doubtfulBytes += item.bytes;
  }

  removed(item: T): void {
    this.removableBytes -= this.shareOf(item);
  }

  /** For an item that was added as removable. */
  stays(item: T): void {
    this.removed(item);
    this.fixedBytes += item.bytes;
  }

  /** The doubtful items, the largest first, for as long as the answer can change what else goes. */
  *doubts(): Generator<T> {
    for (const items of this.doubtful.splice(0).reverse()) {
      for (const item of items ?? []) {
        if (this.isUnreachable ? this.excess <= 0 : this.fixedBytes + this.doubtfulBytes <= this.maxBytes) return;
        this.doubtfulBytes -= item.bytes;
        yield item;
      }
    }
  }
}
