// The queue's work that follows from a write. None of it can fail the write, and workers make up for what fails.
import type { RunId, WaitOptions } from "../../core/index.js";
import { stateOf } from "../../core/queue/state.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { succeeds } from "../connection/failure.js";
import { lineOf } from "../connection/sql-text.js";
import type { Store, Written } from "../store.js";
import { cancelTree } from "./cancel-run.js";
import { announceWrite, wakeable, wakeIfReady } from "./wake.js";

/** A lock that is held for longer is left to a worker. */
const BRIEFLY: WaitOptions = { timeoutMs: 1000 };

export async function afterRunWrite(store: Store, written: Written, retention = true, isCopy = false): Promise<void> {
  const { run } = written;
  announceWrite(store, run);
  // A running child may be new in a tree that is being cancelled.
  const matters = run.status !== "running" || run.parentRunId !== undefined;
  if (!isCopy && matters && store.db.version >= 2) await succeeds(followUp(store, written));
  if (retention) await store.maintenance.afterWrite(store, run.runId);
}

async function followUp(store: Store, { run, sawTrees }: Written): Promise<void> {
  const { runId, parentRunId, status } = run;
  if (stateOf(run).waitingFor?.children) await wakeIfReady(store, runId, BRIEFLY);
  if (parentRunId && hasRunEnded(status)) await wakeIfReady(store, parentRunId, BRIEFLY);
  if (!sawTrees) return;
  const { schema } = store.db;
  const roots = `SELECT run_id FROM ${schema}.trees WHERE run_id IN (${lineOf(schema, "$1")})`;
  for (const [root] of await store.db.read(BRIEFLY, (sql) => sql<[RunId]>(roots, [runId]))) {
    await cancelTree(store, root, BRIEFLY);
  }
}

/** Does what the processes that died between a write and its follow-up have left. */
export async function finishQueueWork(store: Store, wait: WaitOptions): Promise<void> {
  const { schema } = store.db;
  const text = `SELECT run_id, true FROM ${schema}.trees UNION ALL SELECT *, false FROM (${wakeable(schema)}) parents`;
  for (const [id, isTree] of await store.db.read(wait, (sql) => sql<[RunId, string]>(text))) {
    await succeeds((isTree === "t" ? cancelTree : wakeIfReady)(store, id, wait));
  }
}
