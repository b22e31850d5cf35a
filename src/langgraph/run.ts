// The run that stands for a thread.

import { hash } from "node:crypto";
import { monotonic } from "../core/async/clock.js";
import { type LiveRun, type Run, type RunStore, RunStoreError } from "../index.js";
import { hasCode, notDeleted, unless } from "./errors.js";

export const FLOW_NAME = "langgraph";

export type ThreadStatus = "paused" | "blocked" | "failed" | "completed";

export interface Description {
  readonly checkpointId: string | undefined;
  readonly step: number | undefined;
  readonly next: readonly string[];
  readonly interrupts: unknown;
  readonly error: string | undefined;
  readonly values: Record<string, unknown>;
}

/** How long the log was when the run was last written. It tells a log that has lost its end from a shorter one. */
export interface Mark {
  readonly id: string;
  readonly length: number;
}

export interface StoredThread extends Run, Partial<Description> {
  threadId: string;
  log?: Mark;
  error?: string;
}

const MAX_LABEL_LENGTH = 512;
/** A killed holder sends no word, so a waiter tries this often. */
const CLAIM_EVERY_MS = 100;

/** A plain id stays readable. Others get a hash, capitals too, since a disk may be case-blind. */
export function runIdOf(threadId: string): string {
  if (/^[a-z0-9_-]{1,100}$/.test(threadId)) return `thread-${threadId}`;
  const slug = threadId
    .slice(0, 40)
    .replace(/[^\w-]+/g, "_")
    .toLowerCase();
  // UTF-8 would make all lone surrogates alike.
  return `thread-${slug}.${hash("sha256", Buffer.from(threadId, "utf16le")).slice(0, 32)}`;
}

export class ThreadRun {
  readonly id: string;
  /** The status that we last wrote. Undefined once another process may have written. */
  status?: ThreadStatus;
  /** The claim of `withThread`. */
  live?: LiveRun<StoredThread>;
  private createdAt?: number;
  private readonly store: RunStore<StoredThread>;

  constructor(
    store: RunStore,
    private readonly threadId: string,
  ) {
    this.id = runIdOf(threadId);
    this.store = store as unknown as RunStore<StoredThread>;
  }

  /** As of the last `load`. */
  get exists(): boolean {
    return this.createdAt !== undefined;
  }

  async load(): Promise<Mark | undefined> {
    const run = await this.store.loadRun(this.id);
    if (run && run.threadId !== this.threadId) {
      throw new RunStoreError(
        "NAME_CONFLICT",
        `the run "${this.id}" exists and is not this thread; use another thread id`,
      );
    }
    [this.createdAt, this.status] = [run?.createdAt, undefined];
    return run?.log;
  }

  private first() {
    const { id: runId, threadId } = this;
    return { runId, flowName: FLOW_NAME, threadId, labels: { thread: threadId.slice(0, MAX_LABEL_LENGTH) } };
  }

  async create(): Promise<void> {
    while (!this.exists) {
      const saving = this.store.saveRun({ ...this.first(), status: "paused" }, { ifAbsent: true });
      this.createdAt = (await unless(["RUN_EXISTS", "RUN_CLAIMED"], saving))?.createdAt;
      if (!this.exists) await this.load();
    }
  }

  /** Counts as a use of the thread. While another process holds the claim, that one does it when it lets go. */
  async write(status: ThreadStatus, description: Description, log: Mark | undefined): Promise<void> {
    const fields = { ...description, log };
    const change = (run: StoredThread): StoredThread => {
      const isLater = run.log?.id === log?.id && (run.log?.length ?? 0) > (log?.length ?? 0);
      return isLater || run.createdAt !== this.createdAt ? run : { ...run, ...fields, status };
    };
    const writing = this.live ? this.live.checkpoint(fields) : this.store.updateRun(this.id, change);
    this.status = undefined;
    await unless(
      ["RUN_CLAIMED"],
      writing.then(() => (this.status = status)),
    );
  }

  /** Undefined if another still holds it at the deadline. */
  async claim(deadline: number, signal?: AbortSignal): Promise<LiveRun<StoredThread> | undefined> {
    const { store, id } = this;
    const reopen = (run: StoredThread): StoredThread =>
      run.status === "completed" ? { ...run, status: "paused" } : run;
    for (;;) {
      try {
        return await store.claimRun(id, { create: this.first(), signal });
      } catch (error) {
        if (!hasCode(error, "RUN_CLAIMED", "RUN_COMPLETED")) throw error;
        const timeoutMs = Math.min(CLAIM_EVERY_MS, deadline - monotonic());
        if (error.code === "RUN_COMPLETED") {
          await unless(["RUN_CLAIMED", "RUN_NOT_FOUND"], store.updateRun(id, reopen, { keepUpdatedAt: true, signal }));
        } else if (timeoutMs > 0)
          await unless(["TIMEOUT", "RUN_NOT_FOUND"], store.waitForRun(id, { timeoutMs, signal }));
        else return undefined;
      }
    }
  }

  /** A damaged thread goes, and so does one whose holder has died. A pinned one stays. */
  async remove(): Promise<void> {
    let result = await this.store.deleteRun(this.id);
    if (!result.removed && (result.reason === "damaged" || result.reason === "running")) {
      result = await this.store.deleteRun(this.id, { force: true });
    }
    this.createdAt = undefined;
    if (result.removed || result.reason === "missing") return;
    throw notDeleted(result.reason, result.detail);
  }
}
