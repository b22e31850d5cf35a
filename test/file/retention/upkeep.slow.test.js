// The upkeep of a large store in real processes, which may exit, or mix both kinds of store.
import fs from "node:fs";
import { expect, test, vi } from "vitest";
import { SMALL_STORE_RUNS } from "../../../src/core/limits.ts";
import { aRun } from "../../support/kit.js";
import { asyncStore, newRunsDir, plantRun, syncStore } from "../../support/stores.js";
import { startWorker } from "../../support/worker.js";

const KEPT = SMALL_STORE_RUNS;
const DUE = 150;
const BUSY = { runId: "busy", flowName: "other", status: "running" };

function withBacklog() {
  const dir = newRunsDir();
  const now = Date.now();
  for (let age = 0; age < KEPT + DUE; age++) plantRun(dir, aRun(`r${age}`, { updatedAt: now - age }));
  syncStore(dir).setRetention({ maxKeep: KEPT });
  return [dir, () => fs.readdirSync(`${dir}/flow`).filter((name) => name.endsWith(".json")).length];
}

test.each(["openStore", "openStoreSync"])(
  "a process that saves once through %s and ends drains a backlog",
  async (api) => {
    const [dir, left] = withBacklog();
    const body = `
    const store = await runstore[input.api](input.dir, { durability: "process" });
    await store.saveRun(input.run);
    say(fs.readdirSync(input.dir + "/flow").length);`;
    const worker = startWorker(body, { api, dir, run: BUSY });
    expect(await worker.ended).toBe(0);
    expect([worker.heard, left()]).toEqual([[KEPT + DUE], KEPT]);
  },
);

test("the pass of an asynchronous store never makes a synchronous call fail", async () => {
  const [dir, left] = withBacklog();
  const [blocking, store] = [syncStore(dir), await asyncStore(dir, { io: "pool" })];
  await store.saveRun(BUSY);
  await vi.waitFor(() => expect(left()).toBeLessThan(KEPT + DUE), { timeout: 60_000, interval: 1 });
  while (left() > KEPT) {
    // The oldest is the one that the pass is at.
    blocking.deleteRun(`r${left() - 1}`);
    await new Promise(setImmediate);
  }
  expect(store.warnings.filter(({ code }) => code !== "RUN_REMOVED")).toEqual([]);
});
