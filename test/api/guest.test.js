// What the store does to the process around it: descriptors, listeners, iterators and callbacks.
import { spawnSync } from "node:child_process";
import { getEventListeners } from "node:events";
import fs from "node:fs";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, expect, test, vi } from "vitest";
import { withLock, withLockSync } from "../../src/index.js";
import { aRun, backdate, MINUTE, put } from "../support/kit.js";
import { asyncStore, collect, failureOf, idsOf, newRunsDir, plantRun, syncStore } from "../support/stores.js";

const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 10 });
afterEach(() => vi.restoreAllMocks());

test.skipIf(process.platform === "win32")("more calls at once than the process has descriptors all succeed", () => {
  const source = `
    import { openStore } from ${JSON.stringify(new URL("../../dist/index.js", import.meta.url).href)};
    const store = await openStore(process.argv[1], { durability: "process" });
    const ids = Array.from({ length: 250 }, (_, n) => "job" + n);
    await Promise.all(ids.map((runId) => store.saveRun({ runId, flowName: "flow", status: "paused" })));
    console.log((await Promise.all(ids.map((runId) => store.loadRun(runId)))).filter(Boolean).length);`;
  const args = ["-c", 'ulimit -n 128 && exec "$@"', "sh", process.execPath, "--input-type=module", "-e", source];
  const { stdout, stderr } = spawnSync("/bin/sh", [...args, newRunsDir()], { encoding: "utf8" });
  expect({ stdout, stderr }).toEqual({ stdout: "250\n", stderr: "" });
});

test("any number of calls that wait for locks hold up no other call", async () => {
  const store = await asyncStore();
  const paths = Array.from({ length: 40 }, (_, n) => put(store.at("locks", `${n}.lock`), ""));
  const controller = new AbortController();
  const waits = paths.map((path) => failureOf(() => withLock(path, () => 1, { signal: controller.signal })));
  await store.saveRun(aRun("job"));
  controller.abort();
  for (const wait of waits) expect((await wait).code).toBe("ABORTED");
});

test("calls that share a signal put one listener on it, so Node prints no warning, and leave none", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "running" }));
  const controller = new AbortController();
  const { signal } = controller;
  const updates = Array.from({ length: 12 }, () => store.updateRun("job", (run) => run, { signal }));
  expect(getEventListeners(signal, "abort")).toHaveLength(1);
  await Promise.all(updates);
  expect(getEventListeners(signal, "abort")).toHaveLength(0);

  const waits = Array.from({ length: 12 }, () => failureOf(() => store.waitForRun("job", { signal })));
  expect(getEventListeners(signal, "abort")).toHaveLength(1);
  controller.abort();
  for (const wait of waits) expect((await wait).code).toBe("ABORTED");
});

test.each([
  ["watchRuns", (store) => store.watchRuns({ status: "failed" })],
  ["readEvents", (store) => store.readEvents("job", { follow: true })],
])("leaving %s while it waits ends it at once", async (_, start) => {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "running" }));
  for (const afterMs of [0, 30]) {
    const iterator = start(store)[Symbol.asyncIterator]();
    const waiting = iterator.next();
    if (afterMs > 0) await sleep(afterMs);
    expect(await Promise.race([iterator.return(), sleep(5000, "hung", { ref: false })])).toEqual({ done: true });
    expect(await waiting).toEqual({ done: true });
  }
  const stream = Readable.from(start(store)).resume();
  await sleep(30);
  const failure = new Promise((resolve) => stream.on("error", resolve));
  stream.destroy(new Error("the client left"));
  expect((await failure).message).toBe("the client left");
});

test("an aborted scan names its operation", async () => {
  const store = await asyncStore();
  for (const id of ["a", "b"]) await store.saveRun(aRun(id));
  const controller = new AbortController();
  const scan = store.scanRuns({ signal: controller.signal });
  await scan.next();
  controller.abort();
  expect(await failureOf(() => collect(scan))).toMatchObject({ code: "ABORTED", operation: "scanRuns" });
});

test("a synchronous store's onWarning may use the store", () => {
  const heard = [];
  const onWarning = ({ code }) => {
    if (heard.push(code) > 10) return;
    store.countRuns();
    if (code === "LOCK_STOLEN") store.updateRun("job", (run) => ({ ...run, noted: true }));
  };
  const store = syncStore(undefined, { onWarning });
  store.saveRun(aRun("job"));
  put(store.at("flow", "broken.json"), "{");
  expect(idsOf(store.listRuns())).toEqual(["job"]);
  backdate(put(store.at("flow", "job.json.lock"), ""), MINUTE);
  store.saveRun(aRun("job"));
  expect(heard).toEqual(["DAMAGED_RUN", "LOCK_STOLEN"]);
  expect(store.loadRun("job").noted).toBe(true);
});

test("withLockSync renews the lease while its body's promise is pending", async () => {
  const path = `${newRunsDir()}.lock`;
  const body = async () => {
    backdate(path, 10 * MINUTE);
    await vi.waitFor(() => expect(Date.now() - fs.statSync(path).mtimeMs).toBeLessThan(MINUTE), { timeout: 5000 });
  };
  await withLockSync(path, body, { leaseMs: 120 });
  expect(fs.existsSync(path)).toBe(false);
});

test("a watcher writes nothing into a store that is being removed", async () => {
  const writer = syncStore();
  for (const id of ["a", "b"]) writer.saveRun(aRun(id));
  writer.close();
  const store = await asyncStore(writer.dir);
  const changes = store.watchRuns();
  await Promise.all([changes.next(), changes.next()]);
  for (const name of [".runstore", ".gitignore", "index.json", "flow/a.json"])
    fs.rmSync(store.at(name), { recursive: true });
  expect((await changes.next()).value).toMatchObject({ type: "removed", run: { runId: "a" } });
  expect(fs.readdirSync(store.dir)).toEqual(["flow"]);
});

test("waiting for one run costs nothing when others are saved", async () => {
  const writer = syncStore();
  writer.saveRun(aRun("job", { status: "running" }));
  const store = await asyncStore(writer.dir);
  const spies = [vi.spyOn(fs, "lstat"), vi.spyOn(fs, "lstatSync")];
  const looks = () =>
    spies.flatMap((spy) => spy.mock.calls).filter(([path]) => path === store.at("flow", "job.json")).length;
  const began = performance.now();
  const waiting = store.waitForRun("job");
  await eventually(() => expect(looks()).toBeGreaterThan(0));
  for (let n = 0; n < 30; n++) {
    writer.saveRun(aRun("other"));
    await sleep(6);
  }
  const polls = Math.ceil((performance.now() - began) / 500);
  expect(looks()).toBeLessThanOrEqual(4 + 2 * polls);
  writer.saveRun(aRun("job"));
  expect((await waiting).status).toBe("completed");
});

test("the live runs of a store share one file watch, which the last of them closes", async () => {
  const open = new Set();
  vi.spyOn(fs, "watch").mockImplementation(() => {
    const watcher = { on: () => undefined, close: () => open.delete(watcher) };
    open.add(watcher);
    return watcher;
  });
  const store = syncStore();
  for (const id of ["a", "b", "c"]) store.claimRun(id, { create: { flowName: "flow" } });
  expect(open.size).toBe(1);
  store.close();
  expect(open.size).toBe(0);
});

test("the first listing shows an edited file, even if another call has read the index before", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job"));
  await store.recoverRuns();
  plantRun(store.dir, aRun("job", { status: "failed" }));
  expect((await store.listRuns()).runs).toMatchObject([{ status: "failed" }]);
});
