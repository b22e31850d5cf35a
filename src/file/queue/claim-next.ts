// Handing out the next run:
//
// 1. Fire the schedules that are due, and let the rescuer put the runs of dead owners back in their places.
// 2. Ask the index for the first due run whose group has room. Pass over it if another process has its lock.
// 3. Under its lock, decide `onTake`. If the index was wrong, correct it and go back to 2.
// 4. Claim the run within its group's limits. The write that sets it running is the commit.
//
// Step 2 uses the index's cheap hint. Before answering "none", the loop goes round again on a current view, and then
// once more with a short wait for the locks that it passed over. A quick request does so only if it passed something over.

import { hashOfText } from "../../core/data/hash.js";
import { checkNotAborted, PROBE_MS, type RunId, type WaitOptions } from "../../core/index.js";
import { onTake } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import type { Limits, LimitTable } from "../../core/queue/limits.js";
import { limitOf, type NextRequest } from "../../core/queue/requests.js";
import { isLastChance, stateOf } from "../../core/queue/state.js";
import { groupOf } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { claimOn } from "../claims/claim-file.js";
import { prepareToWrite } from "../context.js";
import { runLockPath } from "../layout.js";
import { isBusy, isHeld } from "../lock/index.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { groupOfEntry, isAhead, type Queued } from "../state/due-runs.js";
import { BRIEFLY, transition } from "../state/transition.js";
import { currentQueue, hintedQueue, type QueueView } from "../state/view.js";
import { type WriteTerms, type Written, writeRun } from "../state/write.js";
import type { Store } from "../store.js";
import { isFault, type Op, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { startSession } from "./claim.js";
import { claimWithin, type GroupTerms, HeldBack, readLimits } from "./groups.js";
import { Rescuer } from "./rescuer.js";
import { Schedules } from "./schedules.js";
import type { FileSession } from "./session.js";

/** How many delayed runs are made due before yielding to the event loop. */
const DUE_AT_ONCE = 2048;

/** One call of `claimNext`. */
interface Search {
  readonly request: NextRequest;
  readonly wait: WaitOptions;
  readonly limits: LimitTable;
  /** Which pass this is: on the hint, on a current view, or on a current view with a short wait for locks. */
  stage: "hint" | "current" | "patient";
  /** The runs that turned out not to be claimable. */
  readonly tried: Set<RunId>;
  /** The runs whose locks were held by someone else. */
  readonly busy: Set<RunId>;
  /** The groups that turned out to be full, which the index may not show. */
  readonly full: Set<string>;
}

function limitsFor({ request, limits }: Search, group: string): Limits & { concurrency: number } {
  const stored = limits.of(group);
  return { ...stored, concurrency: Math.min(stored.concurrency ?? Infinity, limitOf(request, group)) };
}

export class Dispatcher {
  readonly rescuer: Rescuer;
  readonly schedules: Schedules;
  /** The runs that this store has claimed. */
  readonly sessions = new Map<RunId, FileSession>();
  /** The runs that this store's other calls are trying just now. */
  private readonly trying = new Map<RunId, Queued>();
  /** The groups that have used up their rates, and the monotonic time when each may go on. Reset when limits change. */
  private rateLimited = { limits: undefined as LimitTable | undefined, until: new Map<string, number>() };
  /** This store's sessions of suspects: runs whose earlier owner died, and which may have caused that. */
  private readonly suspects = new Set<FileSession>();

  constructor(private readonly store: Store) {
    this.rescuer = new Rescuer(store, (id) => this.sessions.has(id));
    this.schedules = new Schedules(store);
  }

  /** Gives a session, or how soon a run may be due without any file changing. */
  *next(request: NextRequest, wait: WaitOptions): Op<FileSession | number> {
    const { store, rescuer } = this;
    if (store.readOnly) yield* prepareToWrite(store);
    const nextTickAt = yield* this.schedules.fireDue(request.flows, { ...BRIEFLY, signal: wait.signal });
    const hint = yield* hintedQueue(store, wait);
    let view = yield* request.isQuick ? rescuer.run(hint, wait, false) : rescuer.runIfDue(hint, wait);
    const limits = yield* readLimits(store);
    if (this.rateLimited.limits !== limits) this.rateLimited = { limits, until: new Map() };
    const search: Search = { request, wait, limits, stage: "hint", tried: new Set(), busy: new Set(), full: new Set() };

    for (;;) {
      checkNotAborted(wait.signal);
      const run = yield* this.propose(view, search);
      if (run) {
        const session = yield* this.attempt(view, run, search);
        if (session) return session;
        view = yield* (search.stage === "hint" ? hintedQueue : currentQueue)(store, wait);
        continue;
      }
      const hasPassedOver = search.busy.size + search.full.size + search.tried.size > 0;
      if (search.stage === "hint" && (hasPassedOver || !request.isQuick)) {
        view = yield* rescuer.run(yield* currentQueue(store, wait), wait);
        search.stage = "current";
        search.tried.clear();
      } else if (search.stage === "current" && search.busy.size + search.full.size + this.trying.size > 0) {
        if (search.full.size > 0) view = yield* rescuer.run(view, wait);
        search.stage = "patient";
      } else return yield* this.timeToWait(view, search, nextTickAt);
      search.busy.clear();
      search.full.clear();
    }
  }

  private *timeToWait(view: QueueView, { tried }: Search, nextTickAt: number): Op<number> {
    let waitMs = Math.min(view.due.nextDueAt, view.nextDeadline, nextTickAt) - (yield* sys.now());
    const now = yield* sys.monotonic();
    for (const [group, until] of this.rateLimited.until) {
      if (until > now) waitMs = Math.min(waitMs, until - now);
      else if (this.rateLimited.until.delete(group)) waitMs = 0;
    }
    return tried.size > 0 ? Math.min(waitMs, PROBE_MS) : waitMs;
  }

  /** Step 2. */
  private *propose(view: QueueView, search: Search): Op<Queued | undefined> {
    while (!view.due.advance(yield* sys.now(), DUE_AT_ONCE)) yield* sys.yieldToLoop();
    const now = yield* sys.monotonic();
    const isFull = (group: string): boolean => {
      const { paused, concurrency } = limitsFor(search, group);
      if (paused || search.full.has(group) || (this.rateLimited.until.get(group) ?? now) > now) return true;
      return (view.claimed.get(group)?.size ?? 0) >= concurrency;
    };
    const isSkipped = (run: Queued): boolean =>
      search.tried.has(run.runId) ||
      search.busy.has(run.runId) ||
      (search.stage !== "patient" && this.trying.has(run.runId)) ||
      this.mustKeepApart(run);
    return view.due.first({ flows: search.request.flows, isFull, isSkipped });
  }

  /** A suspect may kill this process, so one on its last attempt never runs here beside another suspect. */
  private mustKeepApart({ runId, place }: Queued): boolean {
    if (!place.suspect) return false;
    const others = [...this.trying.values()].flatMap((run) => (run.runId !== runId && run.place.suspect) || []);
    for (const session of this.suspects) {
      const { state, ended } = session.claimed;
      if (ended || !state.suspect) this.suspects.delete(session);
      else others.push(isLastChance(state) ? "last" : true);
    }
    return others.some((other) => other === "last" || place.suspect === "last");
  }

  /** Steps 3 and 4. If it gets no session, it records why in `search`. */
  private *attempt(view: QueueView, run: Queued, search: Search): Op<FileSession | undefined> {
    const { store, trying } = this;
    const { runId } = run;
    const isPatient = search.stage === "patient";
    let session: FileSession | undefined;
    let isHeldBack = false;
    const write = function* (
      this: Dispatcher,
      held: LockedRun,
      next: CheckedRun,
      terms: WriteTerms,
      { claims }: Decision,
    ) {
      if (!claims) return yield* writeRun(held, { run: next, bytes: encodeRun(next) }, terms);
      const started = yield* this.start(held, next, run, search);
      isHeldBack = !started;
      session = started?.session;
      return started?.written;
    }.bind(this);

    trying.set(runId, run);
    try {
      const lockPath = runLockPath(store, run.dir, runId);
      const hasLock = !isPatient && (yield* tolerate(UNREADABLE, sys.lstat(lockPath)));
      if (hasLock && (yield* tolerate(UNREADABLE, isHeld(lockPath, store.leaseMs)))) return void search.busy.add(runId);
      const wait = { signal: search.wait.signal, timeoutMs: isPatient ? BRIEFLY.timeoutMs : 0 };
      const decide = (stored: CheckedRun | undefined, facts: Facts) => takeIfProposed(run, stored, facts);
      const taking = transition(store, runId, decide, { wait, mustExist: true, write });
      const outcome = yield* this.rescuer.forOneRun(view, runId, taking);
      if (session) {
        if (session.claimed.state.suspect) this.suspects.add(session);
      } else if (outcome === "busy") search.busy.add(runId);
      else if (!isHeldBack) {
        search.tried.add(runId);
        store.index.distrust(runId);
      }
      return session;
    } finally {
      trying.delete(runId);
    }
  }

  /** Step 4. Undefined if the group is held back. */
  private *start(
    held: LockedRun,
    run: CheckedRun,
    proposed: Queued,
    search: Search,
  ): Op<{ session: FileSession; written: Written } | undefined> {
    const group = groupOfEntry(proposed);
    const limits = limitsFor(search, group);
    const wait = { ...BRIEFLY, signal: search.wait.signal };
    const terms: GroupTerms = {
      ...limits,
      group,
      wait,
      hasRoom: () => this.hasRoom(proposed, limits.concurrency, search),
    };
    let refusal = new HeldBack();
    try {
      const started = yield* claimWithin(held, terms, (claim) => startSession(held, run, claim));
      if (!(started instanceof HeldBack)) return started;
      refusal = started;
    } catch (error) {
      // A worker that hangs while it holds the group's lock must not hold up the other groups.
      if (!isFault(error) || !isBusy(error)) throw error;
    }
    if (refusal.until === undefined) search.full.add(group);
    else this.rateLimited.until.set(group, (yield* sys.monotonic()) + Math.max(1, refusal.until - (yield* sys.now())));
    return undefined;
  }

  /** Whether the proposed run may start within the group's concurrency. Called under the group's lock. */
  private *hasRoom(proposed: Queued, limit: number, { request, wait, tried }: Search): Op<boolean> {
    const { claims, unrecoverable } = this.rescuer;
    const group = groupOfEntry(proposed);
    const hash = hashOfText(group);
    // Such a run may have been mended since, and have a new owner.
    for (const id of unrecoverable)
      if (!(yield* claimOn(this.store, id))?.verdict.ownerIsGone) unrecoverable.delete(id);
    const all = (yield* claims.list()).filter((id) => !unrecoverable.has(id));
    const view = yield* currentQueue(this.store, wait);
    // A claim is not read again if its last reading and the index agree that it is another group's.
    const isForeign = (id: RunId) =>
      (claims.last(id)?.record?.group ?? hash) !== hash && (view.entries.get(id)?.group ?? group) !== group;
    const read = all.length < limit ? [] : yield* claims.read(all.filter((id) => !isForeign(id)));
    const holders = [...read].filter(([, claim]) => claim?.record?.group === hash).map(([id]) => id);
    if (holders.length >= limit) {
      for (const id of holders) if (!view.claimed.get(group)?.has(id)) this.rescuer.doubt(id);
      return false;
    }
    // A run that was given back after this one was proposed keeps its place, so the free slot goes to it.
    const isSkipped = (run: Queued) => tried.has(run.runId) || this.mustKeepApart(run);
    const first = view.due.firstOfGroup(group, request.flows, isSkipped);
    return first?.startedAt === undefined || !isAhead(first, proposed);
  }
}

/** The run was chosen by what the index says of its flow, its group and being a suspect, so its file must agree. */
function* takeIfProposed(proposed: Queued, run: CheckedRun | undefined, facts: Facts): Asking<Decision> {
  const isAsProposed = run?.flowName === proposed.flowName && groupOf(run) === groupOfEntry(proposed);
  return isAsProposed && Boolean(stateOf(run).suspect) === Boolean(proposed.place.suspect)
    ? yield* onTake(run, facts)
    : {};
}
