// What the facade asks of a back end. Every argument has been checked, and errors get their public form afterwards.

import type { ClaimedRun } from "../core/claims/claimed-run.js";
import type { ClaimRequest, RecoverRequest, RunOwner } from "../core/claims/rules.js";
import type { Reads } from "../core/data/range-reads.js";
import type { RunId, WaitOptions, Warn, WriteOptions } from "../core/index.js";
import type { AppendPart, OutputInfo, OutputLimits, OutputName, OutputResult } from "../core/outputs/rules.js";
import type { Edit } from "../core/outputs/truncate.js";
import type { Cancellation } from "../core/queue/decisions.js";
import type { Explanation, GroupInfo } from "../core/queue/explain.js";
import type { StoredLimits } from "../core/queue/limits.js";
import type { NewMessage, StoredMessage } from "../core/queue/messages.js";
import type { CancelResult, Enqueued, EnqueueRequest, NextRequest } from "../core/queue/requests.js";
import type { Schedule, ScheduleChange } from "../core/queue/schedules.js";
import type { MessagePositions } from "../core/queue/state.js";
import type { CancelRequest, Ending } from "../core/queue/transitions.js";
import type { DeleteOptions, PruneOptions, PruneResult, Retention } from "../core/retention/policy.js";
import type { Removal } from "../core/retention/refusals.js";
import type { Patch } from "../core/runs/patch.js";
import type { Page, RunChange, Selection } from "../core/runs/query.js";
import type { CheckedRun, SaveRequest, UpdateRequest } from "../core/runs/run.js";
import type { Search, SearchHit } from "../core/runs/search.js";
import type { RunSize } from "../core/runs/size.js";
import type { RunSummary } from "../core/runs/summary.js";
import type { RunUsage } from "../core/runs/usage.js";
import type { EventReader, EventRecord } from "../core/trace/reader.js";
import type { Condition } from "../core/trace/trace.js";
import type { VerifyOptions, VerifyResult } from "../core/verify.js";
import type { Transfer } from "./transfer.js";

interface Results<T> {
  sync: T;
  async: Promise<T>;
}

export type Mode = keyof Results<unknown>;
export type Result<M extends Mode, T> = Results<T>[M];

/** Runs one public call: refuses it once the store is closed, and gives its errors their public form. */
export type Caller<M extends Mode> = <T>(operation: string, runId: unknown, start: () => Result<M, T>) => Result<M, T>;

export interface Backend<M extends Mode> {
  readonly outputLimits: OutputLimits;
  readonly warn: Warn;
  /** Whether `enqueue`, `enqueueMany` and `sendMessage` take the option `client`. */
  readonly takesClient?: boolean;

  /** Encodes the run before it first waits, so that the caller may go on changing its objects. */
  saveRun(request: SaveRequest, wait: WaitOptions): Result<M, CheckedRun>;
  loadRun(id: RunId, wait: WaitOptions): Result<M, CheckedRun | undefined>;
  updateRun(id: RunId, change: (run: CheckedRun) => unknown, options: UpdateRequest): Result<M, CheckedRun>;
  getSummary(id: RunId, wait: WaitOptions): Result<M, RunSummary | undefined>;
  deleteRun(id: RunId, options: DeleteOptions): Result<M, Removal>;

  listRuns(selection: Selection, wait: WaitOptions): Result<M, Page>;
  /** The runs as they were at one moment, so that none is skipped or repeated while others write. */
  snapshotRuns(selection: Selection, wait: WaitOptions): Result<M, Iterable<RunSummary>>;
  countRuns(selection: Selection, wait: WaitOptions): Result<M, number>;
  getUsage(selection: Selection, wait: WaitOptions): Result<M, RunUsage[]>;
  getLargestRuns(selection: Selection, wait: WaitOptions): Result<M, RunSize[]>;
  /** Returns a function that gives the hits among the next few runs, and undefined after the last. */
  searchRuns(search: Search, selection: Selection, wait: WaitOptions): () => Result<M, SearchHit[] | undefined>;

  claimRun(id: RunId, request: ClaimRequest, wait: WaitOptions): Result<M, Session<M>>;
  getOwner(id: RunId, wait: WaitOptions): Result<M, RunOwner | undefined>;
  requestCancel(id: RunId, reason: string | undefined, wait: WaitOptions): Result<M, void>;
  getCancelRequest(id: RunId, wait: WaitOptions): Result<M, CancelRequest | undefined>;
  recoverRuns(request: RecoverRequest): Result<M, { recovered: string[] }>;

  /** Takes the run's place in the queue before it first waits. */
  enqueue(request: EnqueueRequest, wait: WriteOptions): Result<M, Enqueued>;
  enqueueMany(requests: readonly EnqueueRequest[], wait: WriteOptions): Result<M, Enqueued[]>;
  /** With no run to hand out, gives the milliseconds after which there may be one although nothing has notified. */
  claimNext(request: NextRequest, wait: WaitOptions): Result<M, Session<M> | number>;
  cancelRun(id: RunId, cancellation: Cancellation, wait: WaitOptions): Result<M, CancelResult>;

  readLimits(wait: WaitOptions): Result<M, StoredLimits>;
  /** Wakes waiting workers. */
  changeLimits(change: (stored: StoredLimits) => StoredLimits, wait: WaitOptions): Result<M, void>;
  getGroups(wait: WaitOptions): Result<M, GroupInfo[]>;
  explainRun(id: RunId, wait: WaitOptions): Result<M, Explanation>;
  /** In order of name. The caller may keep them. */
  readSchedules(wait: WaitOptions): Result<M, Schedule[]>;
  /** Gives what is stored afterwards, and wakes waiting workers. */
  changeSchedule(name: string, change: ScheduleChange, wait: WaitOptions): Result<M, Schedule | undefined>;

