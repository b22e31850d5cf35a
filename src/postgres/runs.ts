// Saving, loading and updating one run.
import { runNotFound } from "../model/errors.js";
import { checkRunId } from "../model/ids.js";
import { checkFlag, checkFunction, checkOptions, type WaitOptions } from "../model/options.js";
import {
  applyChange,
  asData,
  type CheckedRun,
  checkSaveOptions,
  prepareRun,
  type SaveOptions,
  type UpdateOptions,
} from "../model/run.js";
import { encodeRow } from "./rows.js";
import { inTurn, readRun, type Store, withRunLocked, writeRun } from "./store.js";

export async function saveRun(store: Store, input: unknown, options: SaveOptions = {}): Promise<CheckedRun> {
  checkSaveOptions(options);
  // Encoded before any waiting, so that the caller may go on changing its object.
  const data = asData(input);
  const row = encodeRow(prepareRun(data, { now: Date.now(), keepUpdatedAt: options.keepUpdatedAt }));
  const { createdAt, updatedAt } = data as Partial<CheckedRun>;
  const terms = {
    ifAbsent: options.ifAbsent,
    keepUpdatedAt: options.keepUpdatedAt && updatedAt !== undefined,
    inheritCreatedAt: createdAt === undefined,
  };
  const run = await inTurn(store, row.run.runId, options, (left) => writeRun(store.db, left, row, terms));
  await store.upkeep.afterWrite(store, run.runId);
  return run;
}

export function loadRun({ db }: Store, runId: unknown, options: WaitOptions = {}): Promise<CheckedRun | undefined> {
  const id = checkRunId(runId);
  checkOptions(options);
  return db.read(options, (sql) => readRun(db, sql, id));
}

export async function updateRun(
  store: Store,
  runId: unknown,
  change: (run: CheckedRun) => unknown,
  options: UpdateOptions = {},
): Promise<CheckedRun> {
  const id = checkRunId(runId);
  checkFunction("change", change);
  checkOptions(options, ["keepUpdatedAt"]);
  const keepUpdatedAt = checkFlag("keepUpdatedAt", options.keepUpdatedAt);
  const { db } = store;
  const run = await withRunLocked(store, id, options, async (sql) => {
    await db.callIn(sql, "admit", [id, null]);
    const current = await readRun(db, sql, id);
    if (!current) throw runNotFound(id);
    const next = applyChange(current, change, Date.now(), keepUpdatedAt);
    // A dead owner's run that is still running keeps its lease, by which recovery finds it.
    return writeRun(db, sql, encodeRow(next), { keepUpdatedAt, keepLease: next.status === "running" });
  });
  // Pinning one run must not sweep away the one that is about to be pinned next.
  if (keepUpdatedAt) store.notices.announce("run", id);
  else await store.upkeep.afterWrite(store, id);
  return run;
}
