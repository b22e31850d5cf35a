// Every event against every state of a run: the table that both back ends follow.
import { describe, expect, test } from "vitest";
import * as decisions from "../../src/core/queue/decisions.ts";
import { outcomeOf } from "../../src/core/queue/outcome.ts";
import { enqueueRequest } from "../../src/core/queue/requests.ts";
import { stateOf } from "../../src/core/queue/state.ts";
import { MAX_IDLE_RELEASES } from "../../src/core/queue/transitions.ts";

const NOW = 1_800_000_000_000;
const QUEUE = { priority: 0, queuedAt: NOW - 9000, serial: 1, maxAttempts: 3 };
const plain = (status) => ({ runId: "r", flowName: "f", status, createdAt: 1, updatedAt: 2 });
const ofQueue = (status, state, terms) => ({
  ...plain(status),
  $runstore: { attempt: 1, changedAt: NOW - 1000, ...state, queue: { ...QUEUE, ...terms } },
});

const STATES = {
  missing: undefined,
  queued: ofQueue("paused", { substatus: "queued", runAt: NOW - 9000 }),
  delayed: ofQueue("paused", { substatus: "queued", runAt: NOW + 9000 }),
  waiting: ofQueue("blocked", { substatus: "waiting", waitingFor: { message: "go", children: true } }),
  running: ofQueue("running", { claimed: true }),
  "shown as blocked": ofQueue("blocked", { claimed: true }),
  "on its last attempt": ofQueue("running", { claimed: true, attempt: 3, alone: true }),
  paused: ofQueue("paused"),
  failed: ofQueue("failed"),
  cancelled: ofQueue("failed", { substatus: "cancelled" }),
  completed: ofQueue("completed"),
  "running outside the queue": plain("running"),
};

function decide(decision, run, { now = NOW, ...given } = {}) {
  const answers = { unfinishedChildren: 0, hasMessage: false, line: {}, ...given };
  const facts = { now };
  for (const name of [
    "owner",
    "cancelRequest",
    "cancelledTree",
    "parent",
    "hasMessage",
    "unfinishedChildren",
    "line",
  ]) {
    facts[name] = function* () {
      yield* [];
      return answers[name];
    };
  }
  const before = structuredClone(run);
  const step = outcomeOf(decision, run, facts).next();
  expect([step.done, run]).toEqual([true, before]);
  return step.value;
}

/** An outcome in a word or two: the next state and attempt, "-" for no change, or an error's code. */
function told(decision, run, facts) {
  try {
    const outcome = decide(decision, run, facts);
    if (outcome.request) return "asked";
    if (!outcome.run) return "-";
    const { substatus = outcome.run.status, attempt = 1 } = stateOf(outcome.run);
    return attempt > 1 ? `${substatus} ${attempt}` : substatus;
  } catch (error) {
    if (!error.code) throw error;
    return error.code;
  }
}

const enqueue = (options = {}) => {
  const request = enqueueRequest({ runId: "r", flowName: "f" }, options);
  return (run, facts) => decisions.onEnqueue(run, facts, request, NOW);
};
const stop = (ending, patch) => (run, facts) => decisions.onStop({ ...run, ...patch }, facts, ending);
const EVENTS = {
  enqueue: enqueue(),
  claim: (run, facts) => decisions.onClaim(run, facts, { id: "r" }),
  take: decisions.onTake,
  recover: (run, facts) => decisions.onRecover(run, facts, {}),
  cancel: (run, facts) => decisions.onCancel(run, facts, {}),
  message: (run, facts) => decisions.onMessage(run, facts, "go"),
  review: decisions.onReview,
};

/** Rows of cells between bars, under a row of headings. */
function cells(text) {
  const [[, ...columns], ...rows] = text
    .trim()
    .split("\n")
    .map((line) => line.split("|").map((cell) => cell.trim()));
  return rows.flatMap(([row, ...values]) => values.map((value, index) => [row, columns[index], value]));
}

