// Removing a dead owner's lock. Unlinking cannot be made conditional, so stealers take turns:
//
// 1. Take the steal claim for this one generation of the lock. Taskflow uses the same name.
// 2. Read the lock again. Stop unless it is the same generation and may still be stolen.
// 3. Remove the owner's staged file, so that an owner that only overslept cannot commit it.
// 4. Remove the lock. This is the commit.
// 5. Release the claim.
//
// A crash leaves a claim with a dead owner, which the next stealer clears by these same steps.
import { removeFile } from "../disk/write.js";
import { tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { letGo, tryHold } from "./hold.js";
import { type Verdict, verdictOn } from "./judge.js";
import { generationOf, type Sighting, sight, stagePath, stealClaimPath } from "./record.js";

export interface Theft {
  readonly lockPath: string;
  readonly leaseMs: number;
  /** How long the caller has seen the lock unchanged. */
  readonly watchedMs: number;
}

/** `retry` means that something changed and is worth another look at once. A verdict is on the stealer in our way. */
export type StealOutcome = "stolen" | "retry" | Verdict;

/** `path` is the lock, or one of its claims. Every claim is named after the lock, so names do not grow with depth. */
export function* steal(theft: Theft, target: Sighting, path = theft.lockPath): Op<StealOutcome> {
  const claimPath = stealClaimPath(theft.lockPath, target);
  const claim = yield* tryHold(claimPath);
  if (!claim) return yield* clearClaim(theft, claimPath);
  try {
    const current = yield* sight(path);
    if (!current || generationOf(current) !== generationOf(target)) return "retry";
    const watched = path === theft.lockPath && current.stat.mtimeMs === target.stat.mtimeMs;
    if (!(yield* verdictOn(current, theft.leaseMs, watched ? theft.watchedMs : 0)).steal) return "retry";
    const stage = current.owner && stagePath(path, current.owner);
    if (stage) yield* removeFile(stage);
    yield* current.stat.kind === "folder" ? tolerate("ENOENT", sys.rmdir(path)) : removeFile(path);
    return "stolen";
  } finally {
    yield* letGo(claim);
  }
}

function* clearClaim(theft: Theft, claimPath: string): Op<StealOutcome> {
  const claim = yield* sight(claimPath);
  if (!claim) return "retry";
  const verdict = yield* verdictOn(claim, theft.leaseMs);
  if (!verdict.steal) return verdict;
  const outcome = yield* steal(theft, claim, claimPath);
  return outcome === "stolen" ? "retry" : outcome;
}
