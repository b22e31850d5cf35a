import { claimEnded, claimLost } from "../errors.js";
import type { RunId } from "../ids.js";
import {
  type Applicable,
  applyPatches,
  applyToOwnRun,
  changesListing,
  type Listed,
  listedIn,
  type Patch,
} from "../runs/patch.js";
import type { CheckedRun } from "../runs/run.js";
import { logHasRoom } from "./rules.js";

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

  /** Whether the patches may go into a log that then has this size. If not, the run must be written whole. */
  mayAppend(patches: readonly Patch[], logBytes: number): boolean {
    let { padding } = this;
    for (const patch of patches) padding += patch.padding;
    return !this.unsure && !changesListing(patches, this.listed) && logHasRoom(logBytes, padding, this.runBytes);
  }

  appended(patches: readonly Patch[], time: number): void {
    for (const { change, padding } of patches) {
      this.unapplied.push(change);
      this.padding += padding;
    }
    this.updatedAt = time;
    this.unsure = false;
  }

  /**
   * The run to write whole. While `unsure`, pass what is `stored`: readers may have seen what the failed write left,
   * and must not be taken back to before it. An owner's `last` write pauses a run that is still running.
   */
  folded(patches: readonly Patch[], last: boolean, stored = this.run): CheckedRun {
    const changes = patches.map(({ change }) => change);
    const next = applyPatches(stored, changes, stored.updatedAt);
    if (last && next.status === "running") next.status = "paused";
    return next;
  }

  written(run: CheckedRun, bytes: number): void {
    this.base = run;
    this.unapplied = [];
    this.updatedAt = run.updatedAt;
    this.runBytes = bytes;
    this.padding = 0;
    this.listed = listedIn(run);
    this.unsure = false;
  }
}
