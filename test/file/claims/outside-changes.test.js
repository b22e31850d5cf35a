// What editors, git and backups do to a store while a run is claimed.
import fs from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { aRun, put } from "../../support/kit.js";
import { asyncStore, BOTH, failureOf, readJson, syncStore } from "../../support/stores.js";

// Too large for the folds that keep a small file fresh.
const create = { flowName: "flow", pad: "x".repeat(300_000) };
const keptIn = (store) =>
  fs.readdirSync(store.at(".runstore", "damaged")).map((name) => store.at(".runstore", "damaged", name));
const eventually = (check) => vi.waitFor(check, { timeout: 60_000, interval: 20 });

describe.each(BOTH)("%s", (_, open) => {
  test.each([
    ["edited", (file) => fs.appendFileSync(file, "\n"), 1],
    ["removed", (file) => fs.rmSync(file), 0],
    ["checked out again", (file) => put(file, aRun("job", { status: "running", old: true })), 1],
    ["broken", (file) => fs.writeFileSync(file, "<<<<<<< HEAD"), 1],
  ])("no checkpoint is lost when the run's file is %s", async (_how, change, kept) => {
    for (const before of [{}, undefined]) {
      const store = await open();
      const live = await store.claimRun("job", { create });
      if (before) await live.checkpoint({ before });
      change(store.at("flow", "job.json"));
      await live.checkpoint({ after: 1 });
      const loaded = await syncStore(store.dir).loadRun("job");
      expect([loaded.before, loaded.after, loaded.old, loaded.pad]).toEqual([before, 1, undefined, create.pad]);
      expect(store.warnings).toHaveLength(1);
      if (kept) expect(keptIn(store)).toHaveLength(kept);
    }
  });

  test("an idle owner writes its checkpoints again after an edit", async () => {
    const store = await open();
    await (await store.claimRun("job", { create })).checkpoint({ n: 1 });
    fs.appendFileSync(store.at("flow", "job.json"), "\n");
    await eventually(() => expect(readJson(store.at("flow", "job.json")).n).toBe(1));
  });

  test.each([[""], [".runstore"]])(
    "an owner is told when %j is renamed, and the run is free where it went",
    async (name) => {
      const store = await open();
      const live = await store.claimRun("job", { create });
      await live.checkpoint({ n: 1 });
      fs.renameSync(store.at(name), `${store.at(name)}.moved`);
      expect((await failureOf(() => live.checkpoint({ m: 2 }))).code).toBe("CLAIM_LOST");
      expect(fs.existsSync(store.at(name))).toBe(false);
      fs.renameSync(`${store.at(name)}.moved`, store.at(name));
      expect((await store.claimRun("job")).run.n).toBe(1);
    },
  );

  test("a claim that was copied with its store is no claim, although its owner lives", async () => {
    const store = await open();
    await (await store.claimRun("job", { create })).checkpoint({ n: 1 });
    fs.cpSync(store.dir, `${store.dir}.copy`, { recursive: true });
    const copy = await open(`${store.dir}.copy`);
    expect(await copy.getOwner("job")).toMatchObject({ pid: process.pid, alive: false });
    expect(await copy.recoverRuns()).toEqual({ recovered: ["job"] });
    expect(await copy.loadRun("job")).toMatchObject({ status: "failed", n: 1 });
    expect(await store.getOwner("job")).toMatchObject({ alive: true });
  });

  test("a claim that comes back from a backup of hard links is no claim", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create });
    const claim = store.at(".runstore", "live", "job.claim");
    fs.linkSync(claim, `${store.dir}.backup`);
    await live.release();
    fs.renameSync(`${store.dir}.backup`, claim);
    expect(await store.getOwner("job")).toBeUndefined();
  });

  test.each(["saveRun", "claimRun"])(
    "%s never overwrites damage in the middle of a file in silence",
    async (method) => {
      const store = await open();
      await store.saveRun(aRun("job", { status: "paused", pad: create.pad }));
      const file = store.at("flow", "job.json");
      const damaged = fs.readFileSync(file, "utf8").replace("xxxx", '"\n<<<<<<< HEAD\n');
      fs.writeFileSync(file, damaged);
      if (method === "claimRun") expect((await failureOf(() => store.claimRun("job"))).code).toBe("RUN_DAMAGED");
      await store.saveRun(aRun("job"));
      expect(keptIn(store).map((kept) => fs.readFileSync(kept, "utf8"))).toEqual([damaged]);
      expect(store.warnings).toMatchObject([{ code: "DAMAGED_RUN" }]);
    },
  );
});

test("an edit in place reaches a store that has listed before, and its watchers", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job"));
  const changes = store.watchRuns()[Symbol.asyncIterator]();
  await changes.next();
  put(store.at("flow", "job.json"), aRun("job", { status: "failed" }));
  expect((await changes.next()).value.run.status).toBe("failed");
  expect((await store.listRuns()).runs[0].status).toBe("failed");
});

test("the folds of an asynchronous store never make a synchronous call fail", async () => {
  const store = await asyncStore(undefined, { durability: "power" });
  const sync = syncStore(store.dir);
  const live = await store.claimRun("job", { create: { flowName: "flow" } });
  await live.checkpoint({ n: 1 });
  while (readJson(store.at("flow", "job.json")).n !== 1) {
    sync.appendEvents("job", []);
    await new Promise(setImmediate);
  }
  expect(store.warnings).toEqual([]);
});
