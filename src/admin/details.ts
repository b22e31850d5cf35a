// What belongs to one run.

import type {
  CancelRequest,
  Explanation,
  FileRunStore,
  Message,
  OutputInfo,
  Run,
  RunOwner,
  RunStore,
  StoreData,
  WorkspaceInfo,
} from "../index.js";
import { dataOf } from "./condition.js";

export interface Details {
  readonly run: Run;
  readonly owner: RunOwner | null;
  readonly outputs: OutputInfo[];
  readonly cancelRequest: CancelRequest | null;
  readonly messages: Message[];
  readonly workspaces: WorkspaceInfo[];
  /** Why it is not running. Null unless it is queued or waiting. */
  readonly explanation: Explanation | null;
  /** The milliseconds that it has queued, run and waited, up to now. Null unless it is of the queue. */
  readonly times: NonNullable<StoreData["times"]> | null;
}

/** What a run of the queue is doing, if it is unfinished. */
function activityOf(run: Run): "queued" | "running" | "waiting" | undefined {
  const { substatus, claimed } = dataOf(run);
  if (claimed || run.status === "running") return "running";
  if (substatus === "queued" && run.status === "paused") return substatus;
  return substatus === "waiting" && run.status === "blocked" ? substatus : undefined;
}

export function timesOf(run: Run, now: number): Details["times"] {
  const { queue, times = {}, changedAt } = dataOf(run);
  if (!queue || changedAt === undefined) return null;
  const activity = activityOf(run);
  return activity ? { ...times, [activity]: (times[activity] ?? 0) + Math.max(0, now - changedAt) } : times;
}

export async function detailsOf(store: RunStore, run: Run): Promise<Details> {
  const { runId } = run;
  const [owner = null, outputs, cancelRequest = null, messages, workspaces = []] = await Promise.all([
    store.getOwner(runId),
    store.listOutputs(runId),
    store.getCancelRequest(runId),
    store.listMessages(runId),
    (store as Partial<FileRunStore>).listWorkspaces?.(runId),
  ]);
  const isInQueue = (activityOf(run) ?? "running") !== "running";
  const explanation = isInQueue ? await store.explainRun(runId) : null;
  return { run, owner, outputs, cancelRequest, messages, workspaces, explanation, times: timesOf(run, Date.now()) };
}

const KNOWN_FIELDS = new Set(
  "runId flowName status createdAt updatedAt phases parentRunId labels pinned error $runstore".split(" "),
);

/** The fields that the store gives no meaning. */
export const ownFields = (run: Run): [string, unknown][] =>
  Object.entries(run).filter(([field]) => !KNOWN_FIELDS.has(field));
