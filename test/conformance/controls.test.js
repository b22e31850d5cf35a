// Stored limits, exclusive keys, replacing, deadlines and batches.
import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { idsOf } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const HOUR = 3_600_000;
const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });
const stateOf = async (store, id) => {
  const { status, substatus = status } = await store.getSummary(id);
  return substatus;
};
const fill = (store, ids, options) => store.enqueueMany(ids.map((id) => ({ run: job(id), options })));

/** Claims all that is handed out, and keeps it. */
async function takeAll(store, options) {
  const held = [];
  for (let live = await store.claimNext(options); live; live = await store.claimNext(options)) held.push(live);
  return held;
}
const idsHeld = (held) => held.map(({ run }) => run.runId);

describe.each(BACKENDS)("$name: limits", ({ open, place }) => {
  test("bind every worker, and the lower of two wins", async () => {
    const openHere = place();
    const [store, worker] = [await openHere(), await openHere()];
    await fill(store, ["a", "b", "c", "d"]);
    await store.setLimits("flow", { concurrency: 2 });
    const [first] = await takeAll(worker, { concurrency: 1 });
    expect(idsHeld(await takeAll(worker, { concurrency: 3 }))).toEqual(["b"]);
    expect(await store.explainRun("c")).toEqual({ reason: "concurrency", heldBy: ["a", "b"] });
    await first.finish("completed");
    expect(await store.explainRun("c")).toEqual({ reason: "due" });
    await store.setLimits("flow", { concurrency: null });
    expect([idsHeld(await takeAll(worker)), await store.getLimits()]).toEqual([["c", "d"], {}]);
  });

  test("merge, and for a prefix apply to each group by itself", async () => {
    const store = await open();
    await store.setLimits("tenant:*", { concurrency: 1 });
    await store.setLimits("tenant:big", { concurrency: 2 });
    await store.setLimits("tenant:idle", { paused: true });
    await store.setLimits("tenant:idle", { rate: { max: 5, perMs: HOUR } });
    for (const name of ["a", "b", "big", "idle"])
      await fill(
        store,
        [1, 2, 3].map((n) => name + n),
        { group: `tenant:${name}` },
      );
    expect(idsHeld(await takeAll(store)).sort()).toEqual(["a1", "b1", "big1", "big2"]);
    expect(await store.explainRun("idle1")).toEqual({ reason: "paused" });
    expect((await store.getGroups()).slice(-2)).toEqual([
      {
        group: "tenant:big",
        queued: 1,
        due: 1,
        running: 2,
        waiting: 0,
        oldestDueAt: expect.any(Number),
        limits: { concurrency: 2 },
      },
      {
        group: "tenant:idle",
        queued: 3,
        due: 3,
        running: 0,
        waiting: 0,
        oldestDueAt: expect.any(Number),
        limits: { concurrency: 1, paused: true, rate: { max: 5, perMs: HOUR } },
      },
    ]);
    const { runs } = await store.listRuns({ group: "tenant:a", status: "running" });
    expect(runs).toMatchObject([{ runId: "a1", group: "tenant:a", startedAt: expect.any(Number) }]);
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("count the hand-outs of all processes, and outlast them", async () => {
    const openHere = place();
    const store = await openHere();
    await store.setLimits("flow", { rate: { max: 2, perMs: HOUR } });
    await fill(store, ["a", "b", "c"]);
    await store.enqueue({ runId: "free", flowName: "other" });
    const began = Date.now();
    await (await store.claimNext()).finish("completed");
    await store.close();
    const next = await openHere();
    expect(idsHeld(await takeAll(next))).toEqual(["b", "free"]);
    const { reason, until } = await next.explainRun("c");
    expect([reason, until >= began + HOUR, until <= Date.now() + HOUR + 1]).toEqual(["rate", true, true]);
    await next.setLimits("flow", { rate: { max: 3, perMs: HOUR } });
    expect(idsHeld(await takeAll(next))).toEqual(["c"]);
  });

  test.each([
    { concurrency: -1 },
    { concurency: 1 },
    { rate: { max: 0, perMs: 1 } },
    { rate: { max: 1 } },
    { paused: "yes" },
    3,
  ])("refuse %j", async (limits) =>
    expect(await codeOf(async () => (await open()).setLimits("g", limits))).toBe("INVALID_ARGUMENT"),
  );

  test("take any text as a group's name", async () => {
    const store = await open();
    const groups = ["__proto__", "a\0'\"%_\\/..", "é".repeat(3000)];
    for (const [index, group] of groups.entries()) {
      await store.setLimits(group, { paused: true });
      await store.enqueue(job(`r${index}`), { group });
    }
    expect([await store.claimNext(), Object.keys(await store.getLimits()).sort()]).toEqual([undefined, groups]);
    expect((await store.getGroups()).map(({ group }) => group)).toEqual(groups);
  });
});

describe.each(BACKENDS)("$name: an exclusive key", ({ open }) => {
  const KEY = { exclusive: "deploy prod" };

  test("lets its runs go one at a time in order, and is kept through waits and retries", async () => {
    const store = await open();
    await store.enqueue(job("first"), KEY);
    await store.enqueue({ runId: "second", flowName: "other" }, { ...KEY, priority: 9 });
    await store.enqueue(job("third"), { ...KEY, priority: 99 });
    const stops = [
      (live) => live.requeue({ error: "no" }),
      (live) => live.release(),
      async (live) => {
        await live.suspend({ message: "approval" });
        expect([await store.claimNext(), await codeOf(() => store.claimRun("third"))]).toEqual([
          undefined,
          "RUN_CLAIMED",
        ]);
        await store.sendMessage("first", "approval");
      },
      (live) => live.finish("failed"),
    ];
    for (const stop of stops) {
      const held = await takeAll(store);
      expect(idsHeld(held)).toEqual(["first"]);
      expect(await store.explainRun("third")).toEqual({ reason: "exclusive", heldBy: ["first"] });
      await stop(held[0]);
    }
    await store.enqueue(job("first"));
    for (const id of ["second", "third", "first"]) {
      const held = await takeAll(store);
      expect(idsHeld(held)).toEqual([id]);
      await held[0].finish("completed");
    }
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test.each([
    ["cancelled", (store) => store.cancelRun("first")],
    ["deleted", (store) => store.deleteRun("first")],
    ["edited to an end", (store) => store.updateRun("first", (run) => ({ ...run, status: "failed" }))],
  ])("is freed by a waiting holder that is %s", async (_, end) => {
    const store = await open();
    await fill(store, ["first", "second"], KEY);
    await (await store.claimNext()).suspend({ message: "never" });
    await end(store);
    expect(idsHeld(await takeAll(store))).toEqual(["second"]);
  });

  test("goes to a run that replaces the others once they and their trees are stopped", async () => {
    const store = await open();
    await fill(store, ["running", "queued"], KEY);
    const live = await store.claimNext();
    await live.enqueue({ runId: "child", flowName: "flow" });
    await store.enqueue(job("new"), { ...KEY, replace: true });
    expect([await stateOf(store, "queued"), await stateOf(store, "child")]).toEqual(["cancelled", "cancelled"]);
    expect([await store.claimNext(), await store.getCancelRequest("running")]).toMatchObject([
      undefined,
      { final: true },
    ]);
    await live.release();
    expect([await stateOf(store, "running"), idsHeld(await takeAll(store))]).toEqual(["cancelled", ["new"]]);
  });

  test("goes to no run while a descendant of a replaced run is still at work", async () => {
    const store = await open();
    await fill(store, ["old"], KEY);
    const old = await store.claimNext();
    await old.enqueue({ runId: "child", flowName: "flow" });
    await old.suspend({ children: true });
    const child = await store.claimNext();
    await store.enqueue(job("new"), { ...KEY, replace: true });
    const before = await store.getSummary("new");
    expect([await store.claimNext(), await codeOf(() => store.claimRun("new"))]).toEqual([undefined, "RUN_CLAIMED"]);
    expect(await store.getSummary("new")).toEqual(before);
    expect(await store.explainRun("new")).toEqual({ reason: "exclusive", heldBy: ["child"] });
    await fill(store, ["elsewhere"], { exclusive: "another key" });
    expect(idsHeld(await takeAll(store))).toEqual(["elsewhere"]);
    await child.release();
    expect(idsHeld(await takeAll(store))).toEqual(["new"]);
  });

  test("takes the tree of a replaced run that had been asked to stop by itself", async () => {
    const store = await open();
    await fill(store, ["old"], KEY);
    await (await store.claimNext()).enqueue({ runId: "child", flowName: "flow" });
    await store.cancelRun("old");
    await store.enqueue(job("new"), { ...KEY, replace: true });
    expect(await stateOf(store, "child")).toBe("cancelled");
  });

  test("orders its runs as they were enqueued, even behind a ticket from a clock that is ahead", async () => {
    const store = await open();
    await store.enqueue(job("first"), { ...KEY, replace: true });
    await store.updateRun("first", (run) => {
      run.$runstore.queue.ticket += HOUR * 1000;
      return run;
    });
    await fill(store, ["later"], KEY);
    await (await store.claimNext()).finish("completed");
    expect([await stateOf(store, "first"), idsHeld(await takeAll(store))]).toEqual(["completed", ["later"]]);
  });

  test("is not given up by an edit that sets its holder running", async () => {
    const store = await open();
    await fill(store, ["holder", "next"], KEY);
    await (await store.claimNext()).finish("blocked");
    const drive = () => store.updateRun("holder", (run) => ({ ...run, status: "running" }));
    expect([await codeOf(drive), await store.claimNext()]).toEqual(["CONDITION_FAILED", undefined]);
  });

  test("is not held up by a failed run that an edit has paused", async () => {
    const store = await open();
    await fill(store, ["failed"], KEY);
    await (await store.claimNext()).finish("failed");
    await store.updateRun("failed", (run) => ({ ...run, status: "paused" }));
    await fill(store, ["next"], KEY);
    expect(idsHeld(await takeAll(store))).toEqual(["next"]);
  });

  test("does not replace again a run that someone has revived by claiming it", async () => {
    const store = await open();
    await fill(store, ["old"], KEY);
    await store.enqueue(job("new"), { ...KEY, replace: true });
    const live = await store.claimRun("old");
    await store.recoverRuns();
    expect((await live.requeue()).$runstore.substatus).toBe("queued");
    expect(idsHeld(await takeAll(store))).toEqual(["old"]);
  });

  test("forgets a run's order when the run is enqueued again without one", async () => {
    const store = await open();
    for (const order of [1, 2]) await store.enqueue(job(`push-${order}`), { ...KEY, replace: { order } });
    await store.enqueue(job("push-1"), { ...KEY, replace: true });
    expect([await stateOf(store, "push-1"), await stateOf(store, "push-2")]).toEqual(["queued", "cancelled"]);
  });

  test("goes to the highest order, however the requests arrive", async () => {
    const store = await open();
    const push = (order) => store.enqueue(job(`push-${order}`), { ...KEY, replace: { order } });
    await Promise.all([2, 5, 1, 4, 3].map(push));
    const held = await takeAll(store);
    expect(idsHeld(held)).toEqual(["push-5"]);
    await held[0].finish("completed");
    expect((await push(0)).run.$runstore.substatus).toBe("cancelled");
    expect(await store.countRuns({ substatus: "cancelled" })).toBe(5);
  });

  test.each([{ replace: true }, { ...KEY, replace: { order: "1" } }, { ...KEY, replace: "yes" }, { exclusive: 1 }])(
    "refuses %j",
    async (options) =>
      expect(await codeOf(async () => (await open()).enqueue(job("a"), options))).toBe("INVALID_ARGUMENT"),
  );
});

describe.each(BACKENDS)("$name: the queue", ({ open }) => {
  test("ends a run that is past its deadline with its tree, and a retry starts it afresh", async () => {
    const store = await open();
    await store.enqueue(job("late"), { deadline: Date.now() - 1, runAt: Date.now() + HOUR });
    await store.enqueue(job("child", { parentRunId: "late" }));
    expect(await store.claimNext({ flows: "another" })).toBeUndefined();
    expect([idsOf(await store.listRuns({ substatus: "expired" })), await stateOf(store, "child")]).toEqual([
      ["late"],
      "cancelled",
    ]);
    await store.enqueue(job("late"));
    expect(idsHeld(await takeAll(store))).toEqual(["late"]);
  });

  test("stores a batch in order, repeats none of it by key, and none of a batch with a bad item", async () => {
    const store = await open({ durability: "power" });
    const batch = [..."dcba"].map((key) => ({ run: { flowName: "flow", key }, options: { key } }));
    expect(await codeOf(() => store.enqueueMany([...batch, { run: {} }]))).toBe("INVALID_ARGUMENT");
    await store.enqueueMany(batch.slice(0, 2));
    expect((await store.enqueueMany([...batch, batch[3]])).map(({ created }) => created)).toEqual([
      false,
      false,
      true,
      true,
      false,
    ]);
    expect((await takeAll(store)).map(({ run }) => run.key).join("")).toBe("dcba");
  });

  test("says why a run is not running", async () => {
    const store = await open();
    const until = Date.now() + HOUR;
    await fill(store, ["listening", "parent", "asleep", "held", "done"]);
    const [listening, parent, asleep, , done] = await takeAll(store);
    await listening.suspend({ message: "go", until });
    await parent.enqueue(job("child"), { runAt: until });
    await parent.suspend({ children: true });
    await asleep.suspend({ until });
    await done.finish("completed");
    const ids = ["listening", "parent", "asleep", "child", "held", "done"];
    expect(await Promise.all(ids.map((id) => store.explainRun(id)))).toEqual([
      { reason: "message", until },
      { reason: "children", heldBy: ["child"] },
      { reason: "delayed", until },
      { reason: "delayed", until },
      { reason: "running" },
      { reason: "ended" },
    ]);
    expect(await store.getGroups()).toEqual([{ group: "flow", queued: 1, due: 0, running: 1, waiting: 3, limits: {} }]);
    expect(await codeOf(() => store.explainRun("nobody"))).toBe("RUN_NOT_FOUND");
  });
});

describe.each(ASYNCHRONOUS)("$name: a waiting worker", ({ open, place }) => {
  test("gets a run when its group is resumed, and when its rate allows", async () => {
    const openHere = place();
    const [store, worker] = [await openHere(), await openHere()];
    await store.setLimits("flow", { paused: true, rate: { max: 1, perMs: 150 } });
    await fill(store, ["a", "b"]);
    const waiting = worker.claimNext({ wait: true });
    await store.setLimits("flow", { paused: false });
    const held = [await waiting, await worker.claimNext({ wait: true })];
    const [first, second] = held.map(({ run }) => run.$runstore.startedAt);
    expect(second - first).toBeGreaterThanOrEqual(150);
  });

  test("sees to the deadline of a run that waits", async () => {
    const store = await open();
    await store.enqueue(job("job"), { deadline: Date.now() + 100, runAt: Date.now() + HOUR });
    const stop = new AbortController();
    const waiting = codeOf(() => store.claimNext({ wait: true, signal: stop.signal }));
    expect((await store.waitForRun("job")).$runstore.substatus).toBe("expired");
    stop.abort();
    expect(await waiting).toBe("ABORTED");
  });

  test("is not needed for the deadline of a run that has an owner", async () => {
    const store = await open();
    await store.enqueue(job("job"), { deadline: Date.now() + 100 });
    const live = await store.claimRun("job");
    if (!live.signal.aborted) await once(live.signal, "abort");
    expect(live.signal.reason.code).toBe("CANCELLED");
    expect(await live.finish("failed")).toMatchObject({
      error: expect.stringMatching(/^expired/),
      $runstore: { substatus: "expired" },
    });
  });
});
