import fs from "node:fs";
import path from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { detachedControlDir } from "../../../src/taskflow/index.js";
import { aRun, backdate, MINUTE, put } from "../../support/kit.js";
import { has } from "../../support/platform.js";
import { asyncStore, BOTH, failureOf, plantRun, readJson, syncStore } from "../../support/stores.js";
import { startWorker } from "../../support/worker.js";

const create = { flowName: "flow" };
const eventually = (check) => vi.waitFor(check, { timeout: 20_000, interval: 10 });
const projectOf = (store) => path.resolve(store.dir, "../../..");
afterEach(() => vi.restoreAllMocks());

/** Makes a claim look as if it had been made on another host and left without a heartbeat. */
function moveAbroad(store, runId, quietMs) {
  const file = store.at(".runstore", "live", `${runId}.claim`);
  backdate(put(file, JSON.stringify({ ...readJson(file), host: "elsewhere", boot: "another" })), quietMs);
}

function startOwner(store, body = "") {
  return startWorker(
    `const store = await runstore.openStore(input.dir, { durability: "process" });
     const live = await store.claimRun("job", { create: { flowName: "flow" } });
     await live.checkpoint({ phases: { first: "done" } });
     say("claimed");
     ${body}`,
    { dir: store.dir },
  );
}
const STAY = "setInterval(() => {}, 1000);";

