import { spawn } from "node:child_process";
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { defineFlow, NonRetryableError } from "../../src/worker/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { adopt, isAlive } from "../support/children.js";
import { asyncStore, collect, failureOf } from "../support/stores.js";
import { startWorker as startProcess } from "../support/worker.js";
import { begin, eventually, gate, HOUR, mortal, never, pause, phasesOf, QUICK, retry, suspended, work } from "./kit.js";

const throwing = (error) => () => Promise.reject(error);

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("a step has three attempts, with one key and growing delays, and its last error fails the run", async () => {
    const store = await open();
    const attempts = [];
    function flaky({ attempt, idempotencyKey, add }) {
      attempts.push({ attempt, idempotencyKey, at: Date.now() });
      add({ tokens: 5 });
      throw Object.assign(new RangeError(`failure ${attempt}`), { code: "E_RANGE" });
    }
    const run = await begin(store, (ctx) => ctx.step("flaky", flaky), { retry: { delayMs: 30 } });
    const error = await failureOf(run.result);
    expect(error).toBeInstanceOf(RangeError);
    expect(error).toMatchObject({ message: 'step "flaky" failed: failure 3', step: "flaky", code: "E_RANGE" });
    expect(attempts.map(({ attempt }) => attempt)).toEqual([1, 2, 3]);
    expect(new Set(attempts.map(({ idempotencyKey }) => idempotencyKey)).size).toBe(1);
    expect(attempts[1].at - attempts[0].at).toBeGreaterThanOrEqual(30);
    expect(attempts[2].at - attempts[1].at).toBeGreaterThanOrEqual(60);
    expect((await phasesOf(store, run)).flaky.attempts.map((one) => one.error)).toEqual(["failure 1", "failure 2"]);
    expect(await store.getSummary(run.runId)).toMatchObject({ status: "failed", attempt: 1, metrics: { tokens: 15 } });
  });

  test("no two steps or runs share an idempotency key", async () => {
    const store = await open();
    const run = await begin(store, (ctx) => Promise.all(["a", "b"].map((n) => ctx.step(n, (s) => s.idempotencyKey))));
    const keys = [...(await run.result()), ...(await (await run.flow.start(store)).result())];
    expect(new Set(keys).size).toBe(4);
  });

  test("a NonRetryableError ends the attempts, and so does one of a subclass", async () => {
    class Declined extends NonRetryableError {
      name = "Declined";
    }
    let attempts = 0;
    const run = await begin(await open(), async (ctx) => {
      const errors = [new NonRetryableError("no"), new Declined("no")];
      const ends = await Promise.allSettled(errors.map((e) => ctx.step(e.name, () => ++attempts && Promise.reject(e))));
      return ends.flatMap(({ reason }) => [reason.name, reason instanceof NonRetryableError]);
    });
    expect([await run.result(), attempts]).toEqual([["NonRetryableError", true, "Declined", false], 2]);
  });

  test("retryAfterMs sets the delay, and a long one frees the slot", async () => {
    const store = await open();
    const other = defineFlow("other", () => "done");
    const limited = throwing(Object.assign(new Error("slow down"), { retryAfterMs: HOUR }));
    const run = await begin(store, (ctx) => ctx.step("call", limited), { others: [other] });
    await suspended(store, run, "call");
    const { until, attempts } = (await phasesOf(store, run)).call;
    expect(until - attempts[0].endedAt).toBeCloseTo(HOUR, -2);
    expect((await store.getSummary(run.runId)).runAt).toBe(until);
    expect(await (await other.start(store)).result()).toBe("done");
  });

  test("a timeout ends an attempt that ignores it, and drops its late result and writes", async () => {
    const store = await open();
    const [secondHasStarted, firstHasEnded] = [gate(), gate()];
    async function slow({ attempt, signal, writeOutput }) {
      if (attempt === 1) {
        await secondHasStarted;
        firstHasEnded.open([signal.reason.code, (await failureOf(() => writeOutput("log", "late"))).code]);
        return "late";
      }
      secondHasStarted.open();
      return firstHasEnded;
    }
    const run = await begin(store, (ctx) => ctx.step("slow", slow, { timeoutMs: 200, ...QUICK }));
    expect(await run.result()).toEqual(["TIMEOUT", "CLOSED"]);
    expect((await phasesOf(store, run)).slow.attempts[0].error).toBe("the attempt timed out after 200 ms");
    expect(await store.listOutputs(run.runId)).toEqual([]);
  });

  test("a step that takes a while shows as running, and writes outputs and events", async () => {
    const store = await open();
    const seen = gate();
    const run = await begin(store, (ctx) =>
      ctx.step("long", async (step) => {
        await step.writeOutput("log", "a");
        await step.appendOutput("log", "b");
        await step.appendEvents([{ of: step.runId }]);
        await seen;
      }),
    );
    const running = { kind: "step", status: "running", startedAt: expect.any(Number) };
    await eventually(async () => expect((await phasesOf(store, run)).long).toEqual(running));
    seen.open();
    await run.result();
    expect((await store.readOutput(run.runId, "log")).text).toBe("ab");
    expect(await collect(store.readEvents(run.runId))).toMatchObject([{ event: { of: run.runId } }]);
  });

  test("a result that cannot be stored fails its step alone, which does not run again", async () => {
    let attempts = 0;
    const run = await begin(await open(), async (ctx) => {
      const steps = [() => "before", () => ({ attempts: ++attempts, pattern: /x/ }), () => "after"];
      const ends = await Promise.allSettled(steps.map((step, n) => ctx.step(`step ${n}`, step)));
      return ends.map(({ value, reason }) => value ?? reason.message);
    });
    const refusal = expect.stringMatching(/the result of "step 1" cannot be stored: .*result\.pattern/);
    expect([await run.result(), attempts]).toEqual([["before", refusal, "after"], 1]);
  });

  test("a flow's result that cannot be stored fails the run", async () => {
    const run = await begin(await open(), () => ({ later: never() }));
    expect((await failureOf(run.result)).message).toMatch(/the flow's result cannot be stored: .*result\.later/);
    expect(run.passes).toBe(1);
  });

  test("anything can be thrown, and any text is a name", async () => {
    const circular = new Error("circular");
    Object.assign(circular, { self: circular, socket: new WeakMap() });
    const broken = Object.assign(new Error("broken"), { toJSON: () => undefined.x });
    const thrown = {
      ["__proto__"]: "text",
      constructor: undefined,
      7: circular,
      "a\nb": broken,
      dom: AbortSignal.abort().reason,
    };
    const run = await begin(await open(), async (ctx) => {
      const steps = Object.entries(thrown).map(([name, one]) =>
        ctx.step(name, throwing(one), { retry: { maxAttempts: 1 } }),
      );
      const ends = await Promise.allSettled(steps);
      await ctx.sleep("replay", 20);
      return ends.map(({ reason }) => reason.message);
    });
    expect(await run.result()).toEqual(["circular", "text", "undefined", "broken", "This operation was aborted"]);
  });

  test("an error fails the run at once and aborts the other steps, and a retry goes on from those two", async () => {
    const store = await open();
    const log = [];
    let isMended = false;
    const step = (ctx, name, work) => ctx.step(name, (given) => log.push(name) && work(given));
    const run = await begin(store, async (ctx) => {
      await step(ctx, "done", () => 1);
      await step(ctx, "handled", throwing(new NonRetryableError("expected"))).catch(() =>
        step(ctx, "instead", () => 2),
      );
      return Promise.all([
        step(ctx, "beside", ({ signal }) => (isMended ? "beside" : pause(HOUR, 0, { signal }))),
        step(ctx, "fails", ({ attempt }) => (isMended ? attempt : Promise.reject(new NonRetryableError("broken")))),
      ]);
    });
    expect((await failureOf(run.result)).step).toBe("fails");
    expect((await phasesOf(store, run)).beside.status).toBe("cancelled");
    isMended = true;
    await retry(store, run);
    expect(await run.result()).toEqual(["beside", 1]);
    expect(log).toEqual(["done", "handled", "instead", "beside", "fails", "beside", "fails"]);
    expect(await store.loadRun(run.runId)).not.toHaveProperty("failure");
    expect((await phasesOf(store, run)).fails.attempts).toMatchObject([{ error: "broken" }]);
  });

  test.each([
    ["throws it again", (error) => error],
    ["wraps it", (error) => new Error("wrapped", { cause: new AggregateError([error]) })],
    ["quotes it", (error) => new Error(`it said: ${error.message}`)],
  ])("a retry runs the failed step again if the flow cleans up and %s", async (_, wrap) => {
    const store = await open();
    let attempts = 0;
    const run = await begin(store, async (ctx) => {
      try {
        return await ctx.step("charge", () =>
          ++attempts > 1 ? "paid" : Promise.reject(new NonRetryableError("declined")),
        );
      } catch (error) {
        await ctx.step("clean up", () => {});
        throw wrap(error);
      }
    });
    expect((await failureOf(run.result)).step).toBe("charge");
    await retry(store, run);
    expect(await run.result()).toBe("paid");
  });

  test("a retry runs all the failed steps again that the flow has only counted", async () => {
    const store = await open();
    const tried = new Set();
    const once = (name) => () =>
      tried.has(name) ? name : tried.add(name) && Promise.reject(new NonRetryableError("x"));
    const run = await begin(store, async (ctx) => {
      const ends = await Promise.allSettled(["a", "b"].map((name) => ctx.step(name, once(name))));
      if (ends.some(({ reason }) => reason)) throw new Error("some failed");
    });
    expect((await failureOf(run.result)).message).toBe("some failed");
    await retry(store, run);
    await run.result();
  });

  test("a cancel aborts the running step, and no catch sees it", async () => {
    const store = await open();
    const started = gate();
    const log = [];
    const run = await begin(store, async (ctx) => {
      await ctx
        .step("long", ({ signal }) => pause(HOUR, started.open(signal), { signal }))
        .catch(() => log.push("caught"));
    });
    const signal = await started;
    await run.cancel({ reason: "not needed" });
    expect(await failureOf(run.result)).toMatchObject({ code: "CANCELLED", message: "cancelled: not needed" });
    expect([signal.reason.code, log, (await phasesOf(store, run)).long.status]).toEqual(["CANCELLED", [], "cancelled"]);
  });

  /** Starts a worker after each that a step has killed, until the runs have ended. */
  async function outlive(store, flowOf, runs, slots) {
    const ended = Promise.all(runs.map(({ runId }) => store.waitForRun(runId)));
    for (let isOver = false; !isOver; ) {
      const [life, died] = [mortal(store), gate()];
      const die = () => {
        died.open(life.kill());
        return never();
      };
      const worker = work(life.store, flowOf(die, life), { slots });
      isOver = await Promise.race([ended, died.then(() => false)]);
      await worker.stop({ graceMs: 0 });
    }
    return ended;
  }

  test("a run outlives any number of deaths while it makes progress", async () => {
    const store = await open();
    const flowOf = (die) =>
      defineFlow("flow", async (ctx) => {
        const attempts = [];
        for (const n of [1, 2, 3])
          attempts.push(await ctx.step(`${n}`, ({ attempt }) => (attempt < 3 ? die() : attempt)));
        return attempts;
      });
    expect(await outlive(store, flowOf, [await flowOf().start(store)])).toMatchObject([{ result: [3, 3, 3] }]);
  });

  test.each([1, 3, 5])("a step that kills its worker runs its %i attempts, and fails", async (maxAttempts) => {
    const store = await open();
    const attempts = [];
    const flowOf = (die) =>
      defineFlow("flow", (ctx) =>
        ctx.step("poison", ({ attempt }) => attempts.push(attempt) && die(), { retry: { maxAttempts } }),
      );
    const [run] = await outlive(store, flowOf, [await flowOf().start(store)]);
    expect(run.error).toBe(`step "poison" failed: its worker died during attempt ${maxAttempts}, the last`);
    expect(attempts).toEqual([1, 2, 3, 4, 5].slice(0, maxAttempts));
  });

  test("a step that kills its worker fails no neighbour, in its own run or in another", async () => {
    const store = await open();
    const flowOf = (die, life) =>
      defineFlow("flow", async (ctx, names) => {
        const healthy = () => pause(400).then(() => (life.isDead ? never() : "fine"));
        const steps = names.map((name) => ctx.step(name, name === "poison" ? () => pause(100).then(die) : healthy));
        return (await Promise.allSettled(steps)).map(({ status }) => status);
      });
    const runs = [];
    for (const names of [["a"], ["b", "poison", "c"], ["d"]]) runs.push(await flowOf().start(store, names));
    const results = (await outlive(store, flowOf, runs, 3)).map(({ result }) => result.join(" "));
    expect(results).toEqual(["fulfilled", "fulfilled rejected fulfilled", "fulfilled"]);
  });

  test("a flow that kills its worker outside any step uses up the run's attempts", async () => {
    const store = await open();
    let deaths = 0;
    const flowOf = (die) => defineFlow("flow", (ctx) => ctx.step("first", () => 1).then(() => ++deaths && die()));
    const [run] = await outlive(store, flowOf, [await flowOf().start(store)]);
    expect([run.status, deaths]).toEqual(["failed", 3]);
  });
});

