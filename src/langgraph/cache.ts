import type { RunStore } from "../index.js";
import { Thread } from "./thread.js";

/** What a thread takes in memory before it has any records. */
const THREAD_BYTES = 4096;

/** The threads that are in use, and as many others as fit. Forgetting one costs a first read. */
export class ThreadCache {
  /** The one that was used longest ago comes first. */
  private readonly threads = new Map<string, { readonly thread: Thread; users: number; bytes: number }>();
  private bytes = 0;

  constructor(
    private readonly store: RunStore,
    private readonly maxBytes: number,
  ) {}

  /** Starts `work` at once. All the calls that are under way on one thread share its object, and so its queue. */
  async use<T>(id: string, work: (thread: Thread) => Promise<T>): Promise<T> {
    const slot = this.threads.get(id) ?? { thread: new Thread(this.store, id), users: 0, bytes: 0 };
    this.threads.delete(id);
    this.threads.set(id, slot);
    slot.users++;
    try {
      return await work(slot.thread);
    } finally {
      slot.users--;
      const bytes = THREAD_BYTES + id.length + slot.thread.memoryBytes;
      this.bytes += bytes - slot.bytes;
      slot.bytes = bytes;
      this.evict();
    }
  }

  private evict(): void {
    for (const [id, slot] of this.threads) {
      if (this.bytes <= this.maxBytes) return;
      this.bytes -= slot.bytes;
      slot.bytes = 0;
      if (slot.users === 0) this.threads.delete(id);
      // One that is held for long, or is never idle, must not grow without end.
      else void slot.thread.inOrder(async () => slot.thread.forget());
    }
  }
}