describe.each(BOTH)("%s", (_, open) => {
  test("a checkpoint leaves the file alone, every reader sees it, and finishing leaves one plain file", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create: { ...create, note: "x", big: "x".repeat(300_000) } });
    const patch = { phases: { a: { n: 1 }, b: 2 } };
    await live.checkpoint(patch);
    patch.phases.a.n = "changed afterwards";
    await live.checkpoint({ phases: { b: undefined, ["__proto__"]: 3 }, note: undefined });
    expect(readJson(store.at("flow", "job.json")).phases).toBeUndefined();
    const seen = syncStore(store.dir).loadRun("job");
    expect(JSON.stringify(seen.phases)).toBe('{"a":{"n":1},"__proto__":3}');
    expect(seen).not.toHaveProperty("note");
    expect(live.run).toEqual(seen);

    const finished = await live.finish("completed", { result: 1 });
    expect(readJson(store.at("flow", "job.json"))).toEqual(finished);
    expect(finished).toMatchObject({ status: "completed", result: 1, phases: { a: { n: 1 } } });
    expect(fs.readdirSync(store.at(".runstore", "live"))).toEqual([]);
    expect((await failureOf(() => live.checkpoint({}))).code).toBe("CLOSED");
    expect((await failureOf(() => store.claimRun("job", { create }))).code).toBe("RUN_COMPLETED");
  });

  test("a small file is brought up to date soon after a checkpoint", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create });
    await live.checkpoint({ phases: { a: 1 } });
    await eventually(() => expect(readJson(store.at("flow", "job.json"))).toEqual(live.run));
  });

  test("a log never outgrows both 1 MiB and its file", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create });
    for (let n = 0; n < 30; n++) {
      await live.checkpoint({ progress: String(n).repeat(100_000) });
      expect(fs.statSync(store.at(".runstore", "live", "job.log")).size).toBeLessThanOrEqual(2 ** 20);
    }
    expect(await store.loadRun("job")).toEqual(live.run);
  });

  test("other writers are told who owns the run", async () => {
    const store = await open();
    const owner = startOwner(store, STAY);
    await owner.said();
    for (const write of [
      () => store.claimRun("job"),
      () => store.saveRun(aRun("job")),
      () => store.updateRun("job", (run) => run),
    ]) {
      expect(await failureOf(write)).toMatchObject({
        code: "RUN_CLAIMED",
        message: expect.stringContaining(`pid ${owner.pid}`),
      });
    }
    expect(await store.recoverRuns()).toEqual({ recovered: [] });
  });

  test("a killed owner's run is recovered with its checkpoints, and resumes without its error", async () => {
    const store = await open();
    const owner = startOwner(store, STAY);
    await owner.said();
    await owner.kill();
    await store.updateRun("job", (run) => ({ ...run, pinned: true }));
    expect(await store.recoverRuns({ dryRun: true })).toEqual({ recovered: ["job"] });
    expect(await store.recoverRuns()).toEqual({ recovered: ["job"] });
    expect(await store.recoverRuns()).toEqual({ recovered: [] });
    const kept = { phases: { first: "done" }, pinned: true };
    expect(readJson(store.at("flow", "job.json"))).toMatchObject({
      ...kept,
      status: "failed",
      error: expect.stringMatching(/owner died/),
    });
    const { run } = await store.claimRun("job", { create: { flowName: "ignored" } });
    expect(run).toMatchObject({ ...kept, status: "running", flowName: "flow" });
    expect(run).not.toHaveProperty("error");
  });

  test("releasing or closing pauses an unfinished run", async () => {
    const store = await open();
    const [a, b] = [await store.claimRun("a", { create }), await store.claimRun("b", { create })];
    await b.checkpoint({ phases: { one: 1 } });
    await a.release();
    await a.release();
    await store.close();
    expect(readJson(store.at("flow", "a.json")).status).toBe("paused");
    expect(readJson(store.at("flow", "b.json"))).toMatchObject({ status: "paused", phases: { one: 1 } });
  });

  test("an owner elsewhere keeps its run for a lease; then its next write is refused and its signal aborts", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create });
    await live.checkpoint({ phases: { kept: 1 } });
    const rival = syncStore(store.dir);
    moveAbroad(store, "job", 5000);
    expect(rival.recoverRuns()).toEqual({ recovered: [] });
    moveAbroad(store, "job", MINUTE);
    expect(syncStore(store.dir, { locks: { leaseMs: 0 } }).recoverRuns()).toEqual({ recovered: [] });
    const successor = rival.claimRun("job");
    expect((await failureOf(() => live.checkpoint({ phases: { late: 1 } }))).code).toBe("CLAIM_LOST");
    expect(live.signal.reason.code).toBe("CLAIM_LOST");
    await live.release();
    expect(successor.finish("completed").phases).toEqual({ kept: 1 });
  });

  test("a bad patch is refused and harms no other", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create });
    for (const patch of [null, { runId: "x" }, { flowName: "x" }, { status: "done" }, { phases: [] }, { n: /x/ }]) {
      expect((await failureOf(() => live.checkpoint(patch))).code).toBe("INVALID_ARGUMENT");
    }
    expect((await failureOf(() => live.finish("running"))).code).toBe("INVALID_ARGUMENT");
    await live.checkpoint({ labels: { stage: "two" } });
    expect(await store.countRuns({ labels: { stage: "two" } })).toBe(1);
  });

  test("checkpoints of a file that another program replaced are kept and reported, not applied", async () => {
    const store = await open();
    const owner = startOwner(store, `await live.checkpoint({ secret: "kept" }); process.kill(process.pid, "SIGKILL");`);
    await owner.ended;
    plantRun(store.dir, aRun("job", { status: "paused" }));
    expect(await store.loadRun("job")).not.toHaveProperty("secret");
    expect(store.warnings.splice(0)).toMatchObject([{ code: "LOG_MISMATCH", runId: "job" }]);
    await store.recoverRuns();
    expect(store.warnings).toMatchObject([{ code: "LOG_MISMATCH" }]);
    expect(fs.readFileSync(store.warnings[0].path, "utf8")).toContain("kept");
  });

  test("a cancel that comes before the claim is delivered, and only to that attempt", async () => {
    const store = await open();
    await store.requestCancel("job", "not needed");
    const record = path.join(detachedControlDir(projectOf(store)), "job.cancel.json");
    expect(readJson(record)).toEqual({ requestedAt: expect.any(Number), reason: "not needed" });
    const live = await store.claimRun("job", { create });
    expect(live.signal.reason).toMatchObject({ code: "CANCELLED", message: expect.stringContaining("not needed") });
    await live.finish("failed");
    expect(fs.existsSync(record)).toBe(false);
    expect((await store.claimRun("job")).signal.aborted).toBe(false);
  });

  test("a cancel between a failure and the retry stops the retry, and one after completion is dropped", async () => {
    const store = await open();
    await store.saveRun(aRun("job", { status: "failed" }));
    await store.requestCancel("job");
    const retry = await store.claimRun("job");
    expect(retry.signal.aborted).toBe(true);
    await retry.finish("completed");
    await store.requestCancel("job", "too late");
    await store.saveRun(aRun("job", { status: "paused" }));
    expect((await store.claimRun("job")).signal.aborted).toBe(false);
  });

  test("a run that a living detached worker of taskflow drives cannot be claimed", async () => {
    const store = await open();
    const worker = startWorker(STAY);
    const plant = (id, fields) => plantRun(store.dir, aRun(id, { status: "running", detached: true, ...fields }));
    plant("job", { pid: worker.pid });
    expect(await failureOf(() => store.claimRun("job"))).toMatchObject({
      code: "RUN_CLAIMED",
      message: expect.stringContaining(`pid ${worker.pid}`),
    });
    plant("ours", { pid: process.pid });
    plant("pid-reused", { pid: worker.pid, updatedAt: Date.now() - 10 * MINUTE });
    for (const id of has("start times") ? ["ours", "pid-reused"] : ["ours"]) {
      expect((await store.claimRun(id)).run.status).toBe("running");
    }
    await worker.kill();
    expect((await store.claimRun("job")).run.status).toBe("running");
  });

  test("a checkpoint that repeats the status or the labels still writes only itself", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create: { ...create, labels: { pr: "1" }, big: "x".repeat(300_000) } });
    await live.checkpoint({ status: "running", labels: { pr: "1" }, pinned: undefined, phases: { a: 1 } });
    expect(readJson(store.at("flow", "job.json")).phases).toBeUndefined();
    live.run.labels.pr = "2";
    await live.checkpoint({ labels: live.run.labels });
    expect(await store.countRuns({ labels: { pr: "2" } })).toBe(1);
    await Promise.all([
      live.checkpoint({ status: "blocked" }, { timeoutMs: MINUTE }),
      live.checkpoint({ status: "running" }),
    ]);
    expect(await store.countRuns({ status: "running" })).toBe(1);
  });

  test("live.run is a snapshot in an ordinary run, and does not copy the phases of a long one", async () => {
    const store = await open();
    const live = await store.claimRun("job", { create: { ...create, phases: {}, big: "x".repeat(300_000) } });
    const early = live.run;
    await live.checkpoint({ phases: Object.fromEntries(Array.from({ length: 300 }, (_, n) => [`p${n}`, n])) });
    const { phases } = live.run;
    await live.checkpoint({ phases: { p0: undefined, last: 1 } });
    expect(live.run.phases).toBe(phases);
    Object.freeze(phases);
    await live.checkpoint({ phases: { more: 1 } });
    expect(live.run).toEqual(await store.loadRun("job"));
    expect(early.phases).toEqual({});
  });

  test("taskflow's own cancel record stops an owner, even an unreadable one", async () => {
    const store = await open();
    const { signal } = await store.claimRun("job", { create });
    put(path.join(detachedControlDir(projectOf(store)), "job.cancel.json"), "{");
    await eventually(() => expect(signal.aborted).toBe(true));
  });

  test("taskflow's detached runs are recovered only with a dead pid and a quiet heartbeat", async () => {
    const store = await open();
    const gone = startWorker("");
    await gone.ended;
    const quiet = Date.now() - MINUTE;
    const plant = (runId, pid, heartbeatAt, fields) => {
      plantRun(store.dir, aRun(runId, { status: "running", detached: true, pid, updatedAt: quiet, ...fields }));
      const record = path.join(detachedControlDir(projectOf(store)), `${runId}.processes.json`);
      if (heartbeatAt) put(record, { version: 1, ownerPid: pid, heartbeatAt, pids: [] });
    };
    plant("dead", gone.pid, quiet);
    plant("dead-unrecorded", gone.pid);
    plant("beating", gone.pid, Date.now());
    plant("alive", process.pid, quiet);
    plant("nameless", undefined, quiet);
    plant("foreground", gone.pid, quiet, { detached: undefined });
    expect(await store.recoverRuns()).toEqual({ recovered: ["dead", "dead-unrecorded"] });
  });
});

