import fs from "node:fs";
import path from "node:path";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { asyncFileBackend } from "../../src/file/async-backend.ts";
import { createStore } from "../../src/file/create.ts";
import { runAsync } from "../../src/file/drivers/async.ts";
import { ChangeNotifier } from "../../src/file/drivers/change-notifier.ts";
import { aRun, put, tempDir } from "../support/kit.js";
import { asyncStore, failureOf, plantRun, readJson, syncStore } from "../support/stores.js";
import { startWorker } from "../support/worker.js";

afterEach(() => vi.restoreAllMocks());

function watch(store, query) {
  const changes = store.watchRuns(query)[Symbol.asyncIterator]();
  const next = async () => {
    const { value } = await changes.next();
    return value && `${value.type} ${value.run.runId} ${value.run.status}`;
  };
  return { changes, next };
}

describe.each(["with file events", "with every file event suppressed"])("%s", (mode) => {
  const open = () => {
    if (mode.includes("suppressed"))
      vi.spyOn(fs, "watch").mockReturnValue({ on: () => undefined, close: () => undefined });
    return asyncStore();
  };

  test("a watch gives the current runs and then each change, checkpoints included", async () => {
    const store = await open();
    const writer = syncStore(store.dir);
    writer.saveRun(aRun("old"));
    const { next } = watch(store);
    expect(await next()).toBe("saved old completed");
    const live = writer.claimRun("job", { create: { flowName: "flow", big: "x".repeat(300_000) } });
    expect(await next()).toBe("saved job running");
    const afterCheckpoint = next();
    live.checkpoint({ phases: { a: 1 } });
    expect(await afterCheckpoint).toBe("saved job running");
    const afterFinish = next();
    live.finish("failed");
    expect(await afterFinish).toBe("saved job failed");
    fs.rmSync(store.at("flow", "old.json"));
    expect(await next()).toBe("removed old completed");
  });

  test("waitForRun sees another process finish", async () => {
    const store = await open();
    await store.saveRun(aRun("job", { status: "running" }));
    const waiting = store.waitForRun("job");
    const body = `runstore.openStoreSync(input.dir).claimRun("job").finish("completed", { result: 42 });`;
    startWorker(body, { dir: store.dir });
    expect(await waiting).toMatchObject({ status: "completed", result: 42 });
  });

  test("a watch outlives a compaction, a save by taskflow, and the store being deleted and made anew", async () => {
    const store = await open();
    const { next } = watch(store);
    const first = syncStore(store.dir);
    first.saveRun(aRun("a"));
    expect(await next()).toBe("saved a completed");
    first.close();
    plantRun(store.dir, aRun("a", { status: "failed" }));
    put(store.at("index.json"), readJson(store.at("index.json")));
    expect(await next()).toBe("saved a failed");
    fs.rmSync(store.dir, { recursive: true });
    expect(await next()).toBe("removed a failed");
    syncStore(store.dir).saveRun(aRun("b"));
    expect(await next()).toBe("saved b completed");
  });
});

test.skipIf(process.platform === "win32")("waitForRun syncs the folder of a run that has ended", async () => {
  const store = await asyncStore(undefined, { durability: "power" });
  await store.saveRun(aRun("job"));
  const [synced, { fsync }] = [[], fs];
  vi.spyOn(fs, "fsync").mockImplementation((fd, done) => synced.push(fs.fstatSync(fd).ino) && fsync(fd, done));
  await store.waitForRun("job");
  expect(synced).toContain(fs.statSync(store.at("flow")).ino);
});

test("a slow consumer gets the latest state once, and hears nothing of a run that came and went", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job"));
  const { changes } = watch(store);
  await changes.next();
  for (let n = 0; n < 50; n++) await store.saveRun(aRun("job", { labels: { n: `${n}` } }));
  await store.saveRun(aRun("brief"));
  await store.listRuns();
  fs.rmSync(store.at("flow", "brief.json"));
  await store.listRuns();
  expect((await changes.next()).value.run.labels).toEqual({ n: "49" });
  await store.saveRun(aRun("last"));
  expect((await changes.next()).value.run.runId).toBe("last");
});

test("a run that leaves the query is reported as removed, and a limit shortens only the first snapshot", async () => {
  const store = await asyncStore();
  for (const id of ["a", "b"]) await store.saveRun(aRun(id, { status: "running" }));
  const { next } = watch(store, { status: "running", limit: 1 });
  expect(await next()).toBe("saved b running");
  await store.saveRun(aRun("a"));
  expect(await next()).toBe("removed a completed");
});

