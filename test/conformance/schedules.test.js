// Schedules in a store. test/core/schedules.test.js has the clocks.
import { describe, expect, test } from "vitest";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const YEARLY = {
  cron: "30 2 1 6 *",
  timeZone: "Europe/Berlin",
  run: { flowName: "audit", input: { since: new Date(0) } },
};

describe.each(BACKENDS)("$name: a schedule", ({ open, place }) => {
  test("is stored, stays as it is when set again, and is removed", async () => {
    const openHere = place();
    const [store, other] = [await openHere(), await openHere()];
    const name = "night/ly 'é'";
    const first = await store.setSchedule(name, YEARLY);
    expect(first).toMatchObject({ name, ...YEARLY, missed: "latest", overlap: "skip", paused: false });
    expect(new Date(first.nextAt).toISOString()).toMatch(/-06-01T00:30:00/);
    await other.setSchedule(name, { paused: true });
    await store.setSchedule(name, YEARLY);
    await store.setSchedule("another", YEARLY);
    expect(await other.listSchedules()).toEqual([
      expect.objectContaining({ name: "another" }),
      { ...first, paused: true },
    ]);
    expect([await store.claimNext(), await store.verify()]).toEqual([undefined, { problems: [] }]);
    for (const each of [name, name, "another"]) await store.deleteSchedule(each);
    expect(await other.listSchedules()).toEqual([]);
  });

  test("runs now when asked, one run behind the other", async () => {
    const store = await open();
    await store.setSchedule("s", { ...YEARLY, options: { priority: 3, group: "audits" } });
    const [first, second] = [await store.runSchedule("s"), await store.runSchedule("s")];
    const live = await store.claimNext();
    expect(live.run).toMatchObject({
      runId: first.lastRunId,
      input: { since: new Date(0) },
      $runstore: { schedule: { name: "s", tick: first.lastAt }, queue: { priority: 3, group: "audits" } },
    });
    expect(await store.explainRun(second.lastRunId)).toEqual({ reason: "exclusive", heldBy: [first.lastRunId] });
  });

  test.each([
    { cron: "" },
    { cron: "* * *" },
    { cron: "0 0 30 2 *" },
    { cron: "61 * * * *" },
    { cron: "2030-01-01T00:00:00" },
    { cron: "0 0 0 1 1 * 2030" },
    { timeZone: "Europe/Berln" },
    { timezone: "UTC" },
    { missed: "some" },
    { run: { flowName: "audit", runId: "fixed" } },
    { run: {} },
    { options: { key: "k" } },
  ])("with %j is refused", async (fault) => {
    const store = await open();
    expect(await codeOf(() => store.setSchedule("s", { ...YEARLY, ...fault }))).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => store.runSchedule("s"))).toBe("SCHEDULE_NOT_FOUND");
    expect(await codeOf(() => store.setSchedule("s", { paused: true }))).toBe("SCHEDULE_NOT_FOUND");
  });
});

describe.each(ASYNCHRONOUS)("$name: a tick", ({ place }) => {
  test("makes a run for each of two schedules whose names and hashes begin alike", async () => {
    const store = await place()();
    // An id has no room for these letters, and the two hashes share their first 32 bits.
    for (const name of ["検査六二七四二", "検査七二四九〇"])
      await store.setSchedule(name, { cron: "* * * * * *", run: { flowName: "audit" }, overlap: "allow" });
    const ticks = [];
    const hasSharedTick = () => new Set(ticks).size < ticks.length;
    while (!hasSharedTick() && ticks.length < 8) {
      const live = await store.claimNext({ wait: true });
      ticks.push(live.run.$runstore.schedule.tick);
      await live.finish("completed");
    }
    expect(hasSharedTick()).toBe(true);
  });

  test("wakes the waiting workers of its flow, and makes one run however many race", async () => {
    const openHere = place();
    const [store, ...workers] = await Promise.all([0, 1, 2, 3].map(() => openHere()));
    const stop = new AbortController();
    const waiting = workers.map((worker) => worker.claimNext({ flows: "audit", wait: true, signal: stop.signal }));
    await store.setSchedule("s", { cron: "* * * * * *", run: { flowName: "audit" }, overlap: "allow" });
    await store.setSchedule("unserved", { cron: "* * * * * *", run: { flowName: "other" } });
    const live = await Promise.any(waiting);
    await store.deleteSchedule("s");
    stop.abort();
    await Promise.allSettled(waiting);
    const runs = await Promise.all((await store.listRuns()).runs.map(({ runId }) => store.loadRun(runId)));
    const ticks = runs.map(({ $runstore }) => `${$runstore.schedule.name} ${$runstore.schedule.tick}`);
    expect(ticks).toContain(`s ${live.run.$runstore.schedule.tick}`);
    expect([new Set(ticks).size, runs.every(({ flowName }) => flowName === "audit")]).toEqual([runs.length, true]);
  });
});
