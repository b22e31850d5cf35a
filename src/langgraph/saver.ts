import { isDeepStrictEqual } from "node:util";
import type { RunnableConfig } from "@langchain/core/runnables";
import {
  BaseCheckpointSaver,
  type ChannelVersions,
  type Checkpoint,
  type CheckpointListOptions,
  type CheckpointMetadata,
  type CheckpointTuple,
  type DeltaChannelHistory,
  getCheckpointId,
  type PendingWrite,
  type SerializerProtocol,
} from "@langchain/langgraph-checkpoint";
import { type Run, type RunStore, RunStoreError, type WaitOptions } from "../index.js";
import { inheritance } from "./ancestors.js";
import { ThreadCache } from "./cache.js";
import { Callers } from "./callers.js";
import { damaged, invalid } from "./errors.js";
import { prune } from "./prune.js";
import { FLOW_NAME, runIdOf, type StoredThread } from "./run.js";
import { Thread } from "./thread.js";
import { configOf, deserialize, metadataOf, prepareCheckpoint, prepareWrites, tupleOf } from "./tuples.js";
import { Turn } from "./turn.js";
import { rankOf, type Step } from "./window.js";

export interface RunStoreSaverOptions {
  serde?: SerializerProtocol;
  /** About how much memory the saver keeps between calls, for all threads together. The default is 64 MiB. */
  cacheBytes?: number;
}

const DEFAULT_CACHE_BYTES = 64 * 1024 * 1024;

function checkText(what: string, value: unknown): string {
  if (typeof value === "string") return value;
  throw invalid(what, "a string");
}

function checkThreadId(value: unknown): string {
  if (typeof value === "string" || Number.isFinite(value)) return String(value);
  throw invalid("thread_id", 'a string or a number, as in { configurable: { thread_id: "my-thread" } }');
}

function checkFields(options: object, known: string[]): void {
  const fits =
    typeof options === "object" && options !== null && Object.keys(options).every((key) => known.includes(key));
  if (!fits) throw invalid("options", `an object with no other fields than ${known.join(" and ")}`);
}

const namespaceOf = (config: RunnableConfig): string =>
  checkText("checkpoint_ns", config.configurable?.checkpoint_ns ?? "");

function stepAt({ log }: Thread, config: RunnableConfig): Promise<Step | undefined> {
  const ns = namespaceOf(config);
  const id = getCheckpointId(config);
  return id ? log.step(ns, id) : log.latest(ns);
}

/** Has the store's errors, and ours, name the thread. */
async function naming<T>(operation: string, threadId: string, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    if ((error as Error | undefined)?.name !== "RunStoreError") throw error;
    const { code, message, path, cause } = error as RunStoreError;
    const subject = `the thread ${JSON.stringify(threadId.slice(0, 200))}${code === "RUN_DAMAGED" ? " is damaged" : ""}`;
    throw new RunStoreError(code, `${operation}: ${subject}: ${message}`, {
      operation,
      path,
      cause,
      runId: runIdOf(threadId),
    });
  }
}

/** A LangGraph checkpointer that keeps each thread as a run of the store. */
export class RunStoreSaver<R extends Run = Run> extends BaseCheckpointSaver {
  readonly #store: RunStore;
  readonly #threads: ThreadCache;
  readonly #callers = new Callers();

  constructor(store: RunStore<R>, options: RunStoreSaverOptions = {}) {
    super(options?.serde);
    if (typeof store?.waitForRun !== "function")
      throw invalid("store", "what openStore or openPostgresStore resolves to");
    checkFields(options, ["serde", "cacheBytes"]);
    const { cacheBytes = DEFAULT_CACHE_BYTES } = options;
    if (typeof cacheBytes !== "number" || !(cacheBytes >= 0)) throw invalid("cacheBytes", "a number that is 0 or more");
    this.#store = store as unknown as RunStore;
    this.#threads = new ThreadCache(this.#store, cacheBytes);
  }

  /** The id of the thread's run, for the store's own calls and for the command. */
  runIdOf(threadId: string): string {
    return runIdOf(checkThreadId(threadId));
  }

  #on<T>(operation: string, threadId: unknown, work: (thread: Thread) => Promise<T>): Promise<T> {
    const id = checkThreadId(threadId);
    return naming(operation, id, this.#threads.use(id, work));
  }

