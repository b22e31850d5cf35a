// Copying one run:
//
// 1. Read its messages, load the run, and look at its other parts. In the other order, a message that is consumed in
//    between would be neither among the messages nor in the run.
// 2. If it has some and the target lacks it, write a draft of it there, since parts need a run to belong to. No
//    worker takes a draft.
// 3. Write what the target lacks of the parts.
// 4. Write the run itself. Where the target had it already, this comes before step 3.
//
// If the run leaves the source meanwhile, the draft is taken back, since half a run would pass for a whole one. Only
// a draft is: a move commits after it has written the run itself, which may by now be the only copy.

import { transferOf } from "../api/transfer.js";
import { isSameValue } from "../core/data/encode.js";
import { isStoreError, type RunId, RunStoreError } from "../core/index.js";
import type { LeftOut } from "../core/left-out.js";
import { AS_COPY, type Run } from "../core/runs/run.js";
import { cancelRequestPart } from "./cancel-request.js";
import { eventsPart } from "./events.js";
import { messagesPart, readMessages } from "./messages.js";
import { outputsPart } from "./outputs.js";
import { isBehind, outOfQueue, withCancelServed } from "./queue.js";
import { type Delivery, Faults, type Part, type Route } from "./route.js";

/** All that a run has beside its state and its messages. Each back end's `stamp` must cover them all. */
const PARTS: readonly Part[] = [cancelRequestPart, eventsPart, outputsPart];

const VERBATIM = { keepUpdatedAt: true, [AS_COPY]: true };

export interface Outcome {
  /** `gone` has left the source since it was listed, and `unwanted` is no longer what was selected. */
  state: "created" | "updated" | "unchanged" | "newer" | "gone" | "unwanted" | "failed";
  readonly faults: Faults;
  leftOut: LeftOut[];
}

export interface Terms {
  isWanted(run: Run): boolean | Promise<boolean>;
  /** Writes the run even if the target has it as it is. */
  readonly rewrite?: boolean;
}

/** Each write is on a condition, so that a save to the target at the same moment is not overwritten. */
async function writeState({ to, wait, overwrite }: Route, run: Run, { rewrite }: Terms): Promise<Outcome["state"]> {
  const options = { ...wait, ...VERBATIM };
  function replace(theirs: Run): Run {
    if (overwrite) return run;
    if (isBehind(run, theirs)) throw new RunStoreError("CONDITION_FAILED", "the target has a later state");
    // A pin leaves `updatedAt` alone, so nothing tells whether the source's lack of one is the later decision.
    return theirs.pinned ? { ...run, pinned: true } : run;
  }
  for (;;) {
    try {
      const theirs = await to.loadRun(run.runId, wait);
      const isSame = theirs !== undefined && isSameValue(theirs, replace(theirs));
      if (!theirs) await to.saveRun(run, { ...options, ifAbsent: true });
      else if (rewrite || !isSame) await to.updateRun(run.runId, replace, options);
      return theirs ? (isSame ? "unchanged" : "updated") : "created";
    } catch (error) {
      if (isStoreError(error, "CONDITION_FAILED")) return "newer";
      if (isStoreError(error, "RUN_EXISTS", "RUN_NOT_FOUND")) continue;
      if (!isStoreError(error, "RUN_DAMAGED")) throw error;
      // The save sets the damaged one aside.
      await to.saveRun(run, options);
      return "created";
    }
  }
}

/** A draft is a moment older than its run, so the next copy replaces one that a crash leaves. */
export const draftOf = (run: Run): Run => ({ ...outOfQueue(run), updatedAt: run.updatedAt - 1 });

/** Writes `next` to the target, only if that still has `expected`. */
export async function exchange({ to, wait }: Route, expected: Run, next: Run): Promise<void> {
  function replace(theirs: Run): Run {
    if (isSameValue(theirs, expected)) return next;
    throw new RunStoreError("CONDITION_FAILED", "the target has another state");
  }
  try {
    await to.updateRun(expected.runId, replace, { ...wait, ...VERBATIM });
  } catch (error) {
    if (!isStoreError(error, "CONDITION_FAILED", "RUN_CLAIMED", "RUN_NOT_FOUND")) throw error;
  }
}

/** Undefined if the target has the run. */
async function writeDraft({ to, wait }: Route, run: Run): Promise<Run | undefined> {
  try {
    if (await to.loadRun(run.runId, wait)) return undefined;
    return await to.saveRun(draftOf(run), { ...wait, ...VERBATIM, ifAbsent: true });
  } catch (error) {
    if (isStoreError(error, "RUN_EXISTS", "RUN_DAMAGED")) return undefined;
    throw error;
  }
}

async function takeBack({ to, wait }: Route, draft: Run): Promise<boolean> {
  const target = transferOf(to);
  const id = draft.runId as RunId;
  const stamp = await target?.stamp(id, wait);
  if (stamp === undefined || !isSameValue(await to.loadRun(id, wait), draft)) return false;
  return (await target?.remove(id, "run", stamp, wait))?.removed === true;
}

const isMissing = ({ errors }: Faults): boolean => errors.some(({ code }) => code === "RUN_NOT_FOUND");

function gone({ errors }: Faults): "gone" {
  errors.length = 0;
  return "gone";
}

async function survey(route: Route, id: RunId, faults: Faults): Promise<Delivery[]> {
  const deliveries: Delivery[] = [];
  for (const part of PARTS) {
    const delivery = await faults.attempt(part(route, id));
    if (delivery) deliveries.push(delivery);
  }
  return deliveries;
}

async function copyInto(outcome: Outcome, route: Route, id: RunId, terms: Terms): Promise<Outcome["state"]> {
  const { from, wait } = route;
  const { faults } = outcome;
  const unread = new Faults();
  const messages = (await unread.attempt(readMessages(route, id))) ?? [];
  const stored = await from.loadRun(id, wait);
  if (!stored) return "gone";
  if (!(await terms.isWanted(stored))) return "unwanted";
  faults.errors.push(...unread.errors);
  const run = await withCancelServed(route, stored);
  const inbox = unread.errors.length > 0 ? [] : messagesPart(route, run, messages);
  const deliveries = [...inbox, ...(await survey(route, id, faults))];
  if (isMissing(faults)) return gone(faults);
  outcome.leftOut = (await faults.attempt(Promise.resolve(transferOf(from)?.leftOut(id)))) ?? [];
  const draft = deliveries.length > 0 ? await writeDraft(route, run) : undefined;
  let state = draft ? "created" : await writeState(route, run, terms);
  for (const deliver of state === "newer" ? [] : deliveries) {
    if ((await faults.attempt(deliver(faults))) && state === "unchanged") state = "updated";
  }
  if (!draft) return state;
  if (isMissing(faults) && !(await from.loadRun(id, wait)) && (await takeBack(route, draft))) return gone(faults);
  const last = await writeState(route, run, terms);
  if (last === "created") throw new RunStoreError("RUN_NOT_FOUND", "it was removed from the target during the copy");
  return last === "newer" ? last : state;
}

export async function copyRun(route: Route, id: RunId, terms: Terms): Promise<Outcome> {
  const outcome: Outcome = { state: "failed", faults: new Faults(), leftOut: [] };
  outcome.state = (await outcome.faults.attempt(copyInto(outcome, route, id, terms))) ?? "failed";
  return outcome;
}
