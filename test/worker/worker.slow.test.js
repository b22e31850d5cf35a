import { describe, expect, test, vi } from "vitest";
import { RunStoreError } from "../../src/index.js";
import { defineFlow, startWorker } from "../../src/worker/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { asyncStore, failureOf, syncStore } from "../support/stores.js";
import { begin, eventually, gate, HOUR, intercepted, never, pause, phasesOf, work } from "./kit.js";

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("a worker takes only its own flows, and as many runs at once as it has slots", async () => {
    const store = await open();
    const full = gate();
    let [running, most] = [0, 0];
    async function busy() {
      most = Math.max(most, ++running);
      if (running === 3) full.open(pause(100));
      await full;
      running--;
    }
    const flow = defineFlow("flow", (ctx) => ctx.step("busy", busy));
    const { run: foreign } = await store.enqueue({ flowName: "another's" });
    const runs = await Promise.all(Array.from({ length: 7 }, () => flow.start(store)));
    work(store, flow, { slots: 3 });
    await Promise.all(runs.map((run) => run.result()));
    expect([most, (await store.getSummary(foreign.runId)).substatus]).toEqual([3, "queued"]);
  });

  test("an idle worker stores a run's first step before it looks for another run", async () => {
    const store = await open();
    const calls = [];
    const flow = defineFlow("flow", (ctx) => ctx.step("first", () => 1));
    const run = await flow.start(store);
    const logged = intercepted(store, (name, call) => calls.push(name) && call());
    work(logged, flow, { slots: 2 });
    await run.result();
    expect(calls.slice(0, 3)).toEqual(["claimNext", "checkpoint", "claimNext"]);
  });

  test("start takes enqueue's options, and a handle finds the run again", async () => {
    const store = await open();
    const flow = defineFlow("flow", (ctx, input) => [ctx.runId, input]);
    const first = await flow.start(store, new Date(5), { key: "k", labels: { a: "b" } });
    const again = await flow.start(store, "other", { key: "k" });
    expect([first.created, again.created, again.runId]).toEqual([true, false, first.runId]);
    expect((await failureOf(() => first.result({ timeoutMs: 1 }))).code).toBe("TIMEOUT");
    work(store, flow);
    expect(await flow.handle(store, first.runId).result()).toEqual([first.runId, new Date(5)]);
    expect(await store.countRuns({ labels: { a: "b" } })).toBe(1);
    expect((await failureOf(defineFlow("other", never).handle(store, first.runId).result)).message).toMatch(
      /of the flow "flow"/,
    );
  });

  test("a schema checks the input at start, at the worker and for a child, and converts it once", async () => {
    const store = await open();
    const validate = async (input) =>
      typeof input?.pr === "string"
        ? { value: Number(input.pr) }
        : { issues: [{ message: "not text", path: [{ key: "pr" }] }] };
    const flow = defineFlow("checked", (_, pr) => pr + 1, { schema: { "~standard": { version: 1, validate } } });
    const refusal = {
      code: "INVALID_ARGUMENT",
      message: expect.stringMatching(/the input of the flow "checked" is not valid: pr: not text$/),
    };
    expect(await failureOf(() => flow.start(store, { pr: 41 }))).toMatchObject(refusal);
    expect(await store.countRuns()).toBe(0);

    const parent = await begin(store, (ctx) => ctx.child("child", flow, {}), { others: [flow] });
    expect(await failureOf(parent.result)).toMatchObject(refusal);
    const { run } = await store.enqueue({ flowName: "checked", input: { pr: 41 } });
    expect(await failureOf(flow.handle(store, run.runId).result)).toMatchObject(refusal);
    expect(await (await flow.start(store, { pr: "41" })).result()).toBe(42);
  });

  test("stop lets a step end, starts no other, and gives the run back in its place at no cost", async () => {
    const store = await open();
    const [started, mayEnd, log] = [gate(), gate(), []];
    const flow = defineFlow("flow", async (ctx, name) => {
      await ctx.step("one", () => log.push(`${name} 1`) && started.open() === undefined && mayEnd);
      await ctx.step("two", ({ attempt }) => log.push(`${name} 2, attempt ${attempt}`));
    });
    const runs = [await flow.start(store, "a"), await flow.start(store, "b")];
    const worker = work(store, flow);
    await started;
    const stopped = worker.stop();
    mayEnd.open(pause(20));
    await stopped;
    expect([log, await store.getSummary(runs[0].runId)]).toMatchObject([["a 1"], { substatus: "queued", attempt: 1 }]);
    work(store, flow);
    await runs[1].result();
    expect(log).toEqual(["a 1", "a 2, attempt 1", "b 1", "b 2, attempt 1"]);
  });

  test("after the grace period stop aborts a step, even one that ignores it, and that uses no attempt", async () => {
    const store = await open();
    const attempts = [];
    const flow = defineFlow("flow", (ctx) => ctx.step("long", (step) => (attempts.push(step) > 4 ? "done" : never())));
    const run = await flow.start(store);
    for (let count = 1; count <= 4; count++) {
      const worker = work(store, flow);
      await eventually(() => expect(attempts).toHaveLength(count));
      await worker.stop({ graceMs: 10 });
      expect([attempts.at(-1).signal.aborted, (await store.getSummary(run.runId)).substatus]).toEqual([true, "queued"]);
    }
    work(store, flow);
    expect([await run.result(), attempts.map(({ attempt }) => attempt)]).toEqual(["done", [1, 1, 1, 1, 1]]);
  });

  test("closing the store ends a worker quietly, and aborts its steps", async () => {
    const store = await open();
    const started = gate();
    const run = await begin(
      store,
      (ctx) => ctx.step("long", ({ signal }) => pause(HOUR, started.open(signal), { signal })),
      { slots: 2 },
    );
    const signal = await started;
    await store.close();
    await run.worker.stop();
    expect(signal.aborted).toBe(true);
  });

  test("a worker that takes its claim for lost aborts the step, and does not fail the run", async () => {
    const store = await open();
    const [claims, errors] = [[], []];
    const withOwnSignal = (live) => {
      claims.push(new AbortController());
      Object.defineProperty(live, "signal", { value: claims.at(-1).signal });
    };
    function step({ signal }) {
      if (claims.length > 1) return "done";
      claims[0].abort(new RunStoreError("CLAIM_LOST", "the lease could not be renewed"));
      return pause(HOUR, 0, { signal });
    }
    const flow = defineFlow("flow", (ctx) => ctx.step("step", step));
    work(
      intercepted(store, (_, call) => call(), withOwnSignal),
      flow,
      { onError: ({ code }) => errors.push(code) },
    );
    expect([await (await flow.start(store)).result(), errors]).toEqual(["done", ["CLAIM_LOST"]]);
  });

  test.each(["before", "after"])(
    "a worker outlives a failure %s each call of the store, and does nothing twice",
    async (when) => {
      const store = await open();
      const failing = new Set();
      // Only the store itself can lose the answer to a write of the claim, which outage.slow.test.js has it do.
      const isOfClaim = (name) => ["claimNext", "checkpoint", "finish", "suspend"].includes(name);
      async function around(name, call, args) {
        const key = name + JSON.stringify(Object.keys(args[0]?.phases ?? {}));
        if (failing.has(key) || name === "release") return call();
        failing.add(key);
        if (when === "after" && !isOfClaim(name)) await call();
        throw new RunStoreError(when === "after" ? "OUTCOME_UNKNOWN" : "DISK_FULL", `${name} failed`);
      }
      const [errors, log] = [[], []];
      const child = defineFlow("child", () => log.push("child"));
      const flow = defineFlow("flow", async (ctx) => {
        await ctx.step("step", ({ add }) => log.push("step") && add({ tokens: 1 }));
        await ctx.child("child", child);
        return [(await ctx.waitFor("a")).payload, (await ctx.waitFor("a")).payload];
      });
      const run = await flow.start(store);
      for (const payload of [1, 2, 3]) await run.send("a", payload);
      work(intercepted(store, around), [flow, child], { onError: (error) => errors.push(error) });
      expect([await run.result(), log]).toEqual([
        [1, 2],
        ["step", "child"],
      ]);
      expect([(await store.getSummary(run.runId)).metrics, errors.length]).toEqual([{ tokens: 1 }, failing.size]);
      expect(await store.listMessages(run.runId)).toMatchObject([{ payload: 3 }]);
    },
  );
});

