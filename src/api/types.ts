import type { Readable } from "node:stream";
import type { ClaimOptions, RecoverOptions, RunOwner } from "../core/claims/rules.js";
import type { Problem, WaitOptions } from "../core/index.js";
import type { FollowOutputOptions, OutputChunk } from "../core/outputs/follow.js";
import type { OutputPage, ReadOutputOptions } from "../core/outputs/paging.js";
import type { OutputData, OutputInfo, OutputOptions, OutputResult } from "../core/outputs/rules.js";
import type { Explanation, GroupInfo } from "../core/queue/explain.js";
import type { LimitsChange, StoredLimits } from "../core/queue/limits.js";
import type { CheckpointOptions, Message, ReceiveOptions } from "../core/queue/messages.js";
import type { MetricOptions } from "../core/queue/metrics.js";
import type {
  CancelOptions,
  CancelResult,
  ClaimNextOptions,
  EnqueueOptions,
  QueueOptions,
  RequeueOptions,
  SuspendOptions,
} from "../core/queue/requests.js";
import type { Schedule, ScheduleOptions } from "../core/queue/schedules.js";
import type { Metrics } from "../core/queue/state.js";
import type { CancelRequest } from "../core/queue/transitions.js";
import type { DeleteOptions, PruneOptions, PruneResult, Retention } from "../core/retention/policy.js";
import type { Removal } from "../core/retention/refusals.js";
import type { Page, Query, RunChange } from "../core/runs/query.js";
import type { NewRun, Run, RunInput, RunPatch, SaveOptions, Status, UpdateOptions } from "../core/runs/run.js";
import type { SearchHit } from "../core/runs/search.js";
import type { RunSize } from "../core/runs/size.js";
import type { RunSummary } from "../core/runs/summary.js";
import type { RunUsage } from "../core/runs/usage.js";
import type { EventRecord, ReadEventsOptions } from "../core/trace/reader.js";
import type { VerifyOptions, VerifyResult } from "../core/verify.js";
import type { AnyMessages, MessageName, MessageOf, SendArguments, StoredEvent } from "./payloads.js";

export interface StoreOptions {
  /** `power`, the default, syncs each write to the disk. `process` survives any kill, but not a power cut. */
  durability?: "power" | "process";
  /** Refuses every write, the index's own repairs included. */
  readOnly?: boolean;
  /** Refuses a store that does not exist yet, and a folder that holds other files and no runs. */
  mustExist?: boolean;
  /** Hears of skipped files, stolen locks and what retention removed. By default, losses are process warnings. */
  onWarning?: (warning: Problem) => void;
  locks?: {
    /** How long to wait for a lock. The default, 45 s, outlasts a lease. */
    timeoutMs?: number;
    /** How long an owner on another host or in another container may go without a sign of life. 0 means for ever. */
    leaseMs?: number;
  };
  outputs?: OutputOptions;
  /** For `openStore`. `auto`, the default, makes quick system calls in place. `pool` sends all to Node's thread pool. */
  io?: "auto" | "pool";
}

