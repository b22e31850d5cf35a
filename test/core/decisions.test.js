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
  ["a cancelled parent", due({ cancelWithParent: "cancelled" }), failedParent("cancelled"), "cancelled"],
  ["a clock that was set back", due(), { now: 1 }, "running"],
  ["no time of its own", due({}, { runAt: undefined }), {}, "running"],
  ["a time left over from before its claim", ofQueue("running", { claimed: true, runAt: 1 }), {}, "-"],
  ["its wait at an end", ofQueue("blocked", { substatus: "waiting", runAt: NOW }), {}, "running"],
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
  ["a replacement", enqueue({ exclusive: "k", replace: true }), undefined, ["review line"]],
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
  ["the same key", enqueue(), ofQueue("failed", {}, { key: "old" }), ["continue tree"]],
  ["a claim", decisions.onTake, STATES.queued, []],
  ["a child's claim", decisions.onTake, { ...STATES.queued, parentRunId: "p" }, ["continue tree"]],
  [
    "a tree whose root has ended",
    (run, facts) => decisions.onCancel(run, facts, { tree: true }),
    STATES.failed,
    ["continue tree"],
  ],
])("the effects of %s", (_, decision, run, kinds) =>
  expect(decide(decision, run).effects.map(({ kind }) => kind)).toEqual(kinds),
);

const stateAfter = (decision, run, facts) => stateOf(decide(decision, run, facts).run);
const ALIVE = { owner: { isAlive: true } };

test.each([
  ["enqueue", enqueue({ if: () => false })],
  ["claim", (run, facts) => decisions.onClaim(run, facts, { id: "r", condition: () => false })],
  ["cancel", (run, facts) => decisions.onCancel(run, facts, { condition: () => false })],
])("a condition that does not hold stops %s", (_, event) =>
  expect(told(event, STATES.paused)).toBe("CONDITION_FAILED"),
);

test("a claim that makes its run asks no condition", () => {
  const terms = { id: "r", first: plain("running"), condition: () => false };
  expect(told((run, facts) => decisions.onClaim(run, facts, terms), undefined)).toBe("running");
});

test("an id is not enqueued into a second flow, and a retry keeps the run's date", () => {
  expect(told(enqueue(), { ...STATES.failed, flowName: "g" })).toBe("RUN_EXISTS");
  expect([STATES.failed, undefined].map((run) => decide(enqueue(), run).run.createdAt)).toEqual([1, NOW]);
});

test.each([
  ["requeues a run that it has shown as completed", { requeue: {} }, "completed", REQUESTS.final, "cancelled"],
  [
    "suspends a run that it has shown as completed",
    { suspend: { until: 1 } },
    "completed",
    REQUESTS.final,
    "cancelled",
  ],
  ["releases a run that it has shown as failed", { release: {} }, "failed", undefined, "failed"],
  ["leaves a run running", {}, "running", undefined, "queued"],
  ["suspends until a time that has come", { suspend: { until: NOW } }, "running", undefined, "queued"],
])("an owner that %s", (_, ending, status, cancelRequest, expected) =>
  expect(told(stop(ending, { status }), STATES.running, { cancelRequest })).toBe(expected),
);

test("a release leaves a run alone whose suspension was stored already", () =>
  expect(told(ENDINGS.release, STATES.waiting)).toBe("waiting"));

test.each([
  ["had shown it as completed", ofQueue("completed", { claimed: true }), undefined, "completed"],
  ["had queued it, and was asked to stop", STATES.queued, REQUESTS.final, "cancelled"],
])("a run whose dead owner %s", (_, run, cancelRequest, expected) => {
  expect(told(EVENTS.recover, run, { cancelRequest })).toBe(expected);
  expect(stateAfter(EVENTS.recover, run, { cancelRequest }).claimed).toBeUndefined();
});

const overdue = (status, state) => ofQueue(status, state, { deadline: NOW });
const ASKED = { ...ALIVE, cancelRequest: REQUESTS.final };