test("the default for onError prints one line, and stop ends a worker whose store stays down", async () => {
  const store = await asyncStore();
  const print = vi.spyOn(console, "error").mockImplementation(() => {});
  const down = () => Promise.reject(new RunStoreError("DISK_FULL", "no\nroom"));
  const flow = defineFlow("flow", (ctx) => ctx.step("step", () => 1));
  const run = await flow.start(store);
  const worker = startWorker(
    intercepted(store, (name, call) => (name === "checkpoint" ? down() : call())),
    { flows: [flow] },
  );
  await eventually(() => expect(print).toHaveBeenCalledWith("runstore worker: no room"));
  await worker.stop({ graceMs: 10 });
  print.mockRestore();
  expect(await store.getSummary(run.runId)).toMatchObject({ substatus: "queued", attempt: 1 });
});

test.each([
  [(ctx) => ctx.step(7, never), "a step's name must be a string of 1 to 256 characters, but is 7"],
  [(ctx) => ctx.step("a", never()), "a step's work must be a function, but is Promise"],
  [
    (ctx) => ctx.step("a", never, { retries: 2 }),
    'there is no "retries" in a step\'s options; the fields are retry, timeoutMs',
  ],
  [
    (ctx) => ctx.step("a", never, { retry: { maxAttempts: 0 } }),
    "maxAttempts must be a whole number, 1 or more, but is 0",
  ],
  [
    (ctx) => ctx.step("a", never, { timeoutMs: "5s" }),
    "timeoutMs must be a number of milliseconds, 0 or more, but is '5s'",
  ],
  [(ctx) => ctx.sleep(1000), "a sleep's name must be"],
  [(ctx) => ctx.sleep("a", "1h"), "a sleep's duration must be a finite number, but is '1h'"],
  [(ctx) => ctx.waitFor(""), "a message's name must be"],
  [(ctx) => ctx.waitFor("a", { timeoutMs: Number.NaN }), "timeoutMs must be a number, but is NaN"],
  [(ctx) => ctx.child("a", "build"), "a child's flow must be a flow from defineFlow, but is 'build'"],
])("a mistake in a call fails the run at once: %#", async (body, message) => {
  const run = await begin(await asyncStore(), (ctx) => body(ctx).catch(() => "caught"));
  expect([(await failureOf(run.result)).message, run.passes]).toEqual([expect.stringContaining(message), 1]);
});

