import { claimOn } from "../live/claim.js";
import { workerOf } from "../live/detached.js";
import { checkNotAborted } from "../model/errors.js";
import { checkRunId } from "../model/ids.js";
import type { RunOwner } from "../model/live.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { findRun } from "../runs/read.js";
import { type Op, sys } from "../sys/op.js";
import type { Store } from "./store.js";

export function* getOwner(store: Store, runId: unknown, options: WaitOptions = {}): Op<RunOwner | undefined> {
  const id = checkRunId(runId);
  checkOptions(options);
  checkNotAborted(options.signal);
  const claim = yield* claimOn(store, id);
  if (claim?.owner) {
    const { pid, identity, ts } = claim.owner;
    return { pid, host: identity?.host, claimedAt: ts, alive: !claim.verdict.steal };
  }
  // Taskflow's detached workers hold no claim, and leave their pid in the run.
  const reading = yield* findRun(store, id);
  const pid = reading.state === "found" ? workerOf(reading.run) : undefined;
  if (pid === undefined) return undefined;
  return { pid, alive: (yield* sys.probe(pid)).state !== "dead" };
}
