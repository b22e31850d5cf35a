import { isSameValue } from "../data/encode.js";
import { claimEnded, claimLost, isStoreError, withoutStack } from "../errors.js";
import type { RunId } from "../ids.js";
import { withAddition } from "../queue/metrics-history.js";
import {
  type MessagePositions,
  mergeNumbers,
  numberIn,
  STATE_KEY,
  type StoreData,
  stateOf,
  withState,
} from "../queue/state.js";
import type { Ending } from "../queue/transitions.js";
import {
  type Applicable,
  applyPatches,
  applyToOwnRun,
  changedFields,
  type Listed,
  listedIn,
  type Patch,
  withStateChange,
} from "../runs/patch.js";
import type { CheckedRun } from "../runs/run.js";
import { logHasRoom } from "./rules.js";

/** Of the fields that listings show, those that a log may change. Waiters and retention read the rest without it. */
const APPENDABLE = ["labels", STATE_KEY];

/** Each write that consumes a message carries all positions, so past this many names the inbox stores them. */
const MAX_POSITIONS = 32;

/** The positions of `a` that `b` does not cover. */
function beyond(a: MessagePositions | undefined, b: MessagePositions | undefined): MessagePositions | undefined {
  const left = Object.entries(a ?? {}).filter(([name, number]) => number > (numberIn(b, name) ?? 0));
  return left.length > 0 ? Object.fromEntries(left) : undefined;
}

/** The run without the fields that change by themselves. If this differs at a release, the owner made progress. */
const workIn = (run: CheckedRun) => ({ ...run, status: 0, updatedAt: 0, error: 0, [STATE_KEY]: stateOf(run).consumed });

/** A claimed run as its owner knows it. A back end's session writes, and then tells this what it wrote. */
export class ClaimedRun {
  readonly controller = new AbortController();
  ended?: "released" | "lost";
  /** A write failed half way, so the store may hold more than was acknowledged. */
  unsure = false;
  /** The indented size of the run when it was last written whole. */
  runBytes = 0;
  /** Acknowledged patches that `base` lacks. They are applied when `run` is read. */
  private unapplied: Applicable[] = [];
  /** The bytes that indenting will add to the patches appended since then. */
  private padding = 0;
  private updatedAt = 0;
  private listed: Listed = {};
  /** The store's own data, as of the last acknowledged write. */
  state: StoreData = {};
  /** The last message of each name that the owner has been given and that no acknowledged write has consumed. */
  received?: MessagePositions;

  /** The number of the message that `peek` last gave for each name, until it is consumed. */
  readonly peeked = new Map<string, number>();
  /** The positions that the inbox itself has stored, and that the run may therefore drop. */
  positionsInInbox?: MessagePositions;
  readonly onLetGo: (() => unknown)[] = [];
  /** The run as it was claimed. */
  private readonly first: CheckedRun;

  constructor(private base: CheckedRun) {
    this.first = base;
  }

  get sawCancel(): boolean {
    return isStoreError(this.controller.signal.reason, "CANCELLED");
  }

  /** Aborts the signal. A session calls it before the run can go to another owner, however the claim ends. */
  letGo(how: "released" | "lost" = "released"): void {
    for (const listener of this.onLetGo.splice(0)) listener();
    if (!this.controller.signal.aborted)
      this.controller.abort(how === "lost" ? claimLost(this.id) : withoutStack(() => claimEnded(this.id)));
  }

  /** Begins a release, which ends the claim even if its write fails. Call it once the earlier writes are done. */
  releasing(sawCancel = this.sawCancel): Ending {
    this.letGo();
    const madeProgress = this.state.queue !== undefined && !isSameValue(workIn(this.first), workIn(this.run));
    return { release: { madeProgress }, sawCancel };
  }

  /** The consumed positions, once they are so many that the session should store them as `positionsInInbox`. */
  get positionsToMove(): MessagePositions | undefined {
    const { consumed } = this.state;
    const isMany = consumed && consumed !== this.positionsInInbox && Object.keys(consumed).length > MAX_POSITIONS;
    return isMany ? consumed : undefined;
  }

  get id(): RunId {
    return this.base.runId;
  }

  /** The fields that no patch can change, without the cost of applying any. */
  get fixed(): CheckedRun {
    return this.base;
  }

  /** The run with every acknowledged checkpoint. */
  get run(): CheckedRun {
    if (this.unapplied.length > 0) this.base = applyToOwnRun(this.base, this.unapplied.splice(0), this.updatedAt);
    return this.base;
  }