  sendMessage(id: RunId, message: NewMessage, wait: WriteOptions): Result<M, void>;
  /** The unread messages, and the consumed ones that have a key, oldest first. */
  readMessages(id: RunId, wait: WaitOptions): Result<M, StoredMessage[]>;

  writeOutput(id: RunId, name: OutputName, edit: Edit, wait: WriteOptions): Result<M, OutputResult>;
  appendOutput(
    id: RunId,
    name: OutputName,
    data: Buffer,
    part: AppendPart,
    wait: WriteOptions,
  ): Result<M, OutputResult>;
  /** Runs `read` over one version of the output. */
  readOutput<T>(id: RunId, name: OutputName, read: (size: number) => Reads<T>, wait: WaitOptions): Result<M, T>;
  listOutputs(id: RunId, wait: WaitOptions): Result<M, OutputInfo[]>;
  deleteOutput(id: RunId, name: OutputName, wait: WaitOptions): Result<M, Removal>;

  /** Asks for the lines only once it has the run's lock, so that more can join them until then. */
  appendEvents(id: RunId, lines: () => Buffer, wait: WriteOptions): Result<M, void>;
  /** Returns the cursor of the last line. */
  appendEventsAfter(id: RunId, condition: Condition, lines: Buffer, wait: WaitOptions): Result<M, string>;
  dropEvents(id: RunId, through: string, wait: WaitOptions): Result<M, void>;
  /** The reader's next page. */
  readEvents(id: RunId, reader: EventReader, wait: WaitOptions): Result<M, EventRecord[]>;

  getRetention(wait: WaitOptions): Result<M, Retention | undefined>;
  setRetention(policy: Retention, wait: WaitOptions): Result<M, void>;
  prune(options: PruneOptions): Result<M, PruneResult>;
  verify(options: VerifyOptions): Result<M, VerifyResult>;

  /** Releases every claim, even if one of them fails. No call is under way. */
  close(): Result<M, void>;
}

/** A back end's side of a claim. Its writes are called one at a time. */
export interface Session<M extends Mode> {
  readonly claimed: ClaimedRun;
  /** Given as the option `FENCE`, it has a write of outputs, events or a child check that this claim still holds. */
  readonly fence: unknown;
  /** Makes the patches durable together, in order. */
  checkpoint(patches: readonly Patch[], wait: WaitOptions): Result<M, void>;
  /** Stores what `stopped` makes of the run with these patches, and gives up the claim. On failure the claim stays. */
  finish(patches: readonly Patch[], wait: WaitOptions, ending: Ending): Result<M, CheckedRun>;
  /** The same without a patch, but the claim ends even if that cannot be written. */
  release(wait: WaitOptions, sawCancel?: boolean): Result<M, void>;
  /** The first message of this name behind the positions. It changes nothing. */
  nextMessage(
    name: string,
    consumed: MessagePositions | undefined,
    wait: WaitOptions,
  ): Result<M, StoredMessage | undefined>;
  /** Brings the signal up to date, for a thread that blocks and so may never get to its timers. */
  heartbeat?(): Result<M, void>;
}

/** What streams, or waits for another process. */
export interface AsyncBackend extends Backend<"async"> {
  readonly transfer: Transfer;
  beginUpload(id: RunId, name: OutputName, wait: WriteOptions): Promise<Upload>;
  openOutput(id: RunId, name: OutputName, wait: WaitOptions): Promise<StoredBytes>;
  /** `readOutput` for a follower. */
  pollOutput<T>(id: RunId, name: OutputName, read: CutReader<T>, wait: WaitOptions): Promise<T>;
  /** Calls `notify` when something may have changed. That only saves waiting for the next poll, so it may miss. */
  subscribe(topic: Topic, notify: () => void): Subscription;
  /** Returns a function to poll, which gives the run once it is not running, queued or waiting. */
  pollRun(id: RunId): (wait: WaitOptions) => Promise<CheckedRun | undefined>;
  openFeed(selection: Selection): Feed;
}

/** A new version of an output that is still arriving. */
export interface Upload {
  /** With `last`, publishes it. */
  advance(edit: Edit, last: boolean): Promise<OutputResult>;
  /** Drops what is unpublished. Never fails. */
  end(): Promise<void>;
}

/** Reads an output that may have been cut under any of the recorded limits. */
export type CutReader<T> = (size: number, limits: readonly number[]) => Reads<T>;

export interface StoredBytes {
  readonly size: number;
  read(position: number, length: number): Promise<Buffer>;
  close?(): Promise<void>;
}

/** Without an id, any run's. That of an output takes in its run's. */
export type Topic =
  | { readonly kind: "run"; readonly id?: RunId }
  | { readonly kind: "queue"; readonly id?: undefined }
  | { readonly kind: "events" | "messages"; readonly id: RunId }
  | { readonly kind: "output"; readonly id: RunId; readonly name: OutputName };

export interface Subscription {
  /** Called before each poll. */
  renew?(): Promise<void>;
  close(): void;
}

/** The changes to the runs that a query selects. */
export interface Feed {
  /** Catches up with the store. */
  refresh(signal: AbortSignal): Promise<void>;
  take(): RunChange | undefined;
  close?(): void;
}