describe("with no living owner and no request", () =>
  test.each(
    cells(`
    state                     | enqueue | claim         | take    | recover   | cancel      | message | review
    missing                   | queued  | RUN_NOT_FOUND | -       | -         | -           | -       | -
    queued                    | -       | running       | running | queued    | cancelled   | -       | -
    delayed                   | -       | running       | -       | queued    | cancelled   | -       | -
    waiting                   | -       | running       | -       | waiting   | cancelled   | queued  | queued
    running                   | -       | running 2     | -       | queued 2  | cancelled   | -       | -
    shown as blocked          | -       | running 2     | -       | queued 2  | cancelled   | -       | -
    on its last attempt       | -       | running 4     | -       | crashed 3 | cancelled 3 | -       | -
    paused                    | queued  | running       | -       | paused    | cancelled   | -       | -
    failed                    | queued  | running       | -       | failed    | -           | -       | -
    cancelled                 | queued  | running       | -       | cancelled | -           | -       | -
    completed                 | -       | RUN_COMPLETED | -       | completed | -           | -       | -
    running outside the queue | queued  | running       | -       | crashed   | cancelled   | -       | -`),
  )("%s, on %s: %s", (state, event, expected) => expect(told(EVENTS[event], STATES[state])).toBe(expected)));

describe("with a living owner", () =>
  test.each(
    cells(`
    state                     | enqueue | claim       | take | recover | cancel | message | review
    running                   | -       | RUN_CLAIMED | -    | -       | asked  | -       | -
    shown as blocked          | -       | RUN_CLAIMED | -    | -       | asked  | -       | -
    failed                    | -       | RUN_CLAIMED | -    | -       | asked  | -       | -
    completed                 | -       | RUN_CLAIMED | -    | -       | -      | -       | -
    running outside the queue | -       | RUN_CLAIMED | -    | -       | asked  | -       | -`),
  )("%s, on %s: %s", (state, event, expected) =>
    expect(told(EVENTS[event], STATES[state], { owner: { isAlive: true } })).toBe(expected),
  ));

const ENDINGS = {
  complete: stop({}, { status: "completed" }),
  fail: stop({}, { status: "failed" }),
  block: stop({}, { status: "blocked" }),
  retry: stop({ requeue: { error: "no" } }),
  sleep: stop({ requeue: {} }),
  suspend: stop({ suspend: { message: "go" } }),
  release: stop({ release: { madeProgress: false } }),
  die: EVENTS.recover,
};
const REQUESTS = { none: undefined, plain: {}, final: { final: true }, expired: { final: true, expired: true } };

describe("the end of an attempt", () =>
  test.each(
    cells(`
    state, request                   | complete    | fail        | block       | retry       | sleep       | suspend     | release     | die
    running, none                    | completed   | failed      | blocked     | queued 2    | queued      | waiting     | queued      | queued 2
    running, plain                   | completed   | failed      | blocked     | queued 2    | queued      | waiting     | queued      | queued 2
    running, final                   | completed   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled
    running, expired                 | completed   | expired     | expired     | expired     | expired     | expired     | expired     | expired
    shown as blocked, none           | completed   | failed      | blocked     | queued 2    | queued      | waiting     | queued      | queued 2
    shown as blocked, final          | completed   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled
    on its last attempt, none        | completed 3 | failed 3    | blocked 3   | failed 3    | queued 3    | waiting 3   | queued 3    | crashed 3
    on its last attempt, plain       | completed 3 | failed 3    | blocked 3   | failed 3    | queued 3    | waiting 3   | queued 3    | crashed 3
    on its last attempt, final       | completed 3 | cancelled 3 | cancelled 3 | cancelled 3 | cancelled 3 | cancelled 3 | cancelled 3 | cancelled 3
    running outside the queue, none  | completed   | failed      | blocked     | queued 2    | queued      | waiting     | paused      | crashed
    running outside the queue, final | completed   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled   | cancelled`),
  )("%s, on %s: %s", (row, ending, expected) => {
    const [state, request] = row.split(", ");
    const facts = { cancelRequest: REQUESTS[request] };
    expect(told(ENDINGS[ending], STATES[state], facts)).toBe(expected);
    expect(stateOf(decide(ENDINGS[ending], STATES[state], facts).run).claimed).toBeUndefined();
  }));

