import { describe, expect, test } from "vitest";
import { defineFlow } from "../../src/worker/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { failureOf } from "../support/stores.js";
import { begin, eventually, gate, HOUR, intercepted, mortal, pause, phasesOf, retry, suspended, work } from "./kit.js";

const double = defineFlow("double", (ctx, n) => ctx.step("double", () => 2 * n));
const patient = defineFlow("patient", async (ctx) => {
  const { payload } = await ctx.waitFor("end");
  if (payload === "fail") throw new TypeError("told to fail");
  return payload;
});

const childOf = async (store, run, name) => patient.handle(store, (await phasesOf(store, run))[name].runId);
async function stateOf(store, { runId }) {
  const { status, substatus } = await store.getSummary(runId);
  return substatus ?? status;
}
const reaches = (store, run, state) => eventually(async () => expect(await stateOf(store, run)).toBe(state));

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("one slot is enough for a parent and its children, which get enqueue's options", async () => {
    const store = await open();
    const options = { priority: 2, group: "sums", labels: { of: "test" } };
    const body = (ctx) => Promise.all([1, 2].map((n) => ctx.child(`double ${n}`, double, n, options)));
    const run = await begin(store, body, { others: [double] });
    expect(await run.result()).toEqual([2, 4]);
    expect(await store.loadRun((await phasesOf(store, run))["double 1"].runId)).toMatchObject({
      parentRunId: run.runId,
      labels: options.labels,
      $runstore: { queue: { priority: 2, group: "sums" } },
    });
  });

  test("a parent of 300 children that end one by one is replayed a few times", async () => {
    const store = await open();
    const slow = defineFlow("slow", (_, n) => pause(3, n));
    work(store, slow);
    const run = await begin(store, (ctx) =>
      Promise.all(Array.from({ length: 300 }, (_, n) => ctx.child(`${n}`, slow, n))),
    );
    expect(await run.result()).toEqual(Array.from({ length: 300 }, (_, n) => n));
    expect(run.passes).toBeLessThan(20);
  });

  test("a parent records a child's end only once waitForRun has made it safe from a power cut", async () => {
    const store = await open();
    const flow = defineFlow("flow", (ctx) => ctx.child("double", double, 2));
    const run = await flow.start(store);
    const whenAwaited = [];
    async function around(name, call, [runId]) {
      const answer = await call();
      if (name === "waitForRun") whenAwaited.push([runId, (await phasesOf(store, run)).double.status]);
      return answer;
    }
    work(intercepted(store, around), [flow, double]);
    expect(await run.result()).toBe(4);
    expect(whenAwaited).toEqual([[(await phasesOf(store, run)).double.runId, "waiting"]]);
  });

  test("the first child to end wins a race, also beside a running step", async () => {
    const store = await open();
    const run = await begin(
      store,
      (ctx) => {
        const long = ctx.step("long", ({ signal }) => pause(HOUR, 0, { signal }));
        return Promise.race([long, ctx.child("patient", patient), ctx.child("quick", double, 4)]);
      },
      { others: [patient, double], slots: 2 },
    );
    expect(await run.result()).toBe(8);
  });

  test("a child's error, cancel, deletion and bad options are errors that its parent can catch", async () => {
    const store = await open();
    async function body(ctx) {
      const children = ["fails", "cancelled", "deleted"].map((name) => ctx.child(name, patient));
      const ends = await Promise.allSettled([...children, ctx.child("refused", patient, null, { prio: 1 })]);
      return ends.map(({ reason }) => [reason.step, reason.code ?? reason.message]);
    }
    const run = await begin(store, body, { others: [patient] });
    await suspended(store, run, "fails");
    await (await childOf(store, run, "fails")).send("end", "fail");
    await (await childOf(store, run, "cancelled")).cancel();
    const { runId } = await childOf(store, run, "deleted");
    await eventually(async () => expect(await store.deleteRun(runId)).toEqual({ removed: true }));
    const expected = {
      fails: "told to fail",
      cancelled: "CANCELLED",
      deleted: "RUN_NOT_FOUND",
      refused: "INVALID_ARGUMENT",
    };
    expect(await run.result()).toEqual(Object.entries(expected));
  });

  test("a parent that dies before it has recorded a child neither starts it twice nor retries it", async () => {
    const store = await open();
    let starts = 0;
    const failing = defineFlow("failing", () => Promise.reject(new Error(`start ${++starts}`)));
    const parent = defineFlow("flow", (ctx) => ctx.child("child", failing));
    const [life, died] = [mortal(store), gate()];
    const dying = intercepted(life.store, (name, call) =>
      call().finally(() => name === "enqueue" && died.open(life.kill())),
    );
    const run = await parent.start(store);
    work(dying, parent);
    await died;
    work(store, failing);
    await eventually(async () => expect(await store.countRuns({ status: "failed" })).toBe(1));
    work(store, parent);
    expect((await failureOf(run.result)).message).toBe('child "child" failed: start 1');
    expect(await store.countRuns()).toBe(2);
  });

  test("a retry brings back a cancelled child that its parent died before recording", async () => {
    const store = await open();
    const parent = defineFlow("flow", (ctx) => ctx.child("child", double, 4));
    const [life, died] = [mortal(store), gate()];
    const run = await parent.start(store);
    work(
      intercepted(life.store, (name, call) => call().finally(() => name === "enqueue" && died.open(life.kill()))),
      parent,
    );
    await died;
    expect((await run.cancel()).cancelled).toHaveLength(2);
    await retry(store, run);
    work(store, [parent, double]);
    expect(await run.result()).toBe(8);
  });

  test("a failure cancels the children that are not detached, and a retry goes on with the failed and the cancelled", async () => {
    const store = await open();
    const names = ["done", "fails", "beside", "detached"];
    const body = (ctx) =>
      Promise.all(names.map((name) => ctx.child(name, patient, null, { detached: name === "detached" })));
    const run = await begin(store, body, { others: [patient] });
    await suspended(store, run, "fails");
    const [done, fails, beside, detached] = await Promise.all(names.map((name) => childOf(store, run, name)));
    await done.send("end", "done");
    await fails.send("end", "fail");
    expect(await failureOf(run.result)).toMatchObject({ name: "TypeError", step: "fails" });
    await reaches(store, beside, "cancelled");
    expect(await stateOf(store, detached)).toBe("waiting");

    // The child's own record of its message would fail it again.
    await store.updateRun(fails.runId, (stored) => ({ ...stored, phases: {} }));
    await retry(store, run);
    for (const child of [fails, beside, detached]) await child.send("end", "again");
    expect(await run.result()).toEqual(["done", "again", "again", "again"]);
    expect(await store.countRuns()).toBe(5);
  });

  test.each(["cancelled", "expired"])(
    "a parent that is %s while it waits takes every child along, and a retry brings them back",
    async (how) => {
      const store = await open();
      const middle = defineFlow("middle", (ctx) => ctx.child("leaf", patient, null, { detached: true }));
      const parent = defineFlow("flow", (ctx) => ctx.child("middle", middle).catch(() => "caught"));
      work(store, [parent, middle, patient]);
      const run = await parent.start(store, null, { deadline: Date.now() + (how === "expired" ? 2000 : HOUR) });
      await eventually(async () => expect(await store.countRuns({ substatus: "waiting" })).toBe(3));
      if (how === "cancelled") await store.cancelRun(run.runId);
      await eventually(async () => expect(await store.countRuns({ status: "failed" })).toBe(3));
      expect([await stateOf(store, run), (await failureOf(run.result)).code]).toEqual([how, "CANCELLED"]);

      await store.enqueue({ runId: run.runId, flowName: "flow" }, { deadline: Date.now() + HOUR });
      await store.sendMessage((await store.listRuns({ flowName: "patient" })).runs[0].runId, "end", "back");
      expect(await run.result()).toBe("back");
    },
  );

  test("a retry that comes while a cancelled child is still stopping brings that child back too", async () => {
    const store = await open();
    const [started, mayEnd] = [gate(), gate()];
    const held = intercepted(store, async (name, call) => (name === "finish" ? mayEnd.then(call) : call()));
    let attempts = 0;
    const child = defineFlow("child", (ctx) =>
      ctx.step("work", ({ signal }) => (++attempts > 1 ? "done" : pause(HOUR, started.open(), { signal }))),
    );
    work(held, child);
    const run = await begin(store, (ctx) => ctx.child("child", child));
    await started;
    await suspended(store, run, "child");
    await run.cancel();
    await retry(store, run);
    await suspended(store, run, "child");
    mayEnd.open();
    expect(await run.result()).toBe("done");
  });

  test("a flow never catches the cancel of a child that went with its own, even if its signal is late", async () => {
    const store = await open();
    const mayEnd = gate();
    const late = (live) => Object.defineProperty(live, "signal", { value: new AbortController().signal });
    const parent = defineFlow("flow", async (ctx) => {
      const child = ctx.child("child", patient).catch(() => "caught");
      await ctx.step("long", () => mayEnd);
      return child;
    });
    work(
      intercepted(store, (_, call) => call(), late),
      parent,
    );
    const run = await parent.start(store);
    await eventually(async () => expect(await store.countRuns({ parentRunId: run.runId })).toBe(1));
    await run.cancel();
    mayEnd.open(pause(500));
    expect((await failureOf(run.result)).code).toBe("CANCELLED");
  });

  test("a child whose key names another's run waits for that run", async () => {
    const store = await open();
    const shared = await patient.start(store, null, { key: "shared" });
    const run = await begin(store, (ctx) => ctx.child("child", patient, null, { key: "shared" }), {
      others: [patient],
    });
    await suspended(store, run, "child");
    await shared.send("end", "once");
    expect([await run.result(), await store.countRuns()]).toEqual(["once", 2]);
    expect(run.passes).toBeLessThan(10);
  });

  test("a child that needs the exclusive key of an ancestor is refused, since it would wait for ever", async () => {
    const store = await open();
    const middle = defineFlow("middle", (ctx) => ctx.child("leaf", double, 1, { exclusive: "prod" }));
    const parent = defineFlow("flow", (ctx) => ctx.child("middle", middle, null, { exclusive: "other" }));
    work(store, [parent, middle, double]);
    const run = await parent.start(store, null, { exclusive: "prod" });
    expect((await failureOf(() => run.result({ timeoutMs: 20_000 }))).message).toMatch(/exclusive key "prod"/);
    expect(await store.countRuns({ flowName: "double" })).toBe(0);
  });
});
