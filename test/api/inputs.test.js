// Values as programs really pass them: from JSON, a database row, a query string or a catch block.
import { describe, expect, test } from "vitest";
import { aRun } from "../support/kit.js";
import { BOTH, failureOf, idsOf } from "../support/stores.js";

const create = { flowName: "flow" };

describe.each(BOTH)("%s", (_, open) => {
  test("null stands for no labels, no pin, no parent and no cursor", async () => {
    const store = await open();
    const none = { labels: null, pinned: null, parentRunId: null };
    const { updatedAt, createdAt } = await store.saveRun(aRun("job", { ...none, status: "paused" }));
    expect(await store.listRuns({ cursor: null })).toEqual({
      runs: [aRun("job", { status: "paused", createdAt, updatedAt })],
    });
    expect(await store.updateRun("job", (run) => run)).toMatchObject(none);
    const live = await store.claimRun("job");
    await live.checkpoint({ labels: { pr: "1" } });
    await live.checkpoint(none);
    expect(await store.countRuns({ labels: { pr: "1" } })).toBe(0);
  });

  test("a label that is undefined is left out of a run, and refused in a query", async () => {
    const store = await open();
    const labels = { pr: "1", branch: undefined };
    await store.saveRun(aRun("saved", { labels }));
    await (await store.claimRun("live", { create })).checkpoint({ labels });
    expect(idsOf(await store.listRuns({ labels: { pr: "1" } })).sort()).toEqual(["live", "saved"]);
    expect((await failureOf(() => store.listRuns({ labels }))).code).toBe("INVALID_ARGUMENT");
  });

  test("an Error given as a run's error keeps its message", async () => {
    const store = await open();
    const error = new Error("registry is down");
    await store.saveRun(aRun("saved", { error }));
    await (await store.claimRun("live", { create })).finish("failed", { error });
    for (const id of ["saved", "live"]) expect((await store.loadRun(id)).error).toBe("registry is down");
  });

  test("phases in a Map, which JSON would empty, and a Date for a time are refused by name", async () => {
    const store = await open();
    const phases = new Map([["build", 1]]);
    const live = await store.claimRun("live", { create });
    for (const [call, words] of [
      [() => store.saveRun(aRun("job", { phases })), /phases .* a Map/],
      [() => live.checkpoint({ phases }), /phases .* a Map/],
      [() => store.saveRun(aRun("job", { createdAt: new Date() })), /createdAt .* a Date/],
    ]) {
      expect(await failureOf(call)).toMatchObject({ code: "INVALID_ARGUMENT", message: expect.stringMatching(words) });
    }
  });

  test("an instance of a class is saved as its toJSON says", async () => {
    class Job {
      secret = "not for the disk";
      toJSON() {
        return aRun("job", { status: "paused", steps: ["build"] });
      }
    }
    const store = await open();
    for (const write of [
      async () => (await store.claimRun("job", { create: new Job() })).release(),
      () => store.saveRun(new Job()),
      () => store.updateRun("job", () => new Job()),
    ]) {
      await write();
      const run = await store.loadRun("job");
      expect([run.steps, run.secret]).toEqual([["build"], undefined]);
    }
  });
});
