// What a copy must mind about a run of the queue. The target may have workers, which act on whatever they find.

import { transferOf } from "../api/transfer.js";
import { isRunId, quote, type RunId } from "../core/index.js";
import { isRunUnderWay, stateOf, withState } from "../core/queue/state.js";
import { cancelledRun } from "../core/queue/transitions.js";
import { MAX_ANCESTORS, type Refusal, refusal } from "../core/retention/refusals.js";
import { type CheckedRun, hasRunEnded, type Run } from "../core/runs/run.js";
import type { Route } from "./route.js";

export const isLive = (run: Run): boolean => stateOf(run).queue !== undefined && isRunUnderWay(run);

function waitsForChildren(run: Run): boolean {
  const { substatus, waitingFor } = stateOf(run);
  return substatus === "waiting" && waitingFor?.children === true;
}

/** The lower stage is copied first, and within a stage the lower order. */
export interface CopyRank {
  readonly stage: number;
  readonly order: number;
}

/**
 * For a run that must not arrive ahead of certain others. A parent would be woken before its children are there, and a
 * run with an exclusive key would start before those that are ahead of it in its line.
 */
export function rankOf(run: Run): CopyRank | undefined {
  const { exclusive, holdsKey, ticket = 0 } = stateOf(run).queue ?? {};
  if (waitsForChildren(run)) return { stage: 2, order: -run.createdAt };
  if (exclusive === undefined || !isLive(run)) return undefined;
  // A waiting parent may hold a key, or wait for a child that has one.
  return { stage: holdsKey ? 0 : isRunId(run.parentRunId) ? 1 : 3, order: ticket };
}

/**
 * Whether the source's run would undo what has happened to the target's. A later `updatedAt` alone does not rule that
 * out: a label, or a worker that was left running, also touches a run that the target has since cancelled or done.
 */
export function isBehind(ours: Run, theirs: Run): boolean {
  if (theirs.updatedAt > ours.updatedAt) return true;
  const [we, they] = [stateOf(ours), stateOf(theirs)];
  const isSameRun = ours.createdAt === theirs.createdAt;
  if (!isSameRun || !we.queue || !they.queue || (we.retries ?? 0) > (they.retries ?? 0)) return false;
  if ((they.changedAt ?? 0) > (we.changedAt ?? 0)) return true;
  const wasStopped = (substatus?: string): boolean => substatus === "cancelled" || substatus === "expired";
  const wouldRevive = isLive(ours) || (ours.status === "failed" && !wasStopped(we.substatus));
  return wouldRevive && (theirs.status === "completed" || wasStopped(they.substatus));
}

/** The run as no worker takes it, for the time until its messages and outputs are there. It keeps its key. */
export function outOfQueue(run: Run): Run {
  if (!isLive(run)) return run;
  return withState(
    { ...run, status: "paused" },
    { substatus: undefined, runAt: undefined, waitingFor: undefined, claimed: undefined },
  );
}

/** A run arrives without its owner, and would be handed out again. One that is being cancelled must not be. */
export async function withCancelServed({ from, wait }: Route, run: Run): Promise<Run> {
  if (!isRunUnderWay(run) || !transferOf(from)) return run;
  const request = await from.getCancelRequest(run.runId, wait);
  return request?.final ? cancelledRun(run as CheckedRun, request) : run;
}

/** Why a move must not even copy the run: it would stay in the source, and then both stores would hand it out. */
export async function whyBound({ from, wait }: Route, run: Run): Promise<Refusal | undefined> {
  if (!isLive(run)) return undefined;
  const stays = (why: string): string => `${why}, and was not copied, since it would then run in both stores`;
  if (run.status === "running" || stateOf(run).claimed) return refusal("running", stays("it is running"));
  if (run.pinned) return refusal("pinned", stays("it is pinned"));
  if (waitsForChildren(run)) return refusal("in-use", stays("it waits for its children"));
  const { exclusive, holdsKey } = stateOf(run).queue ?? {};
  if (holdsKey) return refusal("in-use", "it holds its exclusive key, which would not bind the runs that stay");
  const explanation = exclusive === undefined ? undefined : await from.explainRun(run.runId, wait);
  if (explanation?.reason === "exclusive")
    return refusal("in-use", `it is behind ${quote(explanation.heldBy?.[0])}, which has its exclusive key`);
  const [folder] = (await transferOf(from)?.leftOut(run.runId as RunId)) ?? [];
  if (folder) return refusal("in-use", stays(`it needs its folder ${quote(folder.path)}`));
  for (let [id, depth] = [run.parentRunId, 0]; isRunId(id) && depth < MAX_ANCESTORS; depth++) {
    const ancestor = await from.getSummary(id, wait);
    if (ancestor && !hasRunEnded(ancestor.status)) {
      return refusal("in-use", stays(`it descends from the run ${quote(id)}, which has not ended`));
    }
    id = ancestor?.parentRunId;
  }
  return undefined;
}