test.each([
  ["is past its deadline and has ended", overdue("completed"), {}, undefined],
  ["is past its deadline, and was asked to stop without its tree", overdue("running"), ASKED, "request"],
  ["is past its deadline, and was asked with its tree", overdue("running"), { ...ASKED, cancelledTree: {} }, undefined],
  ["has a final request and no owner", STATES.queued, { cancelRequest: REQUESTS.final, cancelledTree: {} }, "run"],
  [
    "waits for a message alone",
    ofQueue("blocked", { substatus: "waiting", waitingFor: { message: "go" } }),
    {},
    undefined,
  ],
  ["a message has woken", due({}, { waitingFor: { children: true } }), {}, undefined],
])("a review of a run that %s", (_, run, facts, expected) => {
  const outcome = decide(decisions.onReview, run, facts);
  expect(["run", "request", "tree"].find((change) => outcome[change])).toBe(expected);
});

describe("a run that is started again by its id", () => {
  const line = { lastTicket: 9e15 };

  test("goes to the end of its line if it had ended, and otherwise keeps its ticket", () => {
    const runs = [ofQueue("failed", {}, KEY), due(KEY), ofQueue("failed", { claimed: true }, KEY)];
    expect(runs.map((run) => stateAfter(EVENTS.claim, run, { line }).queue.ticket)).toEqual([9e15 + 1, 5, 5]);
  });

  test("keeps the exclusive key that it holds, but does not hold another", () => {
    const holder = ofQueue("paused", {}, { ...KEY, holdsKey: true, order: 3 });
    expect(stateAfter(enqueue(), holder).queue).toMatchObject({ holdsKey: true, order: 3 });
    const { holdsKey, order, ticket } = stateAfter(enqueue({ exclusive: "other" }), holder).queue;
    expect([holdsKey, order, ticket >= NOW * 1000]).toEqual([undefined, undefined, true]);
  });

  test("keeps its deadline, unless it had ended and that has passed", () => {
    const deadlineOf = (status, deadline) => stateAfter(EVENTS.claim, ofQueue(status, {}, { deadline })).queue.deadline;
    expect([deadlineOf("failed", NOW + 1), deadlineOf("failed", NOW), deadlineOf("paused", NOW)]).toEqual([
      NOW + 1,
      undefined,
      NOW,
    ]);
  });

  test("lists each failure once, and nothing else", () => {
    const errors = [{ attempt: 1, at: 1, message: "no" }];
    const runs = [
      { ...ofQueue("failed", { errors }), error: "no" },
      { ...STATES.paused, error: "no" },
      { ...STATES.failed, error: 1 },
    ];
    expect(runs.map((run) => stateAfter(enqueue(), run).errors)).toEqual([errors, undefined, undefined]);
  });

  test("sheds the error of its last attempt, and stays out of the queue if it was", () => {
    const claimed = (run) => decide(EVENTS.claim, { ...run, error: "no" }).run;
    const runs = [STATES.running, plain("failed"), plain("running")].map(claimed);
    expect(runs.map(({ error }) => error)).toEqual([undefined, undefined, "no"]);
    expect(runs.slice(1).map(stateOf)).toEqual([{}, {}]);
  });
});

