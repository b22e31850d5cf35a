// Giving up a lock. While its lease is beyond doubt nobody can be stealing it, so the holder checks it and unlinks it.
// Otherwise that unlink could cross with a stealer's, and one of the two would remove the next holder's lock. The
// holder then disowns the lock and steals it like anyone else, under the claim.
import { removeFile } from "../disk/write.js";
import type { Warn } from "../model/problems.js";
import { type Fault, isFault } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { stillOwns, type Tenure } from "./hold.js";
import { isInDoubt } from "./lease.js";
import { sight } from "./record.js";
import { steal } from "./steal.js";

const RELEASE_ATTEMPTS = 5;
const BACKGROUND_RETRY_MS = 1000;

/** Gives true once the lock is gone or another's, false if a stealer is still at work on it, or else the fault. */
function* tryRelease(tenure: Tenure): Op<boolean | Fault> {
  const { path, owner, lease } = tenure;
  try {
    if (!(yield* stillOwns(tenure))) return true;
    if (!(yield* isInDoubt(lease))) {
      yield* removeFile(path);
      return true;
    }
    (yield* sys.self()).held.delete(owner.token);
    const seen = yield* sight(path);
    return seen?.owner?.token !== owner.token || (yield* steal(path, seen, lease.ms)) === "stolen";
  } catch (error) {
    if (isFault(error)) return error;
    throw error;
  }
}

/**
 * Never throws: the work under the lock is done, and its result must reach the caller. If the file cannot be removed
 * now, this thread keeps trying in the background, and takes it back if it needs the lock first.
 */
export function* letGo(tenure: Tenure, warn?: Warn): Op<void> {
  let outcome = yield* tryRelease(tenure);
  for (let attempt = 1; outcome !== true && attempt < RELEASE_ATTEMPTS; attempt++) {
    yield* sys.sleep(attempt);
    outcome = yield* tryRelease(tenure);
  }
  (yield* sys.self()).held.delete(tenure.owner.token);
  if (outcome === true) return;
  if (outcome)
    warn?.({ code: "LEFTOVER", message: `a lock could not be released: ${outcome.message}`, path: tenure.path });
  // From here on this thread's other operations may steal it.
  tenure.lease.doubted = true;
  const stop = yield* sys.every(BACKGROUND_RETRY_MS, function* () {
    if ((yield* tryRelease(tenure)) === true) stop();
  });
}
