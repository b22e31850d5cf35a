// test/fixtures/schema-1.sql is a dump of a store at schema version 1, with a worker killed between two folds.

import { describe, expect, test } from "vitest";
import { PG_URL, postgresStore, restoreFixture } from "../support/postgres.js";

const openFixture = async () => postgresStore(await restoreFixture("schema-1"));

describe.skipIf(!PG_URL)("a store of schema version 1", () => {
  test("gives its runs, outputs, events and policy", async () => {
    const store = await openFixture();
    expect((await store.listRuns()).runs.map((run) => run.runId)).toEqual(["killed-1", "review-1", "Deploy-1"]);
    expect(await store.countRuns({ flowName: "deploy app", labels: { env: "prod" } })).toBe(1);
    expect(await store.countRuns({ parentRunId: "Deploy-1" })).toBe(1);
    expect(await store.loadRun("Deploy-1")).toEqual({
      runId: "Deploy-1",
      flowName: "deploy app",
      status: "completed",
      labels: { env: "prod" },
      pinned: true,
      phases: { build: { output: "nul \0 lone \ud800" } },
      createdAt: 1_790_000_000_001,
      updatedAt: 1_790_000_001_001,
    });
    expect((await store.readOutput("Deploy-1", "Build.log")).text).toBe("compiled\n");
    const kinds = [];
    for await (const { event } of store.readEvents("Deploy-1")) kinds.push(event.kind);
    expect(kinds).toEqual(["started", "ended"]);
    expect(await store.getRetention()).toEqual({ maxKeep: 100, statuses: ["completed"] });
  });

  test("keeps a dead worker's checkpoints and a waiting cancel request", async () => {
    const store = await openFixture();
    expect(await store.getOwner("killed-1")).toMatchObject({ pid: 4121, host: "build-3", alive: false });
    expect((await store.recoverRuns()).recovered).toEqual(["killed-1"]);
    const { status, phases, note } = await store.loadRun("killed-1");
    expect([status, phases, note]).toEqual(["failed", { a: { output: "one" }, b: { output: "two" } }, undefined]);
    expect((await store.claimRun("review-1")).signal.reason.message).toContain("not needed");
    expect((await store.verify()).problems).toEqual([]);
  });
});