const due = (terms, state) => ofQueue("paused", { substatus: "queued", runAt: NOW - 9000, ...state }, terms);
const KEY = { exclusive: "k", ticket: 5 };
const failedParent = (substatus) => ({ parent: { status: "failed", substatus } });

test.each([
  ["a final request", due(), { cancelRequest: { final: true } }, "cancelled"],
  ["a plain request", due(), { cancelRequest: {} }, "running"],
  ["a cancelled tree", due(), { cancelledTree: {} }, "cancelled"],
  ["a deadline that has come", due({ deadline: NOW }), {}, "expired"],
  ["a later deadline", due({ deadline: NOW + 1 }), {}, "running"],
  ["a message that never came", due({}, { waitingFor: { message: ["a", "b"] } }), {}, "waiting"],
  ["a message that came", due({}, { waitingFor: { message: "a" } }), { hasMessage: true }, "running"],
  ["no message, at the end of its wait", due({}, { waitingFor: { message: "a", until: NOW } }), {}, "running"],
  ["a key that another holds", due(KEY), { line: { holder: "h", first: "r" } }, "-"],
  ["another ahead in its line", due(KEY), { line: { first: "h" } }, "-"],
  ["another ahead, and the key already", due({ ...KEY, holdsKey: true }), { line: { first: "h" } }, "running"],
  ["a later run that replaces", due(KEY), { line: { replacer: { runId: "n", ticket: 6 } } }, "cancelled"],
  ["an earlier run that replaces", due(KEY), { line: { replacer: { runId: "n", ticket: 4 } } }, "running"],
  ["a failed parent that it does not follow", due(), failedParent("cancelled"), "running"],
  ["a failed parent that it follows", due({ cancelWithParent: "failed" }), failedParent(), "cancelled"],
  [
    "a failed parent whose cancel it follows",
    due({ cancelWithParent: "cancelled" }),
    failedParent("crashed"),
    "running",
  ],
  ["an expired parent", due({ cancelWithParent: "cancelled" }), failedParent("expired"), "cancelled"],
  ["a completed parent", due({ cancelWithParent: "failed" }), { parent: { status: "completed" } }, "running"],
])("taking a due run with %s", (_, run, facts, expected) => expect(told(decisions.onTake, run, facts)).toBe(expected));

test.each([
  ["none has ended", 3, NOW + 50, "-", undefined],
  ["one has ended", 2, undefined, "queued", NOW],
  ["one has ended early", 2, NOW + 50, "waiting", NOW + 50],
  ["all have ended early", 0, NOW + 50, "queued", NOW],
])("a run that waits for three children, of which %s", (_, unfinishedChildren, notBefore, expected, runAt) => {
  const run = ofQueue("blocked", { substatus: "waiting", waitingFor: { children: ["a", "b", "c"], notBefore } });
  expect(told(decisions.onReview, run, { unfinishedChildren })).toBe(expected);
  expect(stateOf(decide(decisions.onReview, run, { unfinishedChildren }).run).runAt).toBe(runAt);
});

test.each([
  ["alone", { alone: true }, {}, "crashed 3"],
  ["beside others", {}, {}, "queued 3"],
  ["beside others for a second time", { suspect: true }, {}, "crashed 3"],
  ["beside others, and may run only once", { attempt: 1 }, { maxAttempts: 1 }, "crashed"],
])("a run that dies on its last attempt %s", (_, state, terms, expected) => {
  const run = ofQueue("running", { claimed: true, attempt: 3, ...state }, terms);
  expect(told((stored, facts) => decisions.onRecover(stored, facts, {}), run)).toBe(expected);
});

