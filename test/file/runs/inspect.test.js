import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { sleeper } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { asyncStore, BOTH, failureOf, idsOf, plantRun } from "../../support/stores.js";

describe.each(BOTH)("%s", (_, open) => {
  test("a run has an owner for as long as it is claimed", async () => {
    const store = await open();
    expect(await store.getOwner("job")).toBeUndefined();
    const live = await store.claimRun("job", { create: { flowName: "flow" } });
    const owner = { pid: process.pid, host: expect.any(String), claimedAt: expect.any(Number), alive: true };
    expect(await store.getOwner("job")).toEqual(owner);
    await live.finish("completed");
    expect(await store.getOwner("job")).toBeUndefined();
  });

  test("taskflow's detached worker is the owner of its run, dead or alive", async () => {
    const [store, worker] = [await open(), await sleeper()];
    await store.saveRun(aRun("job", { status: "running", detached: true, pid: worker.pid }));
    expect(await store.getOwner("job")).toEqual({ pid: worker.pid, alive: true });
    await worker.end();
    expect(await store.getOwner("job")).toEqual({ pid: worker.pid, alive: false });
  });

  test("an update that keeps updatedAt shows in listings and moves nothing", async () => {
    const store = await open();
    await store.saveRun(aRun("old", { updatedAt: 1000 }), { keepUpdatedAt: true });
    await store.saveRun(aRun("new", { updatedAt: 2000 }), { keepUpdatedAt: true });
    await store.updateRun("old", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true });
    const page = await store.listRuns();
    expect(idsOf(page)).toEqual(["new", "old"]);
    expect(page.runs[1]).toMatchObject({ pinned: true, updatedAt: 1000 });
  });

  test("an update that keeps updatedAt starts no sweep, so that several runs can be pinned in turn", async () => {
    const store = await open();
    for (const [slot, id] of ["a", "b", "c"].entries()) plantRun(store.dir, aRun(id, { updatedAt: slot + 1 }));
    await store.setRetention({ maxKeep: 1 });
    await store.updateRun("a", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true });
    expect(idsOf(await store.listRuns())).toEqual(["c", "b", "a"]);
  });

  test("mustExist takes a store or an empty folder, refuses any other, and writes nothing", async () => {
    const [dir, options] = [tempDir(), { mustExist: true }];
    expect((await failureOf(() => open(path.join(dir, "absent"), options))).code).toBe("STORE_NOT_FOUND");
    await open(dir, options);
    put(path.join(dir, "src", "tsconfig.json"), {});
    expect((await failureOf(() => open(dir, options))).code).toBe("INVALID_ARGUMENT");
    expect(fs.readdirSync(dir)).toEqual(["src"]);
    plantRun(dir, aRun("job"));
    expect(await (await open(dir, options)).countRuns()).toBe(1);
  });

  test("usage adds up runs, events and outputs by flow and status", async () => {
    const store = await open();
    for (const run of [aRun("a"), aRun("b"), aRun("c", { status: "failed" })]) await store.saveRun(run);
    await store.writeOutput("a", "log", "x".repeat(1000));
    await store.appendEvents("b", [{ n: 1 }]);
    const sizeOf = (...names) => names.reduce((sum, name) => sum + fs.statSync(store.at("flow", name)).size, 0);
    const failed = { flowName: "flow", status: "failed", runs: 1, bytes: sizeOf("c.json") };
    expect(await store.getUsage()).toEqual([
      { flowName: "flow", status: "completed", runs: 2, bytes: 1000 + sizeOf("a.json", "b.json", "b.trace.jsonl") },
      failed,
    ]);
    expect(await store.getUsage({ status: "failed" })).toEqual([failed]);
  });
});

test("a run has the same size among a thousand others as alone", async () => {
  const store = await asyncStore();
  const live = await store.claimRun("Job", { create: { flowName: "rich" } });
  await live.checkpoint({ note: "x".repeat(100) });
  await store.sendMessage("Job", "note", "x".repeat(200));
  await store.appendEvents("Job", [{ n: 1 }]);
  await store.writeOutput("Job", "log", "x".repeat(400));
  for (const dir of [await store.scratchDir("Job"), await store.workspaceDir("Job", "work"), store.at("ctx", "Job")]) {
    put(`${dir}/file`, "x".repeat(800));
  }
  for (let n = 0; n < 1024; n++) put(store.at("flow", `run-${n}.json`), aRun(`run-${n}`));
  const [plain, rich] = await store.getUsage();
  expect(plain.runs).toBe(1024);
  expect(rich.bytes).toBeGreaterThan(3100);
  expect([rich]).toEqual(await store.getUsage({ flowName: "rich" }));
});