test("an abort, a time limit and closing each end a wait in their own way", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "running" }));
  expect((await failureOf(() => store.waitForRun("job", { timeoutMs: 20 }))).code).toBe("TIMEOUT");
  expect((await failureOf(() => store.waitForRun("typo"))).code).toBe("RUN_NOT_FOUND");
  const aborting = watch(store, { status: "failed", signal: AbortSignal.timeout(20) });
  expect(await failureOf(aborting.next)).toMatchObject({ code: "ABORTED", operation: "watchRuns" });
  const [watching, waiting] = [watch(store, { status: "failed" }).next(), failureOf(() => store.waitForRun("job"))];
  await store.close();
  expect([await watching, (await waiting).code]).toEqual([undefined, "CLOSED"]);
});

test("an abort frees every file watch, even while the consumer is away", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job"));
  const open = new Set();
  vi.spyOn(fs, "watch").mockImplementation(() => {
    const watcher = { on: () => undefined, close: () => open.delete(watcher) };
    open.add(watcher);
    return watcher;
  });
  const controller = new AbortController();
  await watch(store, { signal: controller.signal }).next();
  expect(open.size).toBeGreaterThan(0);
  controller.abort();
  expect(open.size).toBe(0);
});

test("a folder is watched once, however often a waiter polls it", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "running" }));
  const watching = vi.spyOn(fs, "watch");
  expect(await failureOf(() => store.waitForRun("job", { timeoutMs: 1200 }))).toMatchObject({ code: "TIMEOUT" });
  expect(watching.mock.calls.map(([folder]) => folder)).toEqual([store.at("flow")]);
});

test("a missing folder is not tried at each poll, and is watched as soon as the folder above reports it", async () => {
  const folder = path.join(tempDir(), "later");
  const [watching, notify] = [vi.spyOn(fs, "watch"), vi.fn()];
  const notifier = new ChangeNotifier(notify, false);
  onTestFinished(() => notifier.close());
  const poll = () => notifier.watch([path.dirname(folder), folder], []);
  const watched = () => watching.mock.calls.filter(([name]) => path.basename(name) === "later").length;
  for (let count = 0; count < 20; count++) poll();
  const failures = watched();
  expect(failures).toBeLessThan(3);
  fs.mkdirSync(folder);
  await vi.waitFor(() => expect(notify).toHaveBeenCalled(), { timeout: 20_000 });
  poll();
  expect(watched()).toBe(failures + 1);
});

test.runIf(process.platform === "linux")("waits in a row share a watch, which ends if it is long unheard", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "running" }));
  const close = vi.fn();
  const watching = vi.spyOn(fs, "watch").mockReturnValue({ on: () => undefined, close });
  for (let waits = 0; waits < 2; waits++)
    expect(await failureOf(() => store.waitForRun("job", { timeoutMs: 300 }))).toMatchObject({ code: "TIMEOUT" });
  expect([watching.mock.calls.length, close.mock.calls.length]).toEqual([1, 0]);
  const [, , onEvent] = watching.mock.calls[0];
  for (let events = 0; events < 1000 && close.mock.calls.length === 0; events++) onEvent("rename", "other.json");
  expect(close).toHaveBeenCalledOnce();
});

test("a waiting worker hears of an owner's death between two polls", async () => {
  const store = await asyncStore();
  await store.enqueue({ runId: "job", flowName: "flow" });
  const owner = startWorker(
    `await (await runstore.openStore(input)).claimNext();
    say("holding");
    setInterval(() => {}, 1000);`,
    store.dir,
  );
  await owner.said();
  const backend = asyncFileBackend(createStore(store.dir), runAsync);
  expect(await backend.claimNext({}, {})).toBe(Infinity);
  const notify = vi.fn();
  // Without `renew` it watches no file.
  onTestFinished(backend.subscribe({ kind: "queue" }, notify).close);
  await owner.kill();
  await vi.waitFor(() => expect(notify).toHaveBeenCalled(), { timeout: 20_000 });
});

test("only a pending wait keeps the process alive", async () => {
  const store = syncStore();
  store.saveRun(aRun("job", { status: "running" }));
  const worker = startWorker(
    `const store = await runstore.openStore(input.dir);
     await store.watchRuns()[Symbol.asyncIterator]().next();
     store.waitForRun("job").then((run) => say(run.status));
     setTimeout(() => say("waiting"), 100);`,
    { dir: store.dir },
  );
  await worker.said();
  store.saveRun(aRun("job"));
  expect(await worker.ended).toBe(0);
  expect(worker.heard).toEqual(["waiting", "completed"]);
});