/** The right to write one run. */
export interface LiveRun<R extends Run = Run, M extends object = AnyMessages, E extends object = object>
  extends AsyncDisposable {
  /** The run with every acknowledged checkpoint. */
  readonly run: Readonly<R>;
  /** 1 at first. A crash, or a `requeue` with an error, raises it. */
  readonly attempt: number;
  /** The sums of all acknowledged additions. */
  readonly metrics: Metrics;
  /** Aborts when a cancel is requested, and when the claim ends in any way. Its reason is a `RunStoreError`. */
  readonly signal: AbortSignal;
  /** Stores only the change. Fields replace, `phases` merges by key, and `undefined` removes. */
  checkpoint(patch: RunPatch<R>, options?: CheckpointOptions<MessageName<M>>): Promise<void>;
  /** Ends the run and the claim. */
  finish(status: Exclude<Status, "running">, patch?: RunPatch<R>, options?: WaitOptions & MetricOptions): Promise<R>;
  /** Ends the claim and queues the run: a retry if there is an error, else a sleep. With no attempt left, the run fails. */
  requeue(options?: RequeueOptions<RunPatch<R>>): Promise<R>;
  /** Ends the claim. The run is queued as soon as one of the conditions holds, even if it holds already. */
  suspend(options: SuspendOptions<RunPatch<R>, MessageName<M>>): Promise<R>;
  /** The next message of this name. The next checkpoint, `finish`, `requeue` or `suspend` consumes it, unless that reports a failure. */
  receive<N extends MessageName<M>>(name: N, options: ReceiveOptions & { wait: true }): Promise<Message<M[N]>>;
  receive<N extends MessageName<M>>(name: N, options?: ReceiveOptions): Promise<Message<M[N]> | undefined>;
  /** The same, but the message stays the next until a checkpoint names it in `consume`. */
  peek<N extends MessageName<M>>(name: N, options: ReceiveOptions & { wait: true }): Promise<Message<M[N]>>;
  peek<N extends MessageName<M>>(name: N, options?: ReceiveOptions): Promise<Message<M[N]> | undefined>;
  /** The store's call for this run. Like the next three, it writes nothing once the claim has ended. */
  writeOutput(name: string, data: OutputData, options?: WaitOptions): Promise<OutputResult>;
  appendOutput(name: string, data: OutputData, options?: WaitOptions): Promise<OutputResult>;
  appendEvents(events: readonly E[], options?: WaitOptions): Promise<void>;
  /** Enqueues a child of this run. */
  enqueue(run: NewRun<R>, options?: EnqueueOptions<R>): Promise<{ run: R; created: boolean }>;
  /** Ends the claim. An unfinished run goes back into the queue if it came from there, and is paused otherwise. */
  release(options?: WaitOptions): Promise<void>;
}

