import type { AnyMessages, MessageName } from "../api/payloads.js";
import type { RunStore } from "../api/types.js";
import type { WaitOptions } from "../core/index.js";
import type { SendOptions } from "../core/queue/messages.js";
import type { EnqueueOptions, QueueOptions } from "../core/queue/requests.js";
import type { NewRun, Run } from "../core/runs/run.js";
import type { PostgresClient } from "./connection/borrowed.js";

export interface ClientOptions {
  /** Makes the write on this connection, in the transaction that it is in. It takes effect when the caller commits. */
  client?: PostgresClient;
}

/** A `RunStore` whose `enqueue`, `enqueueMany` and `sendMessage` can join a transaction of the caller's. */
export type PostgresRunStore<R extends Run = Run, E extends object = object, M extends object = AnyMessages> = RunStore<
  R,
  E,
  M
> & {
  enqueue(run: NewRun<R>, options: EnqueueOptions<R> & ClientOptions): Promise<{ run: R; created: boolean }>;
  enqueueMany(
    batch: readonly { run: NewRun<R>; options?: QueueOptions }[],
    options: WaitOptions & ClientOptions,
  ): Promise<{ run: R; created: boolean }[]>;
  sendMessage<N extends MessageName<M>>(
    runId: string,
    name: N,
    payload: M[N],
    options: SendOptions & ClientOptions,
  ): Promise<void>;
};