test("a run whose dead owner's processes go on keeps its claim, and says why once", () => {
  const recover = (run, facts) => decisions.onRecover(run, facts, { obstacle: "pid 7 ignores signals" });
  const first = decide(recover, STATES.running);
  expect(first).toMatchObject({
    keepsClaim: true,
    run: { status: "running", error: expect.stringContaining("pid 7") },
  });
  expect(told(recover, first.run)).toBe("-");
});

test("releases without progress end a run, and progress starts the count again", () => {
  const nearly = ofQueue("running", { claimed: true, releases: MAX_IDLE_RELEASES - 1 });
  expect(decide(ENDINGS.release, nearly).run).toMatchObject({
    status: "failed",
    error: expect.stringContaining("released"),
  });
  expect(stateOf(decide(stop({ release: { madeProgress: true } }), nearly).run).releases).toBeUndefined();
});

test.each(["release", "die"])("a run goes back to its own place on %s", (ending) => {
  const start = due({ priority: 2 }, { runAt: NOW - 500 });
  const { runAt, queue } = stateOf(decide(ENDINGS[ending], decide(decisions.onTake, start).run).run);
  expect([runAt, queue]).toEqual([NOW - 500, stateOf(start).queue]);
});

test("a retry keeps why the run failed, and drops the terms that would stop it again", () => {
  const terms = { deadline: NOW - 1, cancelWithParent: "failed", exclusive: "k", replaces: true, group: "g" };
  const { errors, retries, queue } = stateOf(decide(enqueue(), { ...ofQueue("failed", {}, terms), error: "no" }).run);
  expect([errors.map(({ message }) => message), retries]).toEqual([["no"], 1]);
  expect(queue).toMatchObject({ exclusive: "k", group: "g" });
  expect([queue.deadline, queue.cancelWithParent, queue.replaces]).toEqual([undefined, undefined, undefined]);
});

test.each([
  [4, "cancelled"],
  [5, "queued"],
  [6, "queued"],
])("a run with the order %d, after one with 5, is %s", (order, expected) => {
  const line = { highest: { runId: "h", order: 5 }, lastTicket: 9e15 };
  const decision = enqueue({ exclusive: "k", replace: { order } });
  expect(told(decision, undefined, { line })).toBe(expected);
  if (expected === "queued")
    expect(stateOf(decide(decision, undefined, { line }).run).queue.ticket).toBeGreaterThan(9e15);
});

test("each change of state adds to the time spent, and gets a stamp that rises even if the clock does not", () => {
  const started = decide(decisions.onTake, STATES.queued).run;
  const waits = decide(ENDINGS.suspend, started, { now: NOW + 300 }).run;
  const woken = decide(EVENTS.message, waits, { now: NOW }).run;
  expect(stateOf(woken)).toMatchObject({
    startedAt: NOW,
    changedAt: NOW + 301,
    times: { queued: 1000, running: 300, waiting: 0 },
  });
});

test.each([
  ["a child's end", ENDINGS.complete, { ...STATES.running, parentRunId: "p" }, ["continue tree", "review"]],
  ["a failure", ENDINGS.fail, STATES.running, ["continue tree", "review children"]],
  ["a wait for children", stop({ suspend: { children: true } }), STATES.running, ["continue tree", "review"]],
  ["a replacement", enqueue({ exclusive: "k", replace: true }), undefined, ["continue tree", "review line"]],
  [
    "a holder's end",
    ENDINGS.complete,
    ofQueue("running", { claimed: true }, { ...KEY, holdsKey: true }),
    ["continue tree", "free exclusive"],
  ],
  [
    "a holder's wait",
    ENDINGS.suspend,
    ofQueue("running", { claimed: true }, { ...KEY, holdsKey: true }),
    ["continue tree"],
  ],
  ["a new key", enqueue({ key: "new" }), ofQueue("failed", {}, { key: "old" }), ["continue tree", "free key"]],
  ["a claim", decisions.onTake, STATES.queued, []],
])("the effects of %s", (_, decision, run, kinds) =>
  expect(decide(decision, run).effects.map(({ kind }) => kind)).toEqual(kinds),
);
