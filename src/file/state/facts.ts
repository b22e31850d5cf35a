// The file store's answers to what a decision asks about a run whose lock is held.

import { hashOfText } from "../../core/data/hash.js";
import { isRunId, type RunId, type WaitOptions } from "../../core/index.js";
import type { Facts, Line, OwnerFact } from "../../core/queue/facts.js";
import { type MessagePositions, stateOf } from "../../core/queue/state.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { readCancel } from "../claims/cancel.js";
import { claimOn } from "../claims/claim-file.js";
import { livingWorkerOf } from "../interop/index.js";
import { type ClaimState, describeOwner, type HeldLock } from "../lock/index.js";
import { hasMessage } from "../messages/read.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { findHead } from "../runs/read.js";
import { syncStatus } from "../runs/sync.js";
import type { Op } from "../sys/index.js";
import { unfinishedChildren } from "./children.js";
import { lockExclusive, readLine } from "./exclusive.js";
import { cancelledRootsAbove, readTreeRecord, syncTreeRecords } from "./trees.js";

export class FileFacts implements Facts {
  /** The run that is being decided on. */
  run?: CheckedRun;
  /** Why the processes of its dead owner could not be stopped. */
  obstacle?: string;
  /** The lock of its exclusive key, once `line` has taken it. */
  lineLock?: HeldLock;
  /** What the answers have named that can get the run cancelled: other runs, and the record of a tree. */
  private readonly causes = { runs: new Set<RunId>(), tree: false };
  private knownLine?: Line;
  private knownClaim?: { readonly state: ClaimState | undefined };

  constructor(
    private readonly held: LockedRun,
    private readonly wait: WaitOptions,
    readonly now: number,
  ) {}

  /** The run's claim as it was when the lock was taken. */
  *claim(): Op<ClaimState | undefined> {
    const { store, id, copies, isNew, isClean } = this.held;
    if (isNew || isClean) return undefined;
    // A log is started only after the file has been rewritten.
    const hasNoLog = store.known.soundFile(id, copies[0]?.stat)?.plain;
    this.knownClaim ??= { state: yield* claimOn(store, id, hasNoLog) };
    return this.knownClaim.state;
  }

  *owner(): Op<OwnerFact | undefined> {
    const claim = yield* this.claim();
    const pid = this.run && (yield* livingWorkerOf(this.run));
    if (pid !== undefined) return { isAlive: true, description: `a detached worker with pid ${pid}` };
    if (!claim) return undefined;
    const { owner, verdict } = claim;
    if (!verdict.ownerIsGone)
      return { isAlive: true, description: `${describeOwner(owner)}, which ${verdict.because}` };
    return {
      isAlive: false,
      description: owner ? `${describeOwner(owner)} ${verdict.because}` : "its claim was abandoned",
    };
  }

  /** One that has been served does no harm here, since whatever starts the run again removes it first. */
  *cancelRequest(): Op<CancelRequest | undefined> {
    const request = yield* readCancel(this.held.store, this.held.id);
    this.held.hasNoRequest = !request;
    return request;
  }

  *cancelledTree(): Op<CancelRequest | undefined> {
    const { store, id } = this.held;
    for (const root of yield* cancelledRootsAbove(store, id)) {
      const record = yield* readTreeRecord(store, root);
      this.causes.tree ||= record !== undefined;
      if (record) return record;
    }
    return undefined;
  }

  *parent(): ReturnType<Facts["parent"]> {
    const id = this.run?.parentRunId;
    const parent = isRunId(id) ? yield* findHead(this.held.store, id) : undefined;
    const { substatus, claimed } = stateOf(parent);
    if (parent?.status === "failed") this.causes.runs.add(parent.runId);
    return parent && !claimed ? { status: parent.status, substatus } : undefined;
  }

  hasMessage(names: readonly string[], consumed: MessagePositions | undefined): Op<boolean> {
    return hasMessage(this.held.store, this.held.id, names, consumed);
  }

  unfinishedChildren(among?: readonly string[]): Op<number> {
    return unfinishedChildren(this.held.store, this.held.id, among, { signal: this.wait.signal });
  }

  *line(exclusive: string): Op<Line> {
    const { store, id } = this.held;
    this.lineLock ??= yield* lockExclusive(store, hashOfText(exclusive), this.wait);
    this.knownLine ??= yield* readLine(store, id, exclusive, { signal: this.wait.signal }, this.lineLock);
    for (const rival of [this.knownLine.replacer, this.knownLine.highest]) if (rival) this.causes.runs.add(rival.runId);
    return this.knownLine;
  }

  /** Keeps a power cut from leaving the run cancelled, and taking back the reason. */
  *syncCauses(): Op<void> {
    for (const id of this.causes.runs) yield* syncStatus(this.held.store, id);
    if (this.causes.tree) yield* syncTreeRecords(this.held.store);
  }
}