describe("a save", () => {
  const copy = (run, state, fields) => ({ ...run, ...fields, $runstore: { ...run.$runstore, ...state } });
  const DETACHED = { status: "running", detached: true, pid: 7 };
  const driven = copy(STATES.paused, {}, DETACHED);
  const save = (given, basedOn = 2) =>
    function* (stored) {
      yield* [];
      return decisions.saved(stored, given, basedOn);
    };

  test.each([
    ["of the latest state", STATES.queued, STATES.queued, 1, "queued"],
    ["of an earlier state", STATES.cancelled, copy(STATES.queued, { changedAt: 1 }), 2, "CONDITION_FAILED"],
    ["without the store's data, after the last write", STATES.queued, plain("paused"), 2, "paused"],
    ["without the store's data, from before the last write", STATES.queued, plain("paused"), 1, "CONDITION_FAILED"],
    ["from before a dead owner's checkpoint", STATES.running, STATES.running, 1, "CONDITION_FAILED"],
    ["by the detached worker that drives the run", driven, driven, 1, "running"],
    ["by another detached worker", driven, { ...driven, pid: 8 }, 1, "CONDITION_FAILED"],
    ["by a worker that is not detached", { ...driven, detached: false }, driven, 1, "CONDITION_FAILED"],
    [
      "by a worker whose run has been stopped",
      { ...driven, status: "failed" },
      copy(driven, { changedAt: 1 }),
      1,
      "CONDITION_FAILED",
    ],
    ["that starts a run with an exclusive key", due(KEY), { ...due(KEY), status: "running" }, 2, "CONDITION_FAILED"],
  ])("%s", (_, stored, given, basedOn, expected) => expect(told(save(given, basedOn), stored)).toBe(expected));

  test.each([
    ["sets a run running", STATES.paused, { ...STATES.paused, status: "running" }, [false, false, false]],
    ["gives a run to a detached worker", STATES.paused, driven, [true, false, true]],
    ["edits a dead owner's run", STATES.running, STATES.running, [true, true, true]],
    ["pauses a dead owner's run", STATES.running, { ...STATES.running, status: "paused" }, [true, false, false]],
    ["sets a dead owner's blocked run running", STATES["shown as blocked"], STATES.running, [true, false, true]],
    [
      "repeats a copy from before the run left the queue",
      copy(plain("running"), { changedAt: 1 }),
      STATES.queued,
      [false, false, false],
    ],
    ["restores a run of the queue over another", plain("paused"), STATES.queued, [true, false, false]],
  ])("that %s leaves it in the queue, claimed and to recovery, or not", (_, stored, given, expected) => {
    const { run, keepsClaim } = decide(save(given), stored);
    expect([stateOf(run).queue, stateOf(run).claimed, keepsClaim].map(Boolean)).toEqual(expected);
  });

  test("takes back nothing that was spent, and keeps the history that a run arrives with", () => {
    const spent = copy(STATES.queued, { metrics: { cost: 2 } });
    expect(stateAfter(save(STATES.queued), spent).metrics).toEqual({ cost: 2 });
    expect(stateAfter(save(spent), undefined)).toEqual(stateOf(spent));
  });

  test("without the store's data keeps the run's key, unless it brings one or changes the flow", () => {
    const keyAfter = (given) => stateAfter(save(given), due({ key: "k" })).key;
    const runs = [plain("paused"), copy(plain("paused"), { key: "new" }), { ...plain("paused"), flowName: "g" }, due()];
    expect(runs.map(keyAfter)).toEqual(["k", "new", undefined, undefined]);
  });

  test("may set a run running that was never in the queue", () =>
    expect(decisions.edited(plain("paused"), plain("running")).run).toEqual(plain("running")));

  test("keeps its stamp unless it changes the state", () => {
    const edits = [{}, { substatus: undefined }, { substatus: undefined, changedAt: undefined }];
    const stamps = edits.map((state) => stateAfter(save(copy(STATES.queued, state)), STATES.queued).changedAt);
    expect(stamps).toEqual([NOW - 1000, NOW, NOW]);
  });

  test("gets a new stamp if it changes the status alone, so that older copies are refused", () =>
    expect(stateAfter(save({ ...STATES.paused, status: "blocked" }), STATES.paused).changedAt).toBe(NOW));
});

test("a run keeps the place of its time when it is given back, and loses it when it is requeued", () => {
  const started = decide(decisions.onTake, due({}, { runAt: NOW - 500 })).run;
  const runAtAfter = (requeue) => stateAfter(stop({ requeue }), started).runAt;
  expect([runAtAfter({ keepPlace: true }), runAtAfter({})]).toEqual([NOW - 500, NOW]);
});

test("a run does not wait for a message that is there, nor wake while a child is unfinished", () => {
  expect(told(ENDINGS.suspend, STATES.running, { hasMessage: true })).toBe("queued");
  expect(told(EVENTS.review, STATES.waiting, { unfinishedChildren: 1 })).toBe("-");
});

test("tickets rise within a process, even if the index shows no line", () => {
  const [first, second] = [1, 2].map(() => stateAfter(enqueue({ exclusive: "k" })).queue.ticket);
  expect(second).toBeGreaterThan(first);
});

test("a claim by id clears what an earlier cancellation left", () =>
  expect(decide(EVENTS.claim, STATES.cancelled).restarts).toBe(true));

test("a run's history has no start, time, retry or error that did not happen", () => {
  const request = enqueueRequest({ runId: "r", flowName: "f", createdAt: NOW - 5 }, {});
  const { run } = decide((stored, facts) => decisions.onEnqueue(stored, facts, request, NOW));
  expect([run.createdAt, stateOf(run).startedAt]).toEqual([NOW - 5, undefined]);
  expect(stateAfter(enqueue(), STATES.paused).times).toBeUndefined();
  expect(stateAfter(enqueue(), plain("failed")).retries).toBeUndefined();
  expect(stateAfter(ENDINGS.sleep, STATES.running).errors).toBeUndefined();
});