  checkOpen(): void {
    if (this.ended) throw this.ended === "lost" ? claimLost(this.id) : claimEnded(this.id);
  }

  /** For each name, the last message that was consumed or received. `receive` gives the one after it. */
  get positions(): MessagePositions | undefined {
    const { consumed } = this.state;
    return this.received ? mergeNumbers(consumed, this.received, Math.max) : consumed;
  }

  /**
   * Puts the resulting metrics, consumed positions and attempt into each patch, since a crash can cut a log between any
   * two. It builds on the last acknowledged write, so call it only once the earlier writes have ended.
   */
  complete(patches: readonly Patch[]): readonly Patch[] {
    let { state } = this;
    return patches.map((patch) => {
      const { add, consumed, resetAttempts, alone } = patch;
      if (add) state = { ...state, ...withAddition(state, add, Date.now(), this.base.createdAt) };
      if (consumed)
        state = { ...state, consumed: mergeNumbers(beyond(state.consumed, this.positionsInInbox), consumed, Math.max) };
      const resets = resetAttempts && ((state.attempt ?? 1) > 1 || state.suspect);
      if (resets) {
        const { suspect: _, ...rest } = state;
        state = { ...rest, attempt: 1 };
      }
      if (alone !== undefined) {
        const { alone: _, ...rest } = state;
        state = alone ? { ...rest, alone } : rest;
      }
      return add || consumed || resets || alone !== undefined ? withStateChange(patch, state) : patch;
    });
  }

  /** The fields that listings show, once the patches are applied, if they change any. */
  relisted(patches: readonly Patch[]): CheckedRun | undefined {
    if (changedFields(patches, this.listed).length === 0) return undefined;
    const listed: Listed = Object.assign({}, this.listed, ...patches.map((patch) => patch.listed));
    const fields = Object.entries(listed).map(([field, json]) => [field, json && JSON.parse(json)]);
    return { ...Object.fromEntries(fields), runId: this.id, flowName: this.base.flowName };
  }

  /** Whether the patches may go into a log that then has this size. If not, the run must be written whole. */
  mayAppend(patches: readonly Patch[], logBytes: number): boolean {
    let { padding } = this;
    for (const patch of patches) padding += patch.padding;
    const isPlain = changedFields(patches, this.listed).every((field) => APPENDABLE.includes(field));
    return !this.unsure && isPlain && logHasRoom(logBytes, padding, this.runBytes);
  }

  appended(patches: readonly Patch[], time: number): void {
    for (const { change, padding, listed } of patches) {
      for (const field in listed) this.listed = { ...this.listed, [field]: listed[field] };
      if (STATE_KEY in listed) this.setState(change[0][STATE_KEY] as StoreData);
      this.unapplied.push(change);
      this.padding += padding;
    }
    this.updatedAt = time;
    this.unsure = false;
  }

  /**
   * The run to write whole. While `unsure`, pass what is `stored`: readers may have seen what the failed write left,
   * and must not be taken back to before it.
   */
  folded(patches: readonly Patch[], stored = this.run): CheckedRun {
    const changes = patches.map(({ change }) => change);
    const hasStopped = stored !== this.run && stateOf(stored).substatus !== undefined;
    return applyPatches(hasStopped && patches.length > 0 ? this.goingOn(stored) : stored, changes, stored.updatedAt);
  }

  /** Undoes a `requeue` or `suspend` that threw but was stored, since the owner has gone on writing. */
  private goingOn(stored: CheckedRun): CheckedRun {
    const { status, error } = this.run;
    const { metrics, metricsAdded, consumed } = stateOf(stored);
    const run = withState({ ...stored, status, error, [STATE_KEY]: this.state }, { metrics, metricsAdded, consumed });
    if (error === undefined) delete run.error;
    return run;
  }

  written(run: CheckedRun, bytes: number): void {
    this.base = run;
    this.unapplied = [];
    this.updatedAt = run.updatedAt;
    this.runBytes = bytes;
    this.padding = 0;
    this.listed = listedIn(run);
    this.setState(stateOf(run));
    this.unsure = false;
  }

  private setState(state: StoreData): void {
    this.state = state;
    this.received &&= beyond(this.received, state.consumed);
    for (const name in state.consumed)
      if ((this.peeked.get(name) ?? Infinity) <= (state.consumed[name] as number)) this.peeked.delete(name);
  }
}