test("concurrent checkpoints keep their order and share one sync", async () => {
  const store = await asyncStore(undefined, { durability: "power" });
  const live = await store.claimRun("job", { create: { ...create, big: "x".repeat(300_000) } });
  const sync = vi.spyOn(fs, "fdatasync");
  await Promise.all(Array.from({ length: 16 }, (_, n) => live.checkpoint({ last: n, phases: { [`p${n}`]: n } })));
  expect(sync).toHaveBeenCalledTimes(1);
  const run = await store.loadRun("job");
  expect([run.last, Object.values(run.phases)]).toEqual([15, [...Array(16).keys()]]);
});

test("checkpoints that carry one signal share a sync too", async () => {
  const store = await asyncStore(undefined, { durability: "power" });
  const live = await store.claimRun("job", { create: { ...create, big: "x".repeat(300_000) } });
  const sync = vi.spyOn(fs, "fdatasync");
  await Promise.all([1, 2, 3].map((n) => live.checkpoint({ n }, { signal: live.signal })));
  expect([sync.mock.calls.length, live.run.n]).toEqual([1, 3]);
});

test("a write that waits behind another heeds its own signal and time limit", async () => {
  const store = await asyncStore(undefined, { locks: { timeoutMs: 5000 } });
  const live = await store.claimRun("job", { create });
  const lock = put(store.at("flow", "job.json.lock"), "");
  const stuck = live.checkpoint({ parentRunId: "needs-the-lock" });
  const failures = await Promise.all([
    failureOf(() => live.checkpoint({ late: 1 }, { signal: AbortSignal.timeout(10) })),
    failureOf(() => live.finish("failed", {}, { timeoutMs: 10 })),
  ]);
  expect(failures.map(({ code }) => code)).toEqual(["ABORTED", "TIMEOUT"]);
  fs.rmSync(lock);
  await stuck;
  expect(await live.finish("completed")).not.toHaveProperty("late");
});