/** What every back end offers. `R` is the type of its runs, `E` that of their events, and `M` gives each message's payload by name. */
export interface RunStore<R extends Run = Run, E extends object = object, M extends object = AnyMessages>
  extends AsyncDisposable {
  /** Saves a copy of the whole run, stamped with `updatedAt`, and returns it. */
  saveRun(run: RunInput<R>, options?: SaveOptions): Promise<R>;
  /** Undefined if there is no such run. A damaged one throws. */
  loadRun(runId: string, options?: WaitOptions): Promise<R | undefined>;
  /** Reads, changes and writes under one lock. `change` is called again if it moves the run to another flow. */
  updateRun(runId: string, change: (run: R) => R, options?: UpdateOptions): Promise<R>;
  /** Removes a run with all that belongs to it, or says why it stays. */
  deleteRun(runId: string, options?: DeleteOptions<R>): Promise<Removal>;
  /** Undefined if there is no such run. */
  getSummary(runId: string, options?: WaitOptions): Promise<RunSummary | undefined>;
  /** A page of summaries, newest first. */
  listRuns(query?: Query): Promise<Page>;
  /** Every matching summary, newest first. */
  scanRuns(query?: Query): AsyncIterable<RunSummary>;
  /** The matching runs that have this text in a value, in any letter case, newest first. `limit` counts hits. */
  searchRuns(text: string, query?: Query): AsyncIterable<SearchHit>;
  countRuns(query?: Query): Promise<number>;
  /** How many runs match and how much room they take, in order of flow and status. `limit` plays no part. */
  getUsage(query?: Query): Promise<RunUsage[]>;
  /** The matching runs that take the most room, each with what takes it. `limit` is 50 by default. */
  getLargestRuns(query?: Query): Promise<RunSize[]>;

  /** The stored policy. Without one, no run is ever removed unasked. */
  getRetention(options?: WaitOptions): Promise<Retention | undefined>;
  /** Replaces the stored policy, which the saves of every process then follow. `{}` turns retention off. */
  setRetention(policy: Retention, options?: WaitOptions): Promise<void>;
  /** Removes the runs that are past the policy's limits, and clears what dead processes and ended runs have left. */
  prune(options?: PruneOptions): Promise<PruneResult>;
  /** Reads the whole store, and names all that is damaged, stray or unindexed. Only a repair writes. */
  verify(options?: VerifyOptions): Promise<VerifyResult>;

  /** Creates or replaces an output in one step. It is stored whole, or refused if the run has no room for it. */
  writeOutput(runId: string, name: string, data: OutputData, options?: WaitOptions): Promise<OutputResult>;
  /** Adds to an output, or starts it. Each piece can be read at once, and stays if the writer dies. */
  appendOutput(runId: string, name: string, data: OutputData, options?: WaitOptions): Promise<OutputResult>;
  /** A page of an output as text. It never splits a character. */
  readOutput(runId: string, name: string, options?: ReadOutputOptions): Promise<OutputPage>;
  /** The bytes that the output has now. Read the stream to its end, or destroy it. */
  openOutput(runId: string, name: string, options?: WaitOptions): Promise<Readable>;
  /** In order of name. */
  listOutputs(runId: string, options?: WaitOptions): Promise<OutputInfo[]>;
  /** The output's text as it is written, until the run has ended. The output need not exist yet. */
  followOutput(runId: string, name: string, options?: FollowOutputOptions): AsyncIterable<OutputChunk>;
  /** Removes one output, and frees its share of the quota. */
  deleteOutput(runId: string, name: string, options?: WaitOptions): Promise<Removal>;
  appendEvents(runId: string, events: readonly E[], options?: WaitOptions): Promise<void>;
  /**
   * Appends only if `cursor` is that of the run's newest event, or is undefined and the run has none. Otherwise throws
   * CONDITION_FAILED. Returns the cursor of the last event that it appended.
   */
  appendEventsAfter(
    runId: string,
    cursor: string | undefined,
    events: readonly E[],
    options?: WaitOptions,
  ): Promise<string>;
  /** Removes the event that came with this cursor and all before it. The later ones keep their cursors. */
  dropEvents(runId: string, through: string, options?: WaitOptions): Promise<void>;
  /** The run's events, oldest first, each with the cursor to resume after it. */
  readEvents(runId: string, options?: ReadEventsOptions): AsyncIterable<EventRecord<StoredEvent<E>>>;

  /** Takes the sole right to write a run, and sets it running. Throws if a living process has it. */
  claimRun(runId: string, options?: ClaimOptions<R>): Promise<LiveRun<R, M, E>>;
  /** Who has claimed the run, dead or alive. Undefined if nobody has, or there is no such run. */
  getOwner(runId: string, options?: WaitOptions): Promise<RunOwner | undefined>;
  /** Aborts the owner's `signal`, now or when the run is next claimed. Does nothing to a completed run. */
  requestCancel(runId: string, reason?: string, options?: WaitOptions): Promise<void>;
  /** The request that no owner has served yet, if there is one. */
  getCancelRequest(runId: string, options?: WaitOptions): Promise<CancelRequest | undefined>;
  /** Ends the run as cancelled: at once if it has no living owner, and otherwise when its owner stops or dies. */
  cancelRun(runId: string, options?: CancelOptions<R>): Promise<CancelResult>;
  /** Stores a queued run. Given the id of a run that has stopped without completing, queues that one again. */
  enqueue(run: NewRun<R>, options?: EnqueueOptions<R>): Promise<{ run: R; created: boolean }>;
  /** Enqueues in this order. On PostgreSQL all or none are stored; on files a crash may leave the first few. */
  enqueueMany(
    batch: readonly { run: NewRun<R>; options?: QueueOptions }[],
    options?: WaitOptions,
  ): Promise<{ run: R; created: boolean }[]>;
  /** Changes the limits that bind every worker for a group, or for each group with a prefix such as `tenant:*`. */
  setLimits(group: string, limits: LimitsChange, options?: WaitOptions): Promise<void>;
  /** The stored limits, by group or prefix. */
  getLimits(options?: WaitOptions): Promise<StoredLimits>;
  /** The groups that have unfinished runs or limits, in order of name. */
  getGroups(options?: WaitOptions): Promise<GroupInfo[]>;
  /** Why a run is not running now. */
  explainRun(runId: string, options?: WaitOptions): Promise<Explanation>;
  /** Stores a schedule, which workers of its flow then fire. Given `paused` alone, changes only that. */
  setSchedule(
    name: string,
    schedule: ScheduleOptions<R> | { paused: boolean },
    options?: WaitOptions,
  ): Promise<Schedule<R>>;
  /** In order of name. */
  listSchedules(options?: WaitOptions): Promise<Schedule<R>[]>;
  /** Enqueues one run of the schedule now. Its id is the result's `lastRunId`. */
  runSchedule(name: string, options?: WaitOptions): Promise<Schedule<R>>;
  /** The runs that it has made stay. A schedule that does not exist is no error. */
  deleteSchedule(name: string, options?: WaitOptions): Promise<void>;
  /** Claims the due run with the highest priority, then the earliest time. That may be a dead worker's. */
  claimNext(options: ClaimNextOptions & { wait: true }): Promise<LiveRun<R, M, E>>;
  claimNext(options?: ClaimNextOptions): Promise<LiveRun<R, M, E> | undefined>;
  /** Stores a message for the run's owner, now or later, and wakes the run if it waits for one of that name. */
  sendMessage<N extends MessageName<M>>(runId: string, name: N, ...rest: SendArguments<M, N>): Promise<void>;
  /** The messages that no write has consumed, oldest first. */
  listMessages(runId: string, options?: WaitOptions): Promise<MessageOf<M>[]>;
  /** Resolves once the run is no longer running, queued or waiting. */
  waitForRun(runId: string, options?: WaitOptions): Promise<R>;
  /** The matching runs, then every change to them. */
  watchRuns(query?: Query): AsyncIterable<RunChange>;
  /** Ends the attempt of each running run whose owner is proven dead: the run is queued again, or fails as crashed. */
  recoverRuns(options?: RecoverOptions): Promise<{ recovered: string[] }>;

  /** Waits for pending calls, ends watches and releases claims. */
  close(): Promise<void>;
}

