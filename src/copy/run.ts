// Copying one run. The run goes first, since outputs and events need one to belong to.
import { type ErrorCode, isStoreError, RunStoreError } from "../core/index.js";
import type { Run } from "../core/runs/run.js";
import { copyEvents, copyOutput, type Route } from "./artifacts.js";

/** What the next run would meet too. */
const FATAL: ErrorCode[] = ["ABORTED", "CLOSED", "DISK_FULL", "FORMAT_TOO_NEW", "READ_ONLY", "UNAVAILABLE"];

export interface Outcome {
  /** `gone` was deleted from the source since it was listed. */
  state: "created" | "updated" | "unchanged" | "newer" | "gone" | "failed";
  readonly faults: RunStoreError[];
}

/** Undefined too for a damaged one, which the save then sets aside. */
async function loadEarlierCopy({ to, wait }: Route, runId: string): Promise<Run | undefined> {
  try {
    return await to.loadRun(runId, wait);
  } catch (error) {
    if (isStoreError(error, "RUN_DAMAGED")) return undefined;
    throw error;
  }
}

async function copyState(route: Route, runId: string): Promise<Outcome["state"]> {
  const { from, to, wait } = route;
  const run = await from.loadRun(runId, wait);
  if (!run) return "gone";
  const theirs = await loadEarlierCopy(route, runId);
  if (theirs && theirs.updatedAt > run.updatedAt) return "newer";
  if (theirs && JSON.stringify(theirs) === JSON.stringify(run)) return "unchanged";
  await to.saveRun(run, { ...wait, keepUpdatedAt: true });
  return theirs ? "updated" : "created";
}

export async function copyRun(route: Route, runId: string): Promise<Outcome> {
  const { from, to, wait } = route;
  const faults: RunStoreError[] = [];
  async function attempt<T>(step: Promise<T>): Promise<T | undefined> {
    try {
      return await step;
    } catch (error) {
      if (!(error instanceof RunStoreError) || FATAL.includes(error.code)) throw error;
      // Retention can remove an output between the listing and the reading.
      if (error.code !== "OUTPUT_NOT_FOUND") faults.push(error);
      return undefined;
    }
  }

  const state = (await attempt(copyState(route, runId))) ?? "failed";
  if (state === "failed" || state === "gone" || state === "newer") return { state, faults };
  const isNew = state === "created";
  let wrote = await attempt(copyEvents(route, runId, isNew));
  const outputs = (await attempt(from.listOutputs(runId, wait))) ?? [];
  const theirs = outputs.length > 0 && !isNew ? await attempt(to.listOutputs(runId, wait)) : [];
  const theirsByName = new Map(theirs?.map((output) => [output.name, output]));
  for (const output of outputs) {
    if (await attempt(copyOutput(route, runId, output, theirsByName.get(output.name)))) wrote = true;
  }

  if (faults.some(({ code }) => code === "RUN_NOT_FOUND") && !(await attempt(from.loadRun(runId, wait)))) {
    // Half a run would pass for a whole one, and no later copy could complete it.
    if (isNew) await to.deleteRun(runId, { ...wait, force: true });
    return { state: "gone", faults: [] };
  }
  return { state: wrote && state === "unchanged" ? "updated" : state, faults };
}