test("a claim does not keep its process alive", async () => {
  const store = syncStore();
  expect(await startOwner(store).ended).toBe(0);
  expect(store.recoverRuns()).toEqual({ recovered: ["job"] });
});

test("the heartbeat renews the lease", async () => {
  const store = await asyncStore(undefined, { locks: { leaseMs: 120 } });
  await store.claimRun("job", { create });
  const claim = backdate(store.at(".runstore", "live", "job.claim"), 10 * MINUTE);
  await eventually(() => expect(Date.now() - fs.statSync(claim).mtimeMs).toBeLessThan(MINUTE));
});

test("a cancel reaches an owner in another process", async () => {
  const store = await asyncStore();
  const owner = startOwner(
    store,
    `const t = setInterval(() => {}, 1000);
    live.signal.onabort = () => live.finish("paused", { error: live.signal.reason.cause }).then(() => clearInterval(t));`,
  );
  await owner.said();
  await store.requestCancel("job", "by request");
  expect(await store.waitForRun("job")).toMatchObject({ status: "paused", error: "by request" });
});

test("a synchronous owner that never yields still sees a cancel", () => {
  const store = syncStore();
  const live = store.claimRun("job", { create });
  const { signal } = live;
  store.requestCancel("job");
  for (let n = 0; n < 1000 && !signal.aborted; n++) live.checkpoint({ n });
  expect(signal.aborted).toBe(true);
});

test("racing recoverers finalise each run once", async () => {
  const store = syncStore();
  const ids = Array.from({ length: 20 }, (_, n) => `job${n + 10}`);
  const input = { dir: store.dir, ids };
  const open = `const store = runstore.openStoreSync(input.dir, { durability: "process" });`;
  await startWorker(`${open} for (const id of input.ids) store.claimRun(id, { create: { flowName: "flow" } });`, input)
    .ended;
  const recoverers = [1, 2, 3].map(() => startWorker(`${open} say(store.recoverRuns().recovered);`, input));
  expect((await Promise.all(recoverers.map((one) => one.said()))).flat().sort()).toEqual(ids);
});