test.each(["a timeout", "a cancel", "an error"])("%s stops the step's tracked process, and no other", async (cause) => {
  const store = await asyncStore();
  const [pids, bothRun] = [{}, gate()];
  async function tool(name, step) {
    const cwd = await step.workspaceDir(name);
    const { pid } = spawn(process.execPath, ["-e", "setTimeout(() => {}, 600_000)"], { cwd, detached: true });
    adopt(pid);
    await step.trackProcess(pid);
    pids[name] = pid;
    expect(fs.existsSync(await step.scratchDir())).toBe(true);
  }
  async function doomed(step) {
    await tool("doomed", step);
    bothRun.open();
    return cause === "an error" ? Promise.reject(new Error("failed")) : never();
  }
  const run = await begin(store, async (ctx) => {
    await ctx.step("server", (step) => tool("server", step));
    await ctx.step("doomed", doomed, { timeoutMs: cause === "a timeout" ? 1500 : HOUR, retry: { delayMs: HOUR } });
  });
  await bothRun;
  if (cause === "a cancel") await run.cancel();
  await (cause === "a cancel" ? failureOf(run.result) : suspended(store, run, "doomed"));
  expect([isAlive(pids.server), isAlive(pids.doomed)]).toEqual([true, false]);
});

test("a step that kills real workers runs three times, and the runs beside it complete", async () => {
  const store = await asyncStore();
  const body = `
    const { defineFlow, startWorker } = await import(input.entry);
    const flow = defineFlow("flow", (ctx, name) => ctx.step(name, async () => {
      say(name);
      await new Promise((resolve) => setTimeout(resolve, name === "poison" ? 300 : 1000));
      if (name === "poison") process.kill(process.pid, "SIGKILL");
    }));
    startWorker(await runstore.openStore(input.dir, { durability: "process" }), { flows: [flow], slots: 3 });`;
  const runs = [];
  for (const input of ["a", "poison", "b"]) runs.push((await store.enqueue({ flowName: "flow", input })).run);
  const ended = Promise.all(runs.map(({ runId }) => store.waitForRun(runId)));
  const heard = [];
  for (let isOver = false; !isOver; ) {
    const worker = startProcess(body, { dir: store.dir, entry: new URL("../../dist/worker.js", import.meta.url).href });
    isOver = await Promise.race([ended, worker.ended.then(() => false)]);
    await worker.kill();
    heard.push(...worker.heard);
  }
  const failure = 'step "poison" failed: its worker died during attempt 3, the last';
  expect((await ended).map(({ status, error }) => error ?? status)).toEqual(["completed", failure, "completed"]);
  expect(heard.filter((name) => name === "poison")).toHaveLength(3);
});
