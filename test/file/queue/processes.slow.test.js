// The queue between real processes.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { asyncStore } from "../../support/stores.js";
import { startWorker } from "../../support/worker.js";

const OPEN = `const store = await runstore.openStore(input.dir, { durability: "process" });`;
const STAY = "setInterval(() => {}, 1000);";

/** Resolves once a new process holds the next run, and has made a checkpoint. */
async function owner({ dir }, options = {}) {
  const worker = startWorker(
    `${OPEN}
    const live = await store.claimNext({ ...input.options, wait: true });
    await live.checkpoint({ owners: [...(live.run.owners ?? []), process.pid] });
    say(live.run.runId); ${STAY}`,
    { dir, options },
  );
  await worker.said();
  return worker;
}

test("a waiting worker takes over from a killed one, with no lease and no recovery", async () => {
  const store = await asyncStore(undefined, { locks: { leaseMs: 0 } });
  await store.enqueue({ runId: "job", flowName: "flow" });
  const first = await owner(store);
  expect(await store.claimNext()).toBeUndefined();
  const waiting = store.claimNext({ wait: true });
  await first.kill();
  const live = await waiting;
  expect([live.attempt, live.run.owners]).toEqual([2, [first.pid]]);
});

test("a run that kills its workers fails as crashed once no attempt is left", async () => {
  const store = await asyncStore();
  await store.enqueue({ runId: "job", flowName: "flow" }, { maxAttempts: 2 });
  for (const _ of [1, 2]) await (await owner(store)).kill();
  expect(await store.claimNext()).toBeUndefined();
  expect(await store.getSummary("job")).toMatchObject({ status: "failed", substatus: "crashed", attempt: 2 });
  expect((await store.loadRun("job")).$runstore.errors.map(({ attempt }) => attempt)).toEqual([1, 2]);
});

test("only a living owner fills a group's slot", async () => {
  const store = await asyncStore();
  await store.enqueue({ runId: "held", flowName: "flow" }, { maxAttempts: 1 });
  await store.enqueue({ runId: "next", flowName: "flow" });
  const holder = await owner(store, { concurrency: 1 });
  expect(await store.claimNext({ concurrency: 1 })).toBeUndefined();
  await holder.kill();
  expect((await store.claimNext({ concurrency: 1 })).run.runId).toBe("next");
});

test("a run that could not be recovered fills a slot again once it has a new owner", async () => {
  const store = await asyncStore(undefined, { onWarning() {} });
  await store.enqueue({ runId: "mended", flowName: "flow" });
  await (await owner(store)).kill();
  const file = path.join(store.dir, "flow", "mended.json");
  const whole = fs.readFileSync(file);
  fs.writeFileSync(file, "{broken");
  expect(await store.claimNext()).toBeUndefined();
  fs.writeFileSync(file, whole);
  const other = await asyncStore(store.dir);
  await other.claimRun("mended");
  await other.enqueue({ runId: "next", flowName: "flow" });
  await store.setLimits("flow", { concurrency: 1 });
  expect(await store.claimNext()).toBeUndefined();
});

test("a message that a killed owner had received comes again", async () => {
  const store = await asyncStore();
  await store.enqueue({ runId: "job", flowName: "flow" });
  for (const number of [1, 2]) await store.sendMessage("job", "vote", number);
  const worker = startWorker(
    `${OPEN}
    const live = await store.claimNext();
    await live.checkpoint({ first: (await live.receive("vote")).payload });
    say((await live.receive("vote")).payload); ${STAY}`,
    { dir: store.dir },
  );
  expect(await worker.said()).toBe(2);
  await worker.kill();
  const live = await store.claimNext();
  expect([live.run.first, (await live.receive("vote")).payload, await live.receive("vote")]).toEqual([1, 2, undefined]);
});

test("a run whose owner dies before it has served a cancel ends as cancelled", async () => {
  const store = await asyncStore();
  await store.enqueue({ runId: "job", flowName: "flow" });
  const worker = await owner(store);
  expect(await store.cancelRun("job")).toEqual({ cancelled: [], requested: ["job"] });
  await worker.kill();
  expect(await store.claimNext()).toBeUndefined();
  expect((await store.getSummary("job")).substatus).toBe("cancelled");
});

test("processes that enqueue the same keys and work them off run each once", async () => {
  const store = await asyncStore();
  const body = `${OPEN}
    for (let key = 0; key < 25; key++) await store.enqueue({ flowName: "flow", key }, { key: String(key) });
    for (let live; (live = await store.claimNext()); ) say((await live.finish("completed")).key);
    await store.close();`;
  const workers = Array.from({ length: 4 }, () => startWorker(body, { dir: store.dir }));
  expect(await Promise.all(workers.map(({ ended }) => ended))).toEqual([0, 0, 0, 0]);
  const done = workers.flatMap(({ heard }) => heard).sort((a, b) => a - b);
  expect(done).toEqual(Array.from({ length: 25 }, (_, key) => key));
  expect(await store.verify()).toEqual({ problems: [] });
});
