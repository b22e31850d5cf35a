// What a listing says of a run beyond its summary: why it failed, what it waits for, and whether it is stuck.

import { type Explanation, jsonReplacer, type Run, type RunStore, type RunSummary, type StoreData } from "../index.js";
import { hasCode } from "./errors.js";
import { MINUTE } from "./format.js";
import { fieldsOf } from "./phases.js";

export type Stuck = "owner dead" | "no owner" | "overdue";

export interface Condition extends RunSummary {
  readonly stuck?: Stuck;
  /** Of a run that is queued again, what ended its last attempt. */
  readonly error?: string;
  readonly waitingFor?: StoreData["waitingFor"];
  /** What keeps a due run from being handed out. */
  readonly heldBack?: Explanation;
}

/** A pool with every worker busy leaves a due run in the queue for a while, and nothing is wrong. */
const GRACE_MS = MINUTE;

const HOLDS: readonly Explanation["reason"][] = ["paused", "concurrency", "rate", "exclusive"];

/** The store has validated this, or the run would not have loaded. */
export const dataOf = (run: Run | undefined): StoreData =>
  (run as { $runstore?: StoreData } | undefined)?.$runstore ?? {};

export const isInQueue = ({ substatus }: RunSummary): boolean => substatus === "queued" || substatus === "waiting";

/** Listings go on past a run that has just been removed or damaged. */
async function unlessUnreadable<T>(reading: Promise<T>): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (hasCode(error, "RUN_DAMAGED", "LIMIT_EXCEEDED", "PERMISSION_DENIED", "UNSAFE_PATH", "RUN_NOT_FOUND"))
      return undefined;
    throw error;
  }
}

export async function whyStuck(store: RunStore, run: RunSummary): Promise<Stuck | undefined> {
  if (isInQueue(run)) return Date.now() - (run.runAt ?? Infinity) > GRACE_MS ? "overdue" : undefined;
  if (run.status !== "running") return undefined;
  const owner = await unlessUnreadable(store.getOwner(run.runId));
  if (owner) return owner.alive ? undefined : "owner dead";
  // A run that has ended since it was listed has no owner either.
  const now = await unlessUnreadable(store.getSummary(run.runId));
  return now?.status === "running" && !(await store.getOwner(run.runId)) ? "no owner" : undefined;
}

export async function conditionOf(store: RunStore, summary: RunSummary): Promise<Condition> {
  const { runId, status, substatus, attempt = 1 } = summary;
  const hasMore = status === "failed" || status === "blocked" || (substatus === "queued" && attempt > 1);
  const run = hasMore ? await unlessUnreadable(store.loadRun(runId)) : undefined;
  const error = run && errorOf(run);
  const waitingFor = substatus === "waiting" ? dataOf(run).waitingFor : undefined;
  const isDue = isInQueue(summary) && (summary.runAt ?? Infinity) <= Date.now();
  const explanation = isDue ? await unlessUnreadable(store.explainRun(runId)) : undefined;
  const heldBack = explanation && HOLDS.includes(explanation.reason) ? explanation : undefined;
  return { ...summary, stuck: await whyStuck(store, summary), error, waitingFor, heldBack };
}

/** Taskflow gives a failed run no error, and leaves it in the phase that failed. */
export function errorOf(run: Run): string | undefined {
  const text = (error: unknown): string => (typeof error === "string" ? error : JSON.stringify(error, jsonReplacer));
  if (run.error) return text(run.error);
  for (const [name, phase] of Object.entries(fieldsOf(run.phases))) {
    const { status, error } = fieldsOf(phase);
    if (status === "failed" && error) return `${name}: ${text(error)}`;
  }
  return undefined;
}
