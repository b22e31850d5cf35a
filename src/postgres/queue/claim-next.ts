// Handing out the next run. The routine `hand_out` does these steps in one round trip:
//
// 1. Mark as due the runs whose time has come.
// 2. Lock the first due run whose group has room, passing over those that are locked.
// 3. If it is not a plain run, or something may cancel it, answer `decide`. A transition then does the remaining steps.
// 4. If its group has a limit, take the group's advisory lock, and check the limit again.
// 5. Take the lease, and set the run's status and `handed_out_at`. Its body stays as it is, and `decodeRun` applies the
//    claim to it until the owner next writes it whole.
//
// The rescuer makes a pass now and then, and always before the answer is that there is no run.

import { monotonic } from "../../core/async/clock.js";
import { lockKey } from "../../core/async/keyed-mutex.js";
import { sleep } from "../../core/async/sleep.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import { onTake } from "../../core/queue/decisions.js";
import type { Asking, Decision } from "../../core/queue/facts.js";
import type { NextRequest } from "../../core/queue/requests.js";
import { isLastChance, stateOf } from "../../core/queue/state.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { ask, type LockedFacts } from "../changes/facts.js";
import { tryClaim } from "../claims/claim-run.js";
import { PostgresSession } from "../claims/session.js";
import { newOwner } from "../dead-owners.js";
import { columnKey, decodeRun, encodeRow } from "../rows.js";
import { readRun } from "../runs/read.js";
import type { Store } from "../store/store.js";
import { STALL_MS } from "./follow-ups.js";
import { RESCUE_MS, type Rescuer } from "./rescuer.js";

/** `again`: something has changed. `busy`: the due runs are locked. `none`: no run may start. */
type Miss = "again" | "busy" | "none";
type Answer = [Miss] | ["decide", RunId] | ["claimed", RunId, fence: string, createdAt: string, now: string];

/** Gives a session, or how soon a run may be due without anyone notifying. */
export async function claimNext(store: Store, rescuer: Rescuer, request: NextRequest, wait: WaitOptions) {
  await store.db.makeWritable(wait);
  const skipped: RunId[] = [];
  let outlook = await rescuer.passIfDue(request.flows, wait);
  for (let busyMs = 0; outlook?.hasDue !== false; ) {
    const result = await handOut(store, rescuer, request, skipped, wait);
    if (typeof result === "object") return result;
    if (result === "again") continue;
    if (result === "busy" && busyMs < STALL_MS) {
      const pauseMs = busyMs / 2 + 1;
      busyMs += pauseMs;
      await sleep(pauseMs, wait.signal);
    } else if (outlook) break;
    else outlook = await rescuer.pass(request.flows, wait);
  }
  const dueInMs = (outlook?.nextAt ?? Infinity) - monotonic();
  // A run that is overdue and was not to be had is locked by a writer that has stalled.
  return dueInMs < -RESCUE_MS ? RESCUE_MS : dueInMs;
}

/** The caller's own limits, as the routine `limits_of` takes them. */
function ownLimits({ concurrency }: NextRequest): string {
  if (typeof concurrency !== "object") return JSON.stringify({ other: concurrency });
  const named = Object.entries(concurrency).map(([group, limit]) => [columnKey(group), limit]);
  return JSON.stringify({ named: Object.fromEntries(named) });
}

async function handOut(
  store: Store,
  rescuer: Rescuer,
  request: NextRequest,
  skipped: RunId[],
  wait: WaitOptions,
): Promise<PostgresSession | Miss> {
  const { db } = store;
  const claimedAt = monotonic();
  const values = [
    request.flows?.map(columnKey),
    skipped,
    ownLimits(request),
    JSON.stringify(newOwner(db.settings.leaseMs)),
  ];
  // A lease that a crash of the server undid would let a second owner in.
  const text = await db.call({ ...wait, durable: true }, "hand_out", values);
  const [head = ""] = text.split("\n", 1);
  const answer: Answer = JSON.parse(head);
  if (answer[0] === "decide") {
    const [, id] = answer;
    const result = await take(store, id, request, wait).catch((error) => rescuer.report(id, error));
    if (!result) skipped.push(id);
    return result ?? "again";
  }
  if (answer[0] !== "claimed") return answer[0];

  const [, id, fence, createdAt, now] = answer;
  const body = text.slice(head.length + 1);
  // An answer that was lost on the way comes from its receipt, which has no body.
  const run = body
    ? decodeRun(id, [createdAt, now, body, null, now])
    : await db.read({}, (sql) => readRun(db, sql, id));
  if (!run) return "again";
  const session = new PostgresSession(store, encodeRow(run), fence, claimedAt);
  store.notifications.announce("run", id);
  await store.sweeper.afterWrite(store, id);
  return session;
}

/** A run that one more death would end is held beside no other suspect, so that the death is its own. */
function mayHold({ leases }: Store, run: CheckedRun): boolean {
  const state = stateOf(run);
  const suspects = [...leases.holders].map(({ claimed }) => claimed.state).filter(({ suspect }) => suspect);
  return !state.suspect || suspects.length === 0 || ![state, ...suspects].some(isLastChance);
}

/** Steps 3 to 5 for a run that needs a decision. Undefined if this call is to pass over the run. */
async function take(store: Store, id: RunId, request: NextRequest, wait: WaitOptions) {
  const { schema } = store.db;
  const isDue = `FROM ${schema}.queue WHERE run_id = $1 AND state = 'due'`;
  const admit = `SELECT ${schema}.admit_to_group(grp, ${schema}.limits_of(grp, group_name, $2)) ${isDue}`;
  let verdict: string | null | undefined;

  function* decide(run: CheckedRun | undefined, facts: LockedFacts): Asking<Decision> {
    if (!run || facts.lease || request.flows?.includes(run.flowName) === false || !mayHold(store, run)) return {};
    const decision = yield* onTake(run, facts);
    if (!decision.run && facts.knownLine?.stopping) return {};
    // Its line has a new head, or its body was edited by hand. Writing the run as it is corrects its row in `queue`.
    if (!decision.run) return (yield* ask(facts.sql(`SELECT ${isDue}`, [id]))).length > 0 ? { run } : {};
    if (!decision.claims) return decision;
    verdict = (yield* ask(facts.sql(admit, [id, ownLimits(request)])))[0]?.[0];
    return verdict === "admitted" ? decision : {};
  }
  // One at a time, so that `mayHold` sees every suspect.
  const leave = await lockKey(store, wait.timeoutMs ?? store.db.settings.timeoutMs, wait.signal);
  if (!leave) return undefined;
  try {
    const session = await tryClaim(store, id, decide, { ...wait, maxLockMs: STALL_MS, terms: CLAIMED_RUN });
    return session ?? (verdict === "full" ? "again" : undefined);
  } finally {
    leave();
  }
}
