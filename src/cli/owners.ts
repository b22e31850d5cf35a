// What to say of a running run that nobody drives.

import { whyStuck } from "../admin/condition.js";
import type { RunStore, RunSummary } from "../index.js";
import { interruption } from "./terminal.js";

/** Undefined unless the run is running without a living owner. */
export async function whyUndriven(store: RunStore, run: RunSummary): Promise<string | undefined> {
  const stuck = run.status === "running" && (await whyStuck(store, run));
  if (!stuck) return undefined;
  const { runId, attempt } = run;
  const cause =
    stuck === "owner dead" ? `The owner of ${runId} is gone.` : `${runId} has no owner: no process has claimed it.`;
  if (attempt !== undefined) return `${cause} It stays running until a worker takes it, or until: runstore recover`;
  return stuck === "owner dead"
    ? `${cause} It stays running until it is resumed, or until: runstore recover`
    : `${cause} Unless a program saves it without a claim, it stays running until: runstore cancel --force ${runId}`;
}

/** The running runs that no process has claimed. */
export async function unownedRuns(store: RunStore): Promise<RunSummary[]> {
  const found: RunSummary[] = [];
  for await (const run of store.scanRuns({ status: "running", signal: interruption.signal })) {
    if ((await whyStuck(store, run)) === "no owner") found.push(run);
  }
  return found;
}
