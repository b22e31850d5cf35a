import { isRecord } from "../core/data/json.js";
import { invalid, isRunId, quote, RUN_ID_RULE } from "../core/index.js";
import { TASKFLOW_RUN } from "../core/runs/encode.js";
import { type CheckedRun, copyOfRun, errorField } from "../core/runs/run.js";
import { warn } from "../core/warn.js";
import { describeDamage, findAndReport } from "../file/runs/read.js";
import { saveRun as saveToStore } from "../file/state/save.js";
import { isFault, type Op, sys } from "../file/sys/index.js";
import { call, isDurable } from "./call.js";
import { missing, unparseable } from "./flows/read.js";
import { asJson, listWholeRuns } from "./list.js";
import { asSavedByHost } from "./queued.js";
import { type CleanupOptions, chooseRetention } from "./retention.js";
import { storeFor } from "./stores.js";
import type { LoadResult, RunIndexEntry, RunState } from "./types.js";

/** Saves a copy with `updatedAt` set to now, and applies retention if it is due. An invalid id saves nothing and emits a warning. */
export function saveRun(state: RunState, cleanup?: CleanupOptions): void {
  call("saveRun", save(state, cleanup), state?.runId);
}

function* save(state: RunState, cleanup: CleanupOptions | undefined): Op<void> {
  if (!isRecord(state)) throw invalid("a run", "an object", state);
  if (isRunId(state.runId)) {
    // Taskflow's hosts are promised that nothing is checked or added beyond what the layout needs.
    const run = { ...copyOfRun(state), updatedAt: yield* sys.now() } as CheckedRun;
    if (run.error !== undefined) run.error = errorField(run.error) as string;
    const store = yield* storeFor(state.cwd);
    const request = { run: yield* asSavedByHost(store, run), basedOn: state.updatedAt, terms: TASKFLOW_RUN };
    // A running run is saved again within a second. Any other state may be its last.
    const durable = isDurable(run.status !== "running");
    yield* saveToStore(store, { ...request, durable }, {}, chooseRetention(cleanup));
  } else {
    const message = `the run ${quote(state.runId)} was not saved, because an id must be ${RUN_ID_RULE}`;
    warn({ code: "INVALID_ARGUMENT", message, path: quote(state.cwd) });
  }
}

/** Null for a run that is missing, and with a warning for one that cannot be read. */
export function loadRun(cwd: string, runId: string): RunState | null {
  const result = call("loadRun", load(cwd, runId, warn), runId);
  return result.ok ? result.value : null;
}

export function loadRunDiagnosed(cwd: string, runId: string): LoadResult<RunState> {
  return call("loadRunDiagnosed", load(cwd, runId), runId);
}

function* load(cwd: string, runId: string, report?: typeof warn): Op<LoadResult<RunState>> {
  if (!isRunId(runId)) return missing(runId, `a run id must be ${RUN_ID_RULE}`);
  const store = yield* storeFor(cwd);
  try {
    const reading = yield* findAndReport(store, runId);
    if (reading.state === "found") return { ok: true, value: asJson(reading) as unknown as RunState };
    if (reading.state === "missing") return missing(runId, "no run has that id");
    const { path, cause, detail } = reading;
    report?.({ code: "DAMAGED_RUN", message: describeDamage(reading), path });
    const isLink = cause === "not-a-file" && (yield* sys.lstat(path))?.kind === "link";
    if (isLink) return missing(runId, `${quote(path)} is a link, which the store does not follow`);
    return unparseable(path, cause === "too-large" ? `LIMIT_EXCEEDED: ${detail}` : detail);
  } catch (error) {
    if (!isFault(error)) throw error;
    const { message, path = store.root } = error;
    report?.({ code: "UNREADABLE", message, path });
    return unparseable(path, message);
  }
}

/** Whole runs, newest first. One that cannot be read, or has no numeric `updatedAt`, uses no slot. */
export function listRuns(cwd: string, limit = 20): RunState[] {
  return call("listRuns", list(cwd, Math.floor(limit)));
}

function* list(cwd: string, limit: number): Op<RunState[]> {
  return limit > 0 ? ((yield* listWholeRuns(yield* storeFor(cwd), limit)) as unknown as RunState[]) : [];
}

export function extractIndexEntry(state: RunState, relPath: string): RunIndexEntry {
  const { runId, flowName, cwd, status, createdAt, updatedAt } = state;
  const entry: RunIndexEntry = { runId, flowName, cwd, status, createdAt, updatedAt, relPath };
  for (const field of ["host", "packageVersion", "parentRunId"] as const) {
    if (state[field] !== undefined) entry[field] = state[field];
  }
  return entry;
}