test("a deploy that gives a name to another kind of call fails the run, and keeps the record", async () => {
  const store = await asyncStore();
  let isChanged = false;
  const run = await begin(store, (ctx) =>
    isChanged ? ctx.sleep("a", 1) : ctx.step("a", () => 1).then(() => ctx.waitFor("go")),
  );
  await eventually(async () => expect((await phasesOf(store, run)).go).toBeDefined());
  isChanged = true;
  await run.send("go");
  expect((await failureOf(run.result)).message).toMatch(/"a" is a sleep now/);
  expect((await phasesOf(store, run)).a.result).toBe(1);
});

test("defineFlow and startWorker refuse what they cannot use", async () => {
  const store = await asyncStore();
  const flow = defineFlow("flow", never);
  expect(() => defineFlow("flow")).toThrow("a flow's function must be a function");
  expect(() => defineFlow("flow", never, { schema: {} })).toThrow("schema must be a Standard Schema");
  expect(() => defineFlow("flow", never, { input: {} })).toThrow("the fields are schema, retry, version");
  expect(() => startWorker(syncStore(), { flows: [flow] })).toThrow("the store must be an asynchronous store");
  expect(() => startWorker(store, {})).toThrow("flows must be an array of one or more flows");
  expect(() => startWorker(store, { flows: [flow], slots: 0 })).toThrow("slots must be a whole number");
  expect(() => startWorker(store, { flows: [flow, defineFlow("flow", never)] })).toThrow(
    'two flows have the name "flow"',
  );
});
