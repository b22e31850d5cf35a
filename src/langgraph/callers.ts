// Telling which turn a call belongs to. LangGraph gives a saver no id for that, but it passes some objects along:
//
// - An invocation makes an AbortSignal of its own, which is in the config of each of its calls.
// - A subgraph makes another, but inherits the function `writer`, by which it joins its root graph's turn.
// - `updateState` hands the `parents` of the metadata that it read to `put`, and uses one config for all that it stores.

import { randomBytes } from "node:crypto";
import type { RunnableConfig } from "@langchain/core/runnables";
import type { CheckpointMetadata, CheckpointTuple } from "@langchain/langgraph-checkpoint";
import type { Turn } from "./turn.js";

/** Who makes a write. */
export interface Caller {
  readonly turn?: Turn;
  /** Names the writes that were stored before their turn was known. */
  readonly writer?: string;
  /** Whether the checkpoint comes from `updateState`. */
  readonly isUpdate?: boolean;
}

const streamWriterOf = (config: RunnableConfig): object | undefined => (config as { writer?: object }).writer;

/** Only an invocation's config has a `writer`. The signal of any other is the user's, who may use it again. */
const signalOf = (config: RunnableConfig): AbortSignal | undefined =>
  typeof streamWriterOf(config) === "function" ? config.signal : undefined;

export class Callers {
  private readonly invocations = new WeakMap<object, Turn>();
  private readonly roots = new WeakMap<object, Turn>();
  private readonly updates = new WeakMap<object, { readonly turn: Turn; readonly readId: string }>();
  private readonly writers = new WeakMap<RunnableConfig, string>();

  /** The turn of the invocation that this config is from, once that has read the thread. */
  invocation(config: RunnableConfig, threadId: string, ns: string): Turn | undefined {
    const signal = signalOf(config);
    if (!signal) return undefined;
    const root = ns === "" ? undefined : this.roots.get(streamWriterOf(config) as object);
    const turn = this.invocations.get(signal) ?? root;
    if (turn?.threadId !== threadId) return undefined;
    this.invocations.set(signal, turn);
    return turn;
  }

  /** Any read outside an invocation may be the start of an update. */
  noteRead(config: RunnableConfig, tuple: CheckpointTuple | undefined, turn: Turn): void {
    const signal = signalOf(config);
    const parents = tuple?.metadata?.parents;
    if (signal) {
      turn.signal = signal;
      this.invocations.set(signal, turn);
      if (turn.ns === "") this.roots.set(streamWriterOf(config) as object, turn);
    } else if (parents && typeof parents === "object") {
      this.updates.set(parents, { turn, readId: tuple.checkpoint.id });
    }
  }

  ofCheckpoint(config: RunnableConfig, threadId: string, ns: string, id: string, metadata: CheckpointMetadata): Caller {
    const turn = this.invocation(config, threadId, ns);
    if (turn) return { turn };
    const update = this.updates.get(metadata?.parents);
    // Someone may also put a checkpoint that was read back, or into another thread.
    const isItsUpdate = update?.turn.threadId === threadId && update.turn.ns === ns && update.readId !== id;
    if (isItsUpdate) return { turn: update.turn, writer: this.writers.get(config) };
    return { isUpdate: metadata?.source === "update" && !update };
  }

  ofWrites(config: RunnableConfig, threadId: string, ns: string): Caller {
    const turn = this.invocation(config, threadId, ns);
    if (turn) return { turn };
    const writer = this.writers.get(config) ?? randomBytes(4).toString("hex");
    this.writers.set(config, writer);
    return { writer };
  }
}
