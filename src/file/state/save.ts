// `saveRun` and `updateRun`: a caller's own version of a run.

import { isFiniteNumber } from "../../core/data/json.js";
import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { edited, saved } from "../../core/queue/decisions.js";
import type { Asking, Decision } from "../../core/queue/facts.js";
import { keyHashOf } from "../../core/queue/requests.js";
import { STATE_KEY, stateOf } from "../../core/queue/state.js";
import { isInAttempt } from "../../core/queue/transitions.js";
import { type EncodedRun, encodeRun, GIVEN_RUN, restamp, reviveRun } from "../../core/runs/encode.js";
import {
  applyChange,
  type CheckedRun,
  checkFlowName,
  runExists,
  type SaveRequest,
  type UpdateRequest,
} from "../../core/runs/run.js";
import { keepPositions } from "../messages/write.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import type { PolicyChoice, Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { commitDecision, type Terms } from "./commit.js";
import { restoreKey, withKeyOf } from "./keys.js";
import { followUp, transition } from "./transition.js";
import { type WriteTerms, type Written, writeRun } from "./write.js";

/** `retention` is the drop-in's choice of a policy, and false for none. */
export function* saveRun(
  store: Store,
  request: SaveRequest & Pick<WriteTerms, "durable">,
  wait: WaitOptions,
  retention?: PolicyChoice | false,
): Op<CheckedRun> {
  const { run, durable } = request;
  const encoded = { run, bytes: encodeRun(run, request.terms ?? GIVEN_RUN) };
  // The caller may change its objects while this call waits, and a decision about a run of the queue encodes it again.
  const given = STATE_KEY in run ? decodeRun(encoded.bytes) : run;
  const terms: Terms = {
    wait,
    target: checkFlowName(run.flowName),
    by: "editor",
    isCopy: request.isCopy,
    before: request.ifAbsent ? refuseExisting : undefined,
    read: (held) => held.head(),
    write: (held, next, how) =>
      writeSaved(held, next === given ? encoded : { run: next, bytes: encodeRun(next) }, { durable, ...how }),
  };
  const save = () =>
    commitDecision(store, run.runId, (stored, { now }) => onSave(stored, now, request, encoded, given), terms);
  const committed = yield* STATE_KEY in run ? withKeyOf(store, run, wait, save) : save();
  yield* followUp(store, [committed], retention);
  return committed.outcome.run === given ? run : (committed.outcome.run as CheckedRun);
}

const decodeRun = (bytes: Buffer): CheckedRun => reviveRun(JSON.parse(bytes.toString()));

function* refuseExisting(held: LockedRun): Op<void> {
  const old = held.copies.length > 0 ? yield* held.read() : undefined;
  if (old && old.state !== "missing") throw runExists(held.id, old.path);
}

// biome-ignore lint/correctness/useYield: every decision is a generator, and this one needs no facts.
function* onSave(
  stored: CheckedRun | undefined,
  now: number,
  { keepUpdatedAt, inheritCreatedAt, isCopy, basedOn }: SaveRequest,
  encoded: EncodedRun,
  given: CheckedRun,
): Asking<Decision> {
  if (!keepUpdatedAt) restamp(encoded, "updatedAt", now);
  if (inheritCreatedAt)
    restamp(encoded, "createdAt", isFiniteNumber(stored?.createdAt) ? stored.createdAt : encoded.run.updatedAt);
  given.createdAt = encoded.run.createdAt;
  given.updatedAt = encoded.run.updatedAt;
  if (isCopy) return { run: given };
  // A run that takes over the stored metrics or key is encoded again, and must not share objects with the caller's.
  const isShared = given === encoded.run && stored?.[STATE_KEY] !== undefined;
  // Whoever saves a whole run outside the queue has taken charge of it, so a dead owner's claim goes.
  return saved(stored, isShared ? decodeRun(encoded.bytes) : given, basedOn);
}

function* writeSaved(held: LockedRun, encoded: EncodedRun, terms: WriteTerms): Op<Written> {
  if (held.copies.length > 0) yield* keepPositions(held);
  return yield* writeRun(held, encoded, terms);
}

export function* updateRun(
  store: Store,
  id: RunId,
  change: (run: CheckedRun) => unknown,
  options: UpdateRequest,
): Op<CheckedRun> {
  const { keepUpdatedAt, isCopy } = options;
  const { stored, outcome } = yield* transition(
    store,
    id,
    (stored, { now }) => onUpdate(id, stored, now, change, options),
    {
      wait: options,
      mustExist: true,
      by: "editor",
      isCopy,
      // Pinning one run must not sweep away the one that is about to be pinned next.
      retention: keepUpdatedAt ? false : undefined,
      write: (held, run, terms) => writeUpdated(held, run, terms, isCopy),
    },
  );
  const run = outcome.run as CheckedRun;
  // A key's lock comes before a run's. If this fails, `verify` finds the run without its key.
  if (keyHashOf(run) !== keyHashOf(stored as CheckedRun)) yield* faultOf(restoreKey(store, run, options));
  return run;
}

// biome-ignore lint/correctness/useYield: every decision is a generator, and this one needs no facts.
function* onUpdate(
  id: RunId,
  stored: CheckedRun | undefined,
  now: number,
  change: (run: CheckedRun) => unknown,
  options: UpdateRequest,
): Asking<Decision> {
  if (!stored) throw runNotFound(id);
  // `change` may edit the run in place, and `stored` must go on saying what it was.
  const next = applyChange({ ...stored }, change, now, options);
  return options.isCopy ? { run: next, keepsClaim: isInAttempt(next) } : edited(stored, next);
}

function* writeUpdated(held: LockedRun, run: CheckedRun, terms: WriteTerms, isCopy?: boolean): Op<Written> {
  const bytes = encodeRun(run, GIVEN_RUN);
  if (isCopy && !stateOf(run).consumed) yield* keepPositions(held);
  return yield* writeRun(held, { run, bytes }, terms);
}