/** A store in a folder, with what belongs to one machine. */
export interface FileRunStore<R extends Run = Run, E extends object = object, M extends object = AnyMessages>
  extends RunStore<R, E, M> {
  /** The absolute path of the runs folder. */
  readonly dir: string;

  /** A private folder for the run's temporary files. It is removed once the run has ended and its processes are gone. */
  scratchDir(runId: string, options?: WaitOptions): Promise<string>;
  /** The run's workspace of this name, which is made if it is missing. It stays until it or the run is removed. */
  workspaceDir(runId: string, name: string, options?: WorkspaceOptions): Promise<string>;
  /** The workspaces that the run has made or joined. It asks git about each worktree. */
  listWorkspaces(runId: string, options?: WaitOptions): Promise<WorkspaceInfo[]>;
  /** Removes a workspace, or says why it stays. One that is already gone counts as removed. */
  removeWorkspace(runId: string, name: string, options?: RemoveWorkspaceOptions): Promise<Removal>;
  /** Counts a process, the group that it leads and its descendants as the run's. Call it right after starting one. */
  trackProcess(runId: string, pid: number, options?: WaitOptions): Promise<void>;
  /** Ends the run's tracked processes and their descendants, with SIGTERM and after 2 s with SIGKILL. */
  stopProcesses(runId: string, options?: StopProcessesOptions): Promise<StopProcessesResult>;
}

