// A caller's own version of a run: `saveRun` and `updateRun`.
import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { edited, runClaimed, saved } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import { withState } from "../../core/queue/state.js";
import { isInAttempt } from "../../core/queue/transitions.js";
import { GIVEN_RUN } from "../../core/runs/encode.js";
import { applyChange, type CheckedRun, runExists, type SaveRequest, type UpdateRequest } from "../../core/runs/run.js";
import { warnOfTimeUnit } from "../../core/runs/time-units.js";
import { decodeRun, encodeRow } from "../rows.js";
import type { TransactionOptions } from "../store/database.js";
import type { Store } from "../store/store.js";
import { concluded, transition } from "./transition.js";
import { type Written, writeRun } from "./write.js";

function* refuseIfClaimed(id: RunId, facts: Facts): Asking<void> {
  const owner = yield* facts.owner();
  if (owner?.isAlive) throw runClaimed(id, owner.description);
}

export async function saveRun(store: Store, request: SaveRequest, wait: WaitOptions): Promise<CheckedRun> {
  const { run, ifAbsent, isCopy, keepUpdatedAt = false, inheritCreatedAt } = request;
  const { runId } = run;
  const outcome = concluded(undefined, { run }, Date.now(), request);
  const row = encodeRow(outcome.run as CheckedRun, GIVEN_RUN);

  async function shortcut(left: TransactionOptions): Promise<Written | undefined> {
    const written = await writeRun(store.db, left, {
      row,
      outcome,
      terms: { ...request, onlyIf: ifAbsent ? "absent" : "plain" },
    });
    if (!written && ifAbsent) throw runExists(runId);
    return written;
  }
  function* decide(stored: CheckedRun | undefined, facts: Facts): Asking<Decision> {
    yield* refuseIfClaimed(runId, facts);
    // The caller may have changed its objects since the call.
    const given = decodeRun(runId, [`${run.createdAt}`, `${run.updatedAt}`, row.body, null, null]);
    return isCopy ? { run: given } : saved(stored, given, request.basedOn);
  }
  const change = { shortcut, keepUpdatedAt, isCopy, replacesDamaged: true, retention: true };
  const { written } = await transition(store, runId, decide, {
    ...wait,
    ...change,
    inheritCreatedAt: inheritCreatedAt && "always",
  });
  return (written as Written).row.run;
}

export async function updateRun(
  store: Store,
  id: RunId,
  update: (run: CheckedRun) => unknown,
  options: UpdateRequest,
): Promise<CheckedRun> {
  function* decide(stored: CheckedRun | undefined, facts: Facts): Asking<Decision> {
    yield* refuseIfClaimed(id, facts);
    if (!stored) throw runNotFound(id);
    // `update` may change the run in place, so it gets a copy of the fields that the decision compares.
    const next = applyChange(withState(stored), update, facts.now, options);
    warnOfTimeUnit(next, store.db.settings.warn);
    return options.isCopy ? { run: next, keepsClaim: isInAttempt(next) } : edited(stored, next);
  }
  // Pinning one run must not sweep away the one that is about to be pinned next.
  const retention = !options.keepUpdatedAt;
  const { written } = await transition(store, id, decide, { ...options, terms: GIVEN_RUN, retention });
  return (written as Written).row.run;
}