  async put(
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    newVersions: ChannelVersions,
  ): Promise<RunnableConfig> {
    const ns = namespaceOf(config);
    const parent = checkText("checkpoint_id", config.configurable?.checkpoint_id ?? "") || undefined;
    const id = checkText("checkpoint.id", checkpoint?.id);
    await this.#on("put", config.configurable?.thread_id, (thread) => {
      const caller = this.#callers.ofCheckpoint(config, thread.id, ns, id, metadata);
      const place = { ns, parent, isLatest: caller.turn !== undefined };
      return thread.write(
        "checkpoint",
        caller,
        prepareCheckpoint(this.serde, place, checkpoint, metadata, newVersions),
      );
    });
    return configOf(config.configurable?.thread_id, ns, id);
  }

  async putWrites(config: RunnableConfig, writes: PendingWrite[], taskId: string, taskPath?: string): Promise<void> {
    const ns = namespaceOf(config);
    const id = checkText("checkpoint_id", config.configurable?.checkpoint_id);
    const head = { kind: "writes", ns, id, task: checkText("taskId", taskId), path: taskPath || undefined } as const;
    await this.#on("putWrites", config.configurable?.thread_id, (thread) => {
      const caller = this.#callers.ofWrites(config, thread.id, ns);
      return thread.write("writes", caller, prepareWrites(this.serde, { ...head, unfencedBy: caller.writer }, writes));
    });
  }

  async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
    const threadId = config.configurable?.thread_id;
    if (threadId === undefined) return undefined;
    const ns = namespaceOf(config);
    return this.#on("getTuple", threadId, (thread) =>
      thread.read(async () => {
        const step = await stepAt(thread, config);
        const tuple = await tupleOf(this.serde, thread, threadId, step);
        if (this.#callers.invocation(config, thread.id, ns)) return tuple;
        const isFork = tuple !== undefined && getCheckpointId(config) !== "";
        this.#callers.noteRead(config, tuple, await Turn.begin(thread.log, thread.id, ns, step, isFork));
        return tuple;
      }),
    );
  }

  /** Newest first within a thread. Without a thread id, it goes through all, from the one last used. */
  async *list(config: RunnableConfig, options: CheckpointListOptions = {}): AsyncGenerator<CheckpointTuple> {
    const { thread_id: given, checkpoint_ns: ns, checkpoint_id: only } = config.configurable ?? {};
    const conditions = Object.entries(options.filter ?? {});
    let left = options.limit ?? Infinity;
    if (left <= 0) return;
    const load = async (thread: Thread, threadId: unknown, { ns, id }: Step): Promise<CheckpointTuple | undefined> => {
      const step = await thread.log.step(ns, id);
      if (step?.checkpoint && conditions.length > 0) {
        const metadata: Record<string, unknown> = await metadataOf(this.serde, thread, step.checkpoint);
        if (!conditions.every(([key, value]) => isDeepStrictEqual(metadata?.[key], value))) return undefined;
      }
      return tupleOf(this.serde, thread, threadId, step);
    };
    for await (const threadId of given === undefined ? this.#threadIds() : [given]) {
      // Not from the cache, which would drop a long history between two checkpoints and have it read again for each.
      const thread = new Thread(this.#store, checkThreadId(threadId));
      const read = <T>(work: () => Promise<T>): Promise<T> => naming("list", thread.id, thread.attempt(work));
      const bound = options.before?.configurable?.checkpoint_id || undefined;
      for (let before = bound && (await read(() => thread.log.rank(ns, bound))); ; ) {
        const steps = await read(() => thread.log.stepsBefore(ns ?? undefined, before));
        for (const step of steps) {
          const tuple = step.id === (only || step.id) && (await read(() => load(thread, threadId, step)));
          if (tuple) yield tuple;
          if (tuple && --left <= 0) return;
        }
        before = steps.map(rankOf).at(-1);
        if (before === undefined || before <= only) break;
      }
    }
  }

  async *#threadIds(): AsyncGenerator<string> {
    for await (const { runId, labels } of this.#store.scanRuns({ flowName: FLOW_NAME })) {
      // The label is cut if the id is long.
      const label = labels?.thread;
      const id =
        label !== undefined && runIdOf(label) === runId
          ? label
          : ((await this.#store.loadRun(runId)) as StoredThread | undefined)?.threadId;
      if (typeof id === "string" && runIdOf(id) === runId) yield id;
    }
  }

  override async getDeltaChannelHistory(options: {
    config: RunnableConfig;
    channels: string[];
  }): Promise<Record<string, DeltaChannelHistory>> {
    const { config, channels } = options;
    return this.#on("getDeltaChannelHistory", config.configurable?.thread_id, (thread) =>
      thread.read(async () => {
        const histories = new Map<string, DeltaChannelHistory>(channels.map((channel) => [channel, { writes: [] }]));
        const step = await stepAt(thread, config);
        const isPruned = !step?.checkpoint && thread.log.window.floor > 1 && getCheckpointId(config) !== "";
        const inherited = step?.checkpoint
          ? await inheritance(thread.log, step, (name) => histories.has(name), histories.size)
          : [];
        if (!inherited || isPruned)
          throw damaged("a delta channel needs a checkpoint that was pruned while it was in use");
        for (const { channel, task, ref } of inherited.reverse()) {
          const history = histories.get(channel) as DeltaChannelHistory;
          const value = await deserialize(this.serde, thread, ref);
          if (task === undefined) history.seed = value;
          else history.writes.push([task, channel, value]);
        }
        return Object.fromEntries(histories);
      }),
    );
  }

  async deleteThread(threadId: string): Promise<void> {
    return this.#on("deleteThread", threadId, (thread) => thread.inOrder(() => thread.remove()));
  }

  /** Drops all but the newest `keep` checkpoints of each namespace, and the subgraph calls that the dropped ones made. */
  async pruneHistory(threadId: string, options: { keep: number }): Promise<{ removed: number }> {
    checkFields(options, ["keep"]);
    const { keep } = options;
    if (!Number.isInteger(keep) || keep < 1) throw invalid("keep", "a whole number that is 1 or more");
    return { removed: await this.#on("pruneHistory", threadId, (thread) => thread.inOrder(() => prune(thread, keep))) };
  }

  /**
   * Runs `work` once no other `withThread`, in any process, holds the thread. It is not re-entrant. The signal that
   * `work` gets aborts if the thread's run is cancelled or the claim is lost. The options bound only the wait.
   */
  async withThread<T>(
    threadId: string,
    work: (signal: AbortSignal) => T,
    options: WaitOptions = {},
  ): Promise<Awaited<T>> {
    if (typeof work !== "function") throw invalid("work", "a function");
    checkFields(options, ["signal", "timeoutMs"]);
    const { timeoutMs = Infinity } = options;
    if (typeof timeoutMs !== "number" || !(timeoutMs >= 0)) throw invalid("timeoutMs", "a number that is 0 or more");
    const outcome = await this.#on("withThread", threadId, (thread) => thread.hold(work, options));
    if (outcome.status === "rejected") throw outcome.reason;
    return outcome.value;
  }
}
