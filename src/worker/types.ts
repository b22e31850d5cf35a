// The public types of `runstore/worker`.

import type * as Store from "../index.js";

// biome-ignore lint/suspicious/noExplicitAny: a type parameter that is both taken and given fits no other type.
type Any = any;
export type AnyStore = Store.RunStore<Any, Any, Any>;
export type AnyFlow = Flow<Any, unknown>;

export interface RetryPolicy {
  /** 1 or more, or `Infinity`. The default is 3. */
  maxAttempts?: number;
  /** The first delay, 1 s by default. It doubles up to `maxDelayMs`, 5 minutes by default, and gets up to 25% more. */
  delayMs?: number;
  maxDelayMs?: number;
}

/** The part of https://standardschema.dev that the worker uses. Zod, Valibot and ArkType implement it. */
export interface StandardSchema<Given = unknown, Checked = Given> {
  readonly "~standard": {
    readonly validate: (value: unknown) => SchemaResult | Promise<SchemaResult>;
    readonly types?: { readonly input: Given; readonly output: Checked } | undefined;
  };
}
type SchemaIssue = { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined };
type SchemaResult = { value?: unknown; issues?: readonly SchemaIssue[] | undefined };

export interface FlowOptions<Schema = StandardSchema> {
  /** Checks the input at `start`, and again at the worker. The flow gets what it returns. */
  schema?: Schema;
  /** The default for the flow's steps. */
  retry?: RetryPolicy;
  /** A run keeps the version that it started with, and reads it as `ctx.version`. */
  version?: string | number;
}

export interface Flow<Input = unknown, Result = unknown> {
  readonly name: string;
  readonly options: Readonly<FlowOptions>;
  readonly run: (ctx: FlowContext, input: Any) => Result | PromiseLike<Result>;
  readonly start: <S extends AnyStore>(
    store: S,
    ...rest: InputAnd<Input, Parameters<S["enqueue"]>[1] & Pick<Store.Run, "labels">>
  ) => Promise<RunHandle<Result> & { readonly created: boolean }>;
  readonly handle: (store: AnyStore, runId: string) => RunHandle<Result>;
}

type InputAnd<I, Options> = undefined extends I ? [input?: I, options?: Options] : [input: I, options?: Options];

export interface RunHandle<Result = unknown> {
  readonly runId: string;
  /** Waits for the run to end. Rejects with its error, whose `step` names the step or child that it came from. */
  result(options?: Store.WaitOptions): Promise<Result>;
  /** Cancels the run and its descendants. */
  cancel(options?: Omit<Store.CancelOptions, "tree">): Promise<Store.CancelResult>;
  send(name: string, payload?: unknown, options?: Store.SendOptions): Promise<void>;
}

/** A flow's function runs again from the top after each wait or crash. These calls then give their recorded outcomes. */
export interface FlowContext extends Readonly<Pick<FlowRun, "runId" | "version">> {
  /** Runs `work`, with retries, and records its value or its last error under this name. */
  step<T>(name: string, work: (step: StepContext) => T | PromiseLike<T>, options?: StepOptions): Promise<T>;
  /** Waits for so many milliseconds, or until a date. */
  sleep(name: string, duration: number | Date): Promise<void>;
  /** Takes the next message of this name. Gives `undefined` if none was sent within `timeoutMs`. */
  waitFor<T = unknown>(name: string, options?: { timeoutMs?: undefined }): Promise<Store.Message<T>>;
  waitFor<T = unknown>(name: string, options: { timeoutMs?: number }): Promise<Store.Message<T> | undefined>;
  /** Starts a run of `flow` once, and gives its result or throws its error. */
  child<I, Result>(name: string, flow: Flow<I, Result>, ...rest: InputAnd<NoInfer<I>, ChildOptions>): Promise<Result>;
}

export interface ChildOptions extends Omit<Store.QueueOptions, "cancelWithParent">, Pick<Store.Run, "labels"> {
  /** Lets the child go on if its parent fails. A cancel still ends it. */
  detached?: boolean;
}

export interface StepOptions {
  retry?: RetryPolicy;
  /** The limit on each attempt. The default is none. */
  timeoutMs?: number;
}

/** What one attempt of a step gets. Its writes are refused once the attempt has ended. */
export interface StepContext extends Pick<Store.LiveRun, "writeOutput" | "appendOutput" | "appendEvents"> {
  readonly runId: string;
  readonly attempt: number;
  /** Aborts at the timeout, at a cancel, when the run ends or is lost, and after the grace period of a stop. */
  readonly signal: AbortSignal;
  /** The same for every attempt of this step, and for no other step or run. */
  readonly idempotencyKey: string;
  /** Adds to the run's metrics, in the write that ends this attempt. */
  add(metrics: Readonly<Record<string, number | undefined>>): void;
  /** On files only, as are the next two. */
  workspaceDir(name: string, options?: Store.WorkspaceOptions): Promise<string>;
  scratchDir(): Promise<string>;
  /** The process and its descendants are stopped unless this attempt succeeds. */
  trackProcess(pid: number | undefined): Promise<void>;
}

export interface WorkerOptions {
  flows: readonly AnyFlow[];
  /** The most runs to work on at once. The default is 1. */
  slots?: number;
  /** Hears of the store's failures, which the worker outlives. The default prints one line. */
  onError?: (error: Error) => void;
}

export interface Worker extends AsyncDisposable {
  /** Lets running steps end, and gives their runs back. After `graceMs`, 30 s by default, it aborts the steps. */
  stop(options?: { graceMs?: number }): Promise<void>;
}

export interface FlowRun extends Store.Run {
  input?: unknown;
  result?: unknown;
  version?: string | number;
  /** The error that failed the run, and the step or child that it came from. */
  failure?: { step?: string; error: Error };
  phases?: Record<string, PhaseRecord>;
  $runstore?: Store.StoreData;
}

/** What is stored of one call of `ctx`. docs/format.md explains each field. */
export interface PhaseRecord {
  kind: "step" | "sleep" | "message" | "child";
  status: "running" | "waiting" | "completed" | "failed" | "cancelled";
  startedAt: number;
  endedAt?: number;
  /** The outcome's place in the replay. A record without one has no outcome yet, or is to be tried again. */
  order?: number;
  result?: unknown;
  error?: string;
  thrown?: Error;
  until?: number;
  runId?: string;
  attempt?: number;
  attemptAt?: number;
  attempts?: { startedAt: number; endedAt: number; error: string; died?: true }[];
  retries?: number;
}
