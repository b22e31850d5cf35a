// The processes that own runs, so that each is probed once however many runs it holds.

import type { RunId } from "../../core/index.js";
import { hasEnded } from "../../core/process.js";
import type { Context } from "../context.js";
import { judgeClaim, type LockRecord } from "../lock/index.js";
import { machineOf } from "../process/liveness.js";
import { type Op, sys } from "../sys/index.js";

const processOf = (claim: LockRecord | undefined): string | undefined =>
  claim?.owner && JSON.stringify(claim.owner.identity ?? claim.owner.pid);

export class Owners {
  /** Each process's claims, as they were last read. */
  private readonly claims = new Map<string | undefined, Map<RunId, LockRecord>>();

  /** For a claim whose owner is alive. */
  add(id: RunId, claim: LockRecord): void {
    const owner = processOf(claim);
    const claims = this.claims.get(owner) ?? new Map();
    // The claim that was read longest ago comes first.
    claims.delete(id);
    this.claims.set(owner, claims.set(id, claim));
  }

  /**
   * Judges each process by the oldest reading of its claims, and gives up all the runs of one that fails. Such a process
   * has died, or its lease has been renewed since, so the caller must read those claims again.
   */
  *takeDoubtful(store: Context, isClaimed: (id: RunId) => boolean): Op<RunId[]> {
    const doubtful: RunId[] = [];
    for (const [owner, claims] of this.claims) {
      for (const id of claims.keys()) {
        if (isClaimed(id)) break;
        claims.delete(id);
      }
      const [oldest] = claims.values();
      if (oldest && !(yield* judgeClaim(store, oldest)).verdict.ownerIsGone) continue;
      for (const id of claims.keys()) doubtful.push(id);
      this.claims.delete(owner);
    }
    return doubtful;
  }

  /** Whether an owner on this machine has ended. */
  *hasOneDied(): Op<boolean> {
    const self = (yield* sys.self()).identity;
    for (const claims of this.claims.values()) {
      const [claim] = claims.values();
      const identity = claim?.owner?.identity;
      if (!identity || machineOf(identity, self) !== "here") continue;
      const { pid, start, thread } = identity;
      if (hasEnded(start, yield* sys.probe(pid, start ? thread : undefined, start))) return true;
    }
    return false;
  }
}
