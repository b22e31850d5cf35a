// What an owner does beside writing: it renews its lease, and looks out for a cancel request.

import type { ClaimedRun } from "../../core/claims/claimed-run.js";
import { cancelled, refreshIntervalMs } from "../../core/index.js";
import type { Context } from "../context.js";
import { type LockHandle, stillOwns } from "../lock/index.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { readCancel, readRequest } from "./cancel.js";

export class Heartbeat {
  /** Set once a renewal has found the claim in other hands, or renewals have failed until the lease is about to run out. */
  displaced = false;
  /** Where taskflow would put a cancel request. */
  controlCancel?: string;
  private renewedAt?: number;
  private failingSince?: number;
  beatAt = -Infinity;

  constructor(
    private readonly store: Context,
    readonly claimed: ClaimedRun,
    readonly claim: LockHandle,
  ) {}

  /** What fails is left to the next beat. `hasNoRequest` says that the caller has just looked for one in the store. */
  *beat(hasNoRequest = false): Op<void> {
    const now = yield* sys.monotonic();
    this.beatAt = now;
    this.renewedAt ??= now;
    const { leaseMs } = this.store;
    const intervalMs = refreshIntervalMs(leaseMs);
    if (now - this.renewedAt >= intervalMs) {
      const hasFailed = (yield* faultOf(this.renew())) !== undefined;
      this.failingSince = hasFailed ? (this.failingSince ?? now) : undefined;
      if (!hasFailed) this.renewedAt = now;
      // The owner must hear of it before a process on another host can take the run.
      if (leaseMs > 0 && now - (this.failingSince ?? now) > Math.max(0, leaseMs - 2 * intervalMs))
        this.displaced = true;
    }
    if (hasNoRequest && !this.controlCancel) return;
    if (!this.claimed.controller.signal.aborted) yield* faultOf(this.abortIfCancelled());
  }

  private *renew(): Op<void> {
    this.displaced = !(yield* stillOwns(this.claim));
    if (!this.displaced) yield* sys.touch(this.claim.path, yield* sys.realNow());
  }

  private *abortIfCancelled(): Op<void> {
    const { store, controlCancel } = this;
    const { id } = this.claimed;
    const request = (yield* readCancel(store, id)) ?? (controlCancel && (yield* readRequest(controlCancel)));
    if (request) this.claimed.controller.abort(cancelled(id, request.reason));
  }
}
