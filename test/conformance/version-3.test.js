// test/fixtures/format-3 and schema-3.sql are one store at version 3, as a power cut left it while two runs were claimed.
// On files, the last three checkpoints of the run "killed" are only in its log's tail.
import { describe, expect, onTestFinished, test } from "vitest";
import { defineFlow, startWorker } from "../../src/worker/index.ts";
import { fixturesOf } from "./fixtures.js";

const THEN = new Date(1_790_000_000_000);

describe.each(fixturesOf(3))("a store of %s", (_, open) => {
  test("gives its typed values, outputs, messages, limits and schedules", async () => {
    const store = await open();
    const { at, sizes, bytes, tags } = await store.loadRun("typed");
    expect([at, sizes, bytes, tags]).toEqual([THEN, new Map([["a", 10n]]), Buffer.from("hi"), new Set([Infinity])]);
    expect((await store.readOutput("typed", "Build.log")).text).toBe("compiled\n");
    const events = [];
    for await (const { event } of store.readEvents("typed")) events.push(event);
    expect(events).toEqual([{ kind: "started", at: THEN }]);

    expect(await store.enqueue({ flowName: "review" }, { key: "pr 41" })).toMatchObject({ run: { runId: "flow" } });
    await store.sendMessage("flow", "note", "a repeat", { key: "n1" });
    expect(await store.listMessages("flow")).toMatchObject([{ name: "note", payload: { at: THEN } }]);
    expect(await store.getSummary("flow")).toMatchObject({ substatus: "waiting", metrics: { tokens: 120 } });
    expect(await store.getRetention()).toEqual({ maxKeep: 100, statuses: ["completed"] });
    expect(await store.getLimits()).toEqual({
      model: { concurrency: 2, rate: { max: 60, perMs: 60_000 } },
      held: { paused: true },
    });
    expect(await store.listSchedules()).toMatchObject([
      { name: "nightly", cron: "30 2 * * *", timeZone: "Europe/Berlin", run: { flowName: "audit", since: THEN } },
    ]);
  });

  test("hands a dead worker's run on with every checkpoint, and keeps its cancel and its pause", async () => {
    const store = await open();
    const live = await store.claimNext({ flows: "build" });
    expect([live.run.runId, live.attempt, live.metrics]).toEqual(["killed", 2, { usd: 0.5 }]);
    expect(Object.values(live.run.phases)).toEqual(Array.from({ length: 20 }, (_, n) => ({ at: new Date(n + 1) })));
    expect((await live.receive("go")).payload).toBe(2);
    await live.finish("completed");
    expect(await store.claimNext({ flows: "build" })).toBeUndefined();
    expect((await store.loadRun("doomed")).error).toBe("cancelled: wrong branch");
    expect((await store.explainRun("held")).reason).toBe("paused");
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("leaves an exclusive key with the run that had it", async () => {
    const store = await open();
    const first = await store.claimNext({ flows: "deploy" });
    expect([first.run.runId, first.attempt]).toEqual(["deploy-1", 2]);
    expect(await store.claimNext({ flows: "deploy" })).toBeUndefined();
    await first.finish("completed");
    const { runId, $runstore } = (await store.claimNext({ flows: "deploy" })).run;
    expect([runId, $runstore.queue.deadline]).toEqual(["deploy-2", 4_102_444_800_000]);
  });

  test("lets a worker finish a suspended flow, with its recorded step and its one child", async () => {
    const store = await open();
    const part = defineFlow("part", async () => "passed");
    const review = defineFlow("review", async (ctx) => {
      const findings = await ctx.step("lint", () => "run again");
      const [approval, tests] = await Promise.all([ctx.waitFor("approval"), ctx.child("tests", part)]);
      return [findings, approval.payload, tests];
    });
    const worker = startWorker(store, { flows: [review, part] });
    onTestFinished(() => worker.stop());
    await store.sendMessage("flow", "approval", "yes");
    expect(await review.handle(store, "flow").result()).toEqual([new Set(["typo"]), "yes", "passed"]);
    expect(await store.countRuns({ parentRunId: "flow" })).toBe(1);
  });
});
