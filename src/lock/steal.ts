// Removing a dead owner's lock. Unlinking cannot be made conditional, so stealers take turns:
//
// 1. Take the steal claim for this one generation of the lock. Taskflow uses the same name.
// 2. Read the lock again. Stop unless it is the same generation and may still be stolen.
// 3. Remove the owner's staged file, so that an owner that only overslept cannot commit it.
// 4. Remove the lock, unless the claim's own lease is in doubt. This is the commit.
// 5. Release the claim.
//
// A claim is itself a lock. A crash leaves one with a dead owner, which the next stealer clears by these same steps.
import { tempPath } from "../disk/temp.js";
import { removeFile, rename } from "../disk/write.js";
import { ABSENT, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { tryHold } from "./hold.js";
import { type Verdict, verdictOn } from "./judge.js";
import { isInDoubt } from "./lease.js";
import { generationOf, type Sighting, sight, stagePath, stealClaimPath } from "./record.js";
import { letGo } from "./release.js";

/** `retry` means that something changed and is worth another look at once. A verdict is on the stealer in our way. */
export type StealOutcome = "stolen" | "retry" | Verdict;

/** `path` is a lock or a claim. `watchedMs` is how long the caller has seen it unchanged. */
export function* steal(path: string, target: Sighting, leaseMs: number, watchedMs = 0): Op<StealOutcome> {
  // A lock made without a link was empty at first. A stealer that saw it so holds a claim of another name.
  const earlierClaim = stealClaimPath(path, { owner: undefined, stat: target.stat });
  if (target.owner && (yield* sys.lstat(earlierClaim))) return yield* clearClaim(earlierClaim, leaseMs);

  const claimPath = stealClaimPath(path, target);
  const claim = yield* tryHold(claimPath, leaseMs);
  if (!claim) return yield* clearClaim(claimPath, leaseMs);
  try {
    const current = yield* sight(path);
    if (!current || generationOf(current) !== generationOf(target)) return "retry";
    const unchanged = current.stat.mtimeMs === target.stat.mtimeMs;
    if (!(yield* verdictOn(current, leaseMs, unchanged ? watchedMs : 0)).steal) return "retry";
    const { owner } = current;
    const stage = owner && stagePath(path, owner);
    if (stage) yield* removeStage(stage, tempPath(`${path}.stolen`, owner.pid, owner.token));
    if (yield* isInDoubt(claim.lease)) return "retry";
    yield* current.stat.kind === "folder" ? tolerate("ENOENT", sys.rmdir(path)) : removeFile(path);
    return "stolen";
  } finally {
    yield* letGo(claim);
  }
}

/** A stage that is a folder is a deleter's bin, which may hold a large tree. A later pass removes it. */
function* removeStage(stage: string, aside: string): Op<void> {
  const kind = (yield* sys.lstat(stage))?.kind;
  if (kind) yield* kind === "folder" ? tolerate(ABSENT, rename(stage, aside)) : removeFile(stage);
}

function* clearClaim(claimPath: string, leaseMs: number): Op<StealOutcome> {
  const claim = yield* sight(claimPath);
  if (!claim) return "retry";
  const verdict = yield* verdictOn(claim, leaseMs);
  if (!verdict.steal) return verdict;
  const outcome = yield* steal(claimPath, claim, leaseMs);
  return outcome === "stolen" ? "retry" : outcome;
}
