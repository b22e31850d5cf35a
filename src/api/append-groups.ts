// Appends of events that are in flight together share one lock, one write and one sync.

import { FENCE, MAX_EVENT_BATCH_BYTES, type RunId, type WriteOptions } from "../core/index.js";
import type { AsyncBackend } from "./backend.js";

interface Group {
  readonly parts: Buffer[];
  bytes: number;
  readonly wait: WriteOptions;
  readonly done: Promise<void>;
  /** Hands the group to the back end, unless that has happened. Appends can join until it has the run's lock. */
  start(): void;
}

export class AppendGroups {
  /** Each run's group that can still be joined. */
  private readonly open = new Map<unknown, Group>();

  constructor(private readonly backend: AsyncBackend) {}

  add(id: RunId, lines: Buffer, wait: WriteOptions): Promise<void> {
    let group = this.open.get(id);
    // One caller's signal, time limit or lost claim must not fail another's append.
    const waitsAlike =
      group?.wait.signal === wait.signal &&
      group?.wait[FENCE] === wait[FENCE] &&
      (wait.timeoutMs ?? group?.wait.timeoutMs) === undefined;
    if (!group || !waitsAlike || group.bytes + lines.length > MAX_EVENT_BATCH_BYTES) {
      this.seal(id);
      group = this.begin(id, wait);
    }
    group.parts.push(lines);
    group.bytes += lines.length;
    return group.done;
  }

  /** Call before any other call on the run, so that calls take effect in the order in which they were made. */
  seal(id: unknown): void {
    const group = this.open.get(id);
    this.open.delete(id);
    group?.start();
  }

  private begin(id: RunId, wait: WriteOptions): Group {
    const close = (): void => {
      if (this.open.get(id) === group) this.open.delete(id);
    };
    const take = (): Buffer => {
      close();
      return group.parts.length === 1 ? (group.parts[0] as Buffer) : Buffer.concat(group.parts);
    };
    let settle: ((outcome: Promise<void>) => void) | undefined;
    const done = new Promise<void>((resolve) => {
      settle = resolve;
    });
    const start = (): void => {
      const resolve = settle;
      settle = undefined;
      resolve?.(this.backend.appendEvents(id, take, wait).finally(close));
    };
    const group: Group = { parts: [], bytes: 0, wait, done, start };
    this.open.set(id, group);
    // A back end that answers in place would be done before the caller's next append.
    void Promise.resolve().then(start);
    return group;
  }
}
