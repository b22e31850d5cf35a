import { claimEnded, claimLost } from "../errors.js";
import type { RunId } from "../ids.js";
import { addMetrics } from "../queue/metrics.js";
import {
  type MessageMarks,
  mergeNumbers,
  numberIn,
  STATE_KEY,
  type StoreData,
  stateOf,
  withState,
} from "../queue/state.js";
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

/** The listed fields that a log may change. Who waits for a status, or decides on a deletion, looks at the run alone. */
const APPENDABLE = ["labels", STATE_KEY];

/** A claimed run as its owner knows it. A back end's session writes, and then tells this what it wrote. */
export class ClaimedRun {
  readonly controller = new AbortController();
  ended?: "released" | "lost";
  /** A write failed half way, so the store may hold more than was acknowledged. */
  unsure = false;
  /** The indented size of the run when it was last written whole. */
  runBytes = 0;
  private unapplied: Applicable[] = [];
  /** What indenting adds to the patches that have been appended since. */
  private padding = 0;
  private updatedAt = 0;
  private listed: Listed = {};
  /** The store's own data, as of the last acknowledged write. */
  state: StoreData = {};
  /** The last message of each name that the owner has been given and that no acknowledged write has consumed. */
  received?: MessageMarks;

  constructor(private base: CheckedRun) {}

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

  /** What `receive` must pass over. */
  get marks(): MessageMarks | undefined {
    const { consumed } = this.state;
    return this.received ? mergeNumbers(consumed, this.received, Math.max) : consumed;
  }

  /**
   * Makes each patch store what it adds and consumes, since a crash can cut a log between any two. Call it in the
   * write's turn: it builds on the last.
   */
  complete(patches: readonly Patch[]): readonly Patch[] {
    let { state } = this;
    return patches.map((patch) => {
      const { add, consumed } = patch;
      if (add) state = { ...state, metrics: addMetrics(state.metrics, add) };
      if (consumed) state = { ...state, consumed: mergeNumbers(state.consumed, consumed, Math.max) };
      return add || consumed ? withStateChange(patch, state) : patch;
    });
  }

  /** The listed fields once the patches are applied, if they change any. */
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

  /** A `requeue` or `suspend` that threw has landed all the same, and the owner writes on. The run is its own again. */
  private goingOn(stored: CheckedRun): CheckedRun {
    const { status, error } = this.run;
    const { metrics, consumed } = stateOf(stored);
    const run = withState({ ...stored, status, error, [STATE_KEY]: this.state }, { metrics, consumed });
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
    const left = Object.entries(this.received ?? {}).filter(
      ([name, mark]) => mark > (numberIn(state.consumed, name) ?? 0),
    );
    this.received = left.length > 0 ? Object.fromEntries(left) : undefined;
  }
}