type Synchronous<T> = {
  [K in keyof T]: T[K] extends (...args: infer A) => Promise<infer V> ? (...args: A) => V : T[K];
};

export interface LiveRunSync<R extends Run = Run, M extends object = AnyMessages, E extends object = object>
  extends Synchronous<
      Omit<LiveRun<R, M, E>, "run" | "receive" | "peek" | "writeOutput" | "appendOutput" | typeof Symbol.asyncDispose>
    >,
    Disposable {
  readonly run: Readonly<R>;
  receive<N extends MessageName<M>>(name: N, options?: WaitOptions): Message<M[N]> | undefined;
  peek<N extends MessageName<M>>(name: N, options?: WaitOptions): Message<M[N]> | undefined;
  writeOutput(name: string, data: string | Uint8Array, options?: WaitOptions): OutputResult;
  appendOutput(name: string, data: string | Uint8Array, options?: WaitOptions): OutputResult;
}

/** What streams or waits for another process, and so has no synchronous form. */
type AsyncOnly = "waitForRun" | "watchRuns" | "openOutput" | "followOutput" | typeof Symbol.asyncDispose;

export interface FileRunStoreSync<R extends Run = Run, E extends object = object, M extends object = AnyMessages>
  extends Synchronous<
      Omit<
        FileRunStore<R, E, M>,
        | AsyncOnly
        | "scanRuns"
        | "searchRuns"
        | "claimRun"
        | "claimNext"
        | "sendMessage"
        | "writeOutput"
        | "appendOutput"
        | "readEvents"
      >
    >,
    Disposable {
  scanRuns(query?: Query): Iterable<RunSummary>;
  searchRuns(text: string, query?: Query): Iterable<SearchHit>;
  writeOutput(runId: string, name: string, data: string | Uint8Array, options?: WaitOptions): OutputResult;
  appendOutput(runId: string, name: string, data: string | Uint8Array, options?: WaitOptions): OutputResult;
  readEvents(runId: string, options?: Omit<ReadEventsOptions, "follow">): Iterable<EventRecord<StoredEvent<E>>>;
  claimRun(runId: string, options?: ClaimOptions<R>): LiveRunSync<R, M, E>;
  claimNext(options?: Omit<ClaimNextOptions, "wait">): LiveRunSync<R, M, E> | undefined;
  sendMessage<N extends MessageName<M>>(runId: string, name: N, ...rest: SendArguments<M, N>): void;
}

export interface WorkspaceInfo {
  name: string;
  path: string;
  /** Says what git has not saved of a worktree, or why that cannot be told. */
  unsavedWork?: string;
}

export interface WorkspaceOptions extends WaitOptions {
  /** A folder in a git repository. The workspace is made a worktree of it, by default detached at its HEAD. */
  worktreeOf?: string;
  /** The branch, tag or commit that a new worktree starts at. */
  ref?: string;
  /** The branch that the worktree is on. A new one starts at `ref`, and one that exists is taken as it is. */
  branch?: string;
  /** Lets git run its filters and hooks and use the network, as Git LFS and partial clones need. */
  trusted?: boolean;
  /** Other runs that are to have the same workspace under this name. If one of them has it already, this run joins. */
  shareWith?: string | readonly string[];
}

export interface RemoveWorkspaceOptions extends WaitOptions {
  /** First ends the run's tracked processes and their descendants. */
  stopProcesses?: boolean;
  /** Gives up uncommitted work, and goes on where a private record is lost. A folder that is in use still stays. */
  force?: boolean;
}

export interface StopProcessesOptions extends WaitOptions {
  /** Stops only these tracked processes and their descendants. A pid that is not tracked is left alone. */
  pids?: readonly number[];
  /** Forgets the processes that were tracked on another machine, in another container or by another user. */
  force?: boolean;
}

/** `detail` says which process may still be running, and why. */
export type StopProcessesResult = { stopped: true } | { stopped: false; detail: string };
