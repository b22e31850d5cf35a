import { isFiniteNumber } from "../../core/data/json.js";
import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import { STATE_KEY, stateOf } from "../../core/queue/state.js";
import { type EncodedRun, encodeRun, GIVEN_RUN, restamp } from "../../core/runs/encode.js";
import {
  applyChange,
  type CheckedRun,
  checkFlowName,
  runExists,
  type SaveRequest,
  type UpdateRequest,
} from "../../core/runs/run.js";
import { warnOfTimeUnit } from "../../core/runs/time-units.js";
import { keepMarks } from "../messages/write.js";
import { afterRunWrite } from "../queue/follow-up.js";
import { clearKey, restoreKey, withKeyOf } from "../queue/keys.js";
import type { PolicyChoice, Store } from "../store.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { type LockedRun, Relock } from "./locked-run.js";
import { withRunLocked } from "./locking.js";
import { checkedRun } from "./read.js";
import { admitWriter, type Written, writeRun } from "./write.js";

/** `retention` is the drop-in's choice of a policy, and false for none. */
export function* saveRun(
  store: Store,
  request: SaveRequest,
  wait: WaitOptions,
  retention?: PolicyChoice | false,
): Op<CheckedRun> {
  const { run } = request;
  const encoded = { run, bytes: encodeRun(run, request.terms ?? GIVEN_RUN) };
  const intent = { target: checkFlowName(run.flowName) };
  const save = () => withRunLocked(store, run.runId, wait, intent, (held) => saveLocked(held, encoded, request));
  const written = yield* STATE_KEY in run ? withKeyOf(store, run, wait, save) : save();
  if (request.isCopy) yield* store.maintenance.afterWrite(run.runId, written, retention);
  else yield* afterRunWrite(store, run.runId, written, retention);
  return run;
}

function* saveLocked(held: LockedRun, encoded: EncodedRun, request: SaveRequest): Op<Written> {
  const { id } = held;
  const { ifAbsent, keepUpdatedAt, inheritCreatedAt } = request;
  const old = held.copies.length > 0 && ifAbsent ? yield* held.read() : undefined;
  if (old && old.state !== "missing") throw runExists(id, old.path);
  yield* admitWriter(held);
  const facts = yield* held.facts();

  if (!keepUpdatedAt) restamp(encoded, "updatedAt", yield* sys.now());
  if (inheritCreatedAt) {
    const earlier = facts?.createdAt;
    restamp(encoded, "createdAt", isFiniteNumber(earlier) ? earlier : encoded.run.updatedAt);
  }
  if (held.copies.length > 0) yield* keepMarks(held);
  // Whoever saves a whole run has taken charge of it, so a dead owner's claim goes, and recovery will not fail it.
  return yield* writeRun(held, encoded, { was: facts?.status });
}

export function* updateRun(
  store: Store,
  id: RunId,
  change: (run: CheckedRun) => unknown,
  options: UpdateRequest,
): Op<CheckedRun> {
  const { keepUpdatedAt } = options;
  const [run, written, oldKey] = yield* withRunLocked(store, id, options, { mustExist: true }, function* (held) {
    yield* admitWriter(held);
    const current = checkedRun(id, yield* held.read());
    const was = current?.status;
    const key = current && keyHashOf(current);
    if (!current) throw runNotFound(id);
    // Spares calling `change` twice for a run that lies outside its flow's folder.
    if (!held.target) return new Relock(checkFlowName(current.flowName));
    const next = applyChange(current, change, yield* sys.now(), options);
    const relock = held.relockFor(next.flowName);
    if (relock) return relock;
    warnOfTimeUnit(next, store.warn);
    const bytes = encodeRun(next, GIVEN_RUN);
    if (options.isCopy && !stateOf(next).consumed) yield* keepMarks(held);
    // A dead owner's run that is still running keeps its nameless claim, by which recovery finds it.
    const claim = next.status === "running" ? "keep" : undefined;
    return [next, yield* writeRun(held, { run: next, bytes }, { was, claim }), key] as const;
  });
  // A key's lock comes before a run's. If this fails, `verify` finds the run without its key.
  if (keyHashOf(run) !== oldKey) {
    yield* faultOf(restoreKey(store, run, options));
    if (oldKey) yield* faultOf(clearKey(store, oldKey, options));
  }
  // Pinning one run must not sweep away the one that is about to be pinned next.
  const retention = keepUpdatedAt ? false : undefined;
  if (options.isCopy) yield* store.maintenance.afterWrite(id, written, retention);
  else yield* afterRunWrite(store, id, written, retention);
  return run;
}
