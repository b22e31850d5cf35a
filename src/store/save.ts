import { removeClaim } from "../live/claim.js";
import { type EncodedRun, encodeRun, restamp } from "../model/encode.js";
import { quote, RunStoreError, runNotFound } from "../model/errors.js";
import { checkRunId } from "../model/ids.js";
import { isFiniteNumber } from "../model/json.js";
import { checkFlag, checkFunction, checkOptions } from "../model/options.js";
import {
  applyChange,
  asData,
  type CheckedRun,
  checkFlowName,
  checkSaveOptions,
  prepareRun,
  type SaveOptions,
  type UpdateOptions,
} from "../model/run.js";
import { checkedRun, findRun } from "../runs/read.js";
import { waitFor } from "../runs/site.js";
import { type Op, sys } from "../sys/op.js";
import { type HeldRun, withRunLocked } from "./locking.js";
import type { Store } from "./store.js";
import type { PolicyChoice } from "./sweep/in-save.js";
import { afterWrite } from "./upkeep.js";
import { admitWriter, type Written, writeRun } from "./write.js";

export function* saveRun(store: Store, input: unknown, options: SaveOptions = {}): Op<CheckedRun> {
  checkSaveOptions(options);
  return yield* saveWhole(store, input, options);
}

interface DropInOptions {
  /** Checks only the id and the flow's name, and adds nothing but `updatedAt`. */
  loose?: boolean;
  retention?: PolicyChoice | false;
}

export function* saveWhole(store: Store, input: unknown, options: SaveOptions & DropInOptions): Op<CheckedRun> {
  const { keepUpdatedAt, loose } = options;
  const data = loose ? input : asData(input);
  // Encoded before any waiting, so that the caller may go on changing its object.
  const run = prepareRun(data, { now: yield* sys.now(), keepUpdatedAt, loose });
  const encoded = { run, bytes: encodeRun(run) };
  const inheritsCreatedAt = !loose && (data as Partial<CheckedRun>).createdAt === undefined;
  const id = run.runId;

  const intent = { target: checkFlowName(run.flowName) };
  const save = (held: HeldRun) => saveLocked(held, encoded, options, inheritsCreatedAt);
  const written = yield* withRunLocked(store, id, waitFor(store, options), intent, save);
  yield* afterWrite(store, id, written, options.retention);
  return run;
}

function* saveLocked(
  held: HeldRun,
  encoded: EncodedRun,
  options: SaveOptions,
  inheritsCreatedAt: boolean,
): Op<Written> {
  const { store, id } = held;
  const { ifAbsent, keepUpdatedAt } = options;
  const old = held.copies.length > 0 && (ifAbsent || inheritsCreatedAt) ? yield* findRun(store, id) : undefined;
  if (ifAbsent && old && old.state !== "missing") {
    throw new RunStoreError("RUN_EXISTS", `the run ${quote(id)} exists already`, { path: old.path });
  }
  yield* admitWriter(held);
  if (!keepUpdatedAt) restamp(encoded, "updatedAt", yield* sys.now());
  if (inheritsCreatedAt) {
    const earlier = old?.state === "found" ? old.run.createdAt : undefined;
    restamp(encoded, "createdAt", isFiniteNumber(earlier) ? earlier : encoded.run.updatedAt);
  }
  const written = yield* writeRun(held, encoded);
  // Whoever saves a whole run has taken charge of it, so recovery must not fail it for its last owner's death.
  if (held.hasClaim) yield* removeClaim(store, id, held.lock);
  return written;
}

export function* updateRun(
  store: Store,
  runId: unknown,
  change: (run: CheckedRun) => unknown,
  options: UpdateOptions = {},
): Op<CheckedRun> {
  const id = checkRunId(runId);
  checkFunction("change", change);
  checkOptions(options, ["keepUpdatedAt"]);
  const keepUpdatedAt = checkFlag("keepUpdatedAt", options.keepUpdatedAt);
  const ifMissing = (): never => {
    throw runNotFound(id);
  };
  const [run, written] = yield* withRunLocked(store, id, waitFor(store, options), { ifMissing }, function* (held) {
    yield* admitWriter(held);
    const current = checkedRun(id, yield* findRun(store, id)) ?? ifMissing();
    // Spares calling `change` twice for a run that lies outside its flow's folder.
    if (!held.target) held.folderFor(current.flowName);
    const next = applyChange(current, change, yield* sys.now(), keepUpdatedAt);
    const result = yield* writeRun(held, { run: next, bytes: encodeRun(next) });
    // A dead owner's run that is still running keeps its nameless claim, by which recovery finds it.
    if (held.hasClaim && next.status !== "running") yield* removeClaim(store, id, held.lock);
    return [next, result] as const;
  });
  // Pinning one run must not sweep away the one that is about to be pinned next.
  yield* afterWrite(store, id, written, keepUpdatedAt ? false : undefined);
  return run;
}
