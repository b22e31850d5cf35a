// What an owner does beside writing: it renews its lease, and looks out for a cancel request.
import { type Holding, stillOwns } from "../lock/hold.js";
import { refreshIntervalMs } from "../lock/take.js";
import { cancelled } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import type { Site } from "../runs/site.js";
import { faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { readCancel, readRequest } from "./cancel.js";

export class Vigil {
  readonly controller = new AbortController();
  /** Set once a renewal has found the claim in other hands. */
  displaced = false;
  private renewedAt = -Infinity;
  lookedAt = -Infinity;

  constructor(
    private readonly site: Site,
    private readonly id: RunId,
    readonly claim: Holding,
    private readonly taskflowCancel: string | undefined,
  ) {}

  /** A look that fails is left to the next one. */
  *look(): Op<void> {
    const now = yield* sys.monotonic();
    this.lookedAt = now;
    if (now - this.renewedAt >= refreshIntervalMs(this.site.leaseMs) && !(yield* faultOf(this.renew()))) {
      this.renewedAt = now;
    }
    if (!this.controller.signal.aborted) yield* faultOf(this.abortIfCancelled());
  }

  private *renew(): Op<void> {
    this.displaced = !(yield* stillOwns(this.claim));
    if (!this.displaced) yield* sys.touch(this.claim.path, yield* sys.now());
  }

  private *abortIfCancelled(): Op<void> {
    const { site, id, taskflowCancel } = this;
    const request = (yield* readCancel(site, id)) ?? (taskflowCancel && (yield* readRequest(taskflowCancel)));
    if (request) this.controller.abort(cancelled(id, request.reason));
  }
}
