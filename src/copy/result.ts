import type { ErrorCode } from "../core/index.js";
import type { LeftOut } from "../core/left-out.js";
import type { PruneResult } from "../core/retention/policy.js";
import type { Move } from "./move.js";
import type { CopiedSetting } from "./settings.js";

export interface CopyResult {
  /** How many runs were written, or had outputs, events or messages written. */
  copied: number;
  /** How many the target had already, with all their outputs, events and messages. */
  unchanged: number;
  /** The runs of which the target has a later state. They were left as they are. */
  newer: string[];
  /** What the target lacks. A run is here once for each part of it that could not be copied. */
  failed: { runId?: string; code: ErrorCode; message: string }[];
  /** The folders of the copied runs that no copy carries. Absent if there are none. */
  leftOut?: LeftOut[];
  /** The limits and schedules that were written, or that differ in the target. Absent if there are none. */
  settings?: CopiedSetting[];
  /** With `move`, the runs that have left the source. */
  moved?: string[];
  /** With `move`, the runs that stay in the source although they are not in `failed`. */
  kept?: PruneResult["kept"];
}

/** Gathers the outcomes. A run may be visited again, and then its later outcome stands. */
export class CopyReport {
  private copied = 0;
  private unchanged = 0;
  /** Only those that the result names. */
  private readonly notable = new Map<string, Move>();
  private readonly moved: string[] = [];
  readonly unnamed: CopyResult["failed"] = [];

  /** A run that may have been counted before counts only if the target turns out to lack it. */
  add(runId: string, outcome: Move, mayBeCounted: boolean): void {
    const { state, faults, leftOut, removal } = outcome;
    const isWhole = faults.errors.length === 0;
    if (state === "created" || (state === "updated" && !mayBeCounted)) this.copied++;
    if (state === "unchanged" && !mayBeCounted && isWhole) this.unchanged++;
    if (removal?.removed) this.moved.push(runId);
    if (!isWhole || state === "newer" || leftOut.length > 0 || removal?.removed === false)
      this.notable.set(runId, outcome);
    else if (state !== "gone") this.notable.delete(runId);
  }

  has(runId: string): boolean {
    return this.notable.has(runId);
  }

  result(isMove: boolean): CopyResult {
    const notable = [...this.notable].sort(([a], [b]) => (a < b ? -1 : 1));
    const failed = notable.flatMap(([runId, { faults }]) =>
      faults.errors.map(({ code, message }) => ({ runId, code, message })),
    );
    const leftOut = notable.flatMap(([, outcome]) => outcome.leftOut);
    const kept = notable.flatMap(([runId, { removal }]) =>
      removal?.removed === false && removal.reason !== "missing"
        ? { runId, reason: removal.reason, detail: removal.detail }
        : [],
    );
    return {
      copied: this.copied,
      unchanged: this.unchanged,
      newer: notable.flatMap(([runId, { state }]) => (state === "newer" ? runId : [])),
      failed: [...failed, ...this.unnamed],
      ...(leftOut.length > 0 && { leftOut }),
      ...(isMove && { moved: this.moved.sort(), kept }),
    };
  }
}
