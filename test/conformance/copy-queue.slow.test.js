// What the queue knows of a run goes with it, from each back end to each.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { copyRuns } from "../../src/index.js";
import { idsOf } from "../support/stores.js";
import { ASYNCHRONOUS } from "./backends.js";

const ROUTES = ASYNCHRONOUS.flatMap((source) => ASYNCHRONOUS.map((target) => ({ source, target })));
const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });
const payloadsOf = async (store, runId = "a") => (await store.listMessages(runId)).map(({ payload }) => payload);
const stateOf = async (store, runId) => (await store.getSummary(runId)).substatus;

async function drain(store) {
  const ids = [];
  for (let live = await store.claimNext(); live; live = await store.claimNext()) ids.push(live.run.runId);
  return ids;
}

/** The store, with `then` awaited after each call of `method`. */
const hooked = (store, method, then) => ({ ...store, [method]: (...args) => store[method](...args).finally(then) });

async function consumeOne(store, name = "note") {
  const live = await store.claimRun("a");
  await live.receive(name);
  await live.requeue();
}

describe.each(ROUTES)("from $source.name to $target.name", ({ source, target }) => {
  const pair = async () => [await source.open(), await target.open()];

  test("queued runs keep their order, due times, attempts, metrics and keys", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("retried"));
    await (await from.claimNext()).requeue({ error: "boom", add: { tokens: 5 } });
    await from.enqueue(job("later"), { runAt: Date.now() + 3_600_000 });
    await from.enqueue(job("keyed"), { key: "pr-41" });
    await from.enqueue(job("urgent"), { priority: 1 });
    expect(await copyRuns(from, to)).toMatchObject({ copied: 4, failed: [] });
    expect(await copyRuns(from, to)).toMatchObject({ copied: 0, unchanged: 4 });
    expect(await to.listRuns()).toEqual(await from.listRuns());
    expect(await to.enqueue(job("again"), { key: "pr-41" })).toMatchObject({ created: false, run: { runId: "keyed" } });
    expect((await to.verify()).problems).toEqual([]);
    expect(await drain(to)).toEqual(await drain(from));
  });

  test("unread messages arrive, consumed ones stay consumed, and their keys still count", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    for (const n of [1, 2, 3, 3]) await from.sendMessage("a", "note", n, { key: n === 1 ? "first" : undefined });
    await consumeOne(from);
    await copyRuns(from, to);
    expect(await to.listMessages("a")).toEqual(await from.listMessages("a"));
    await consumeOne(from);
    await copyRuns(from, to);
    await to.sendMessage("a", "note", "repeat", { key: "first" });
    expect(await payloadsOf(to)).toEqual([3, 3]);
    expect(await to.loadRun("a")).toEqual(await from.loadRun("a"));
    expect(await copyRuns(from, to)).toMatchObject({ copied: 0, unchanged: 1 });
  });

  test("a message to the target survives the next copy, and overwriting goes back to the source's", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    await from.sendMessage("a", "note", "first");
    await copyRuns(from, to);
    await to.sendMessage("a", "note", "there");
    await from.sendMessage("a", "note", "here");
    await copyRuns(from, to);
    expect((await payloadsOf(to)).sort()).toEqual(["first", "here", "there"]);
    await consumeOne(to);
    await copyRuns(from, to, { overwrite: true });
    expect(await payloadsOf(to)).toEqual(["first", "here"]);
    expect(await to.loadRun("a")).toEqual(await from.loadRun("a"));
  });

  test("a message that is consumed during the copy is in the copy, read or unread", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    await from.sendMessage("a", "note", 1);
    await copyRuns(
      hooked(from, "loadRun", () => consumeOne(from)),
      to,
      { runIds: ["a"] },
    );
    expect(await payloadsOf(to)).toEqual([1]);
  });

  test("a worker of the target gets no run before its messages, and no parent before its children", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("parent"));
    const parent = await from.claimNext();
    await from.enqueue(job("a", { parentRunId: "parent" }));
    await from.sendMessage("a", "note", 1);
    await parent.suspend({ children: true });
    const early = [];
    const watched = hooked(to, "saveRun", async () => {
      await to.recoverRuns();
      if (await to.getSummary("parent")) early.push(await stateOf(to, "parent"));
      else early.push(...(await drain(to)));
    });
    expect(await copyRuns(from, watched, { runIds: ["parent", "a"] })).toMatchObject({ copied: 2 });
    expect(early).toEqual(["waiting"]);
    await (await to.claimNext()).finish("completed");
    expect(await drain(to)).toEqual(["parent"]);
  });

  test("a child that ends in a backup does not wake its parent there, ahead of the parent's own end", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("parent"));
    const parent = await from.claimNext();
    await from.enqueue(job("a", { parentRunId: "parent" }));
    await parent.suspend({ children: true });
    await copyRuns(from, to);
    for (let left = 2; left > 0; left--) await (await from.claimNext()).finish("completed");
    await copyRuns(from, to, { runIds: ["a"] });
    expect(await copyRuns(from, to)).toMatchObject({ newer: [] });
    expect(await to.loadRun("parent")).toMatchObject({ status: "completed" });
  });

  test("a running run is handed out again in the target, unless it was being cancelled", async () => {
    const [from, to] = await pair();
    for (const runId of ["a", "doomed"]) await from.enqueue(job(runId));
    await drain(from);
    await from.cancelRun("doomed");
    await copyRuns(from, to);
    await to.recoverRuns();
    expect([await drain(to), await stateOf(to, "doomed")]).toEqual([["a"], "cancelled"]);
  });

  test("a move leaves each unfinished run of the queue in just one store", async () => {
    const [from, to] = await pair();
    for (const runId of ["running", "parent", "a"]) await from.enqueue(job(runId));
    const [, parent, waiter] = [await from.claimNext(), await from.claimNext(), await from.claimNext()];
    await from.enqueue(job("child", { parentRunId: "parent" }));
    await from.enqueue(job("pinned", { pinned: true }));
    await from.enqueue(job("queued"), { key: "k" });
    await from.sendMessage("a", "note", 1);
    await Promise.all([parent.suspend({ children: true }), waiter.suspend({ message: "go" })]);
    const { moved, kept } = await copyRuns(from, to, { move: true });
    expect(moved).toEqual(["a", "queued"]);
    expect(kept.map(({ runId }) => runId)).toEqual(["child", "parent", "pinned", "running"]);
    expect(idsOf(await to.listRuns()).sort()).toEqual(moved);
    expect((await from.enqueue(job("next"), { key: "k" })).created).toBe(true);
    await to.sendMessage("a", "go", 2);
    expect([await drain(to), await payloadsOf(to)]).toEqual([
      ["queued", "a"],
      [1, 2],
    ]);
  });

  test.each([
    ["cancelled", (to) => to.cancelRun("a")],
    ["completed", async (to) => (await to.claimNext()).finish("completed")],
  ])("a run that the target has %s is not revived by later work in the source, until it is retried", async (_, end) => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    await copyRuns(from, to);
    await end(to);
    const ended = await to.loadRun("a");
    for (const touch of [(live) => live.requeue(), (live) => live.finish("failed")]) {
      await sleep(5);
      await touch(await from.claimNext());
      expect(await copyRuns(from, to)).toMatchObject({ copied: 0, newer: ["a"] });
      expect(await to.loadRun("a")).toEqual(ended);
    }
    await from.enqueue(job("a"));
    await copyRuns(from, to);
    expect(await stateOf(to, "a")).toBe("queued");
  });

  test("a label in the source does not undo a retry in the target", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    await (await from.claimNext()).finish("failed");
    await copyRuns(from, to);
    await sleep(5);
    await to.enqueue(job("a"));
    await sleep(5);
    await from.updateRun("a", (run) => ({ ...run, labels: { seen: "yes" } }));
    expect(await copyRuns(from, to)).toMatchObject({ newer: ["a"] });
    expect(await stateOf(to, "a")).toBe("queued");
  });

  test("a pin in the target stays, unless the copy overwrites", async () => {
    const [from, to] = await pair();
    await from.saveRun(job("a", { status: "completed" }));
    await copyRuns(from, to);
    await to.updateRun("a", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true });
    expect(await copyRuns(from, to)).toMatchObject({ unchanged: 1 });
    expect((await to.loadRun("a")).pinned).toBe(true);
    await copyRuns(from, to, { overwrite: true });
    expect((await to.loadRun("a")).pinned).toBeUndefined();
  });

  test("a run that was asked to stop is asked in the target too, even if that happens during its move", async () => {
    const [from, to] = await pair();
    await from.saveRun(job("a", { status: "paused" }));
    const asking = hooked(to, "saveRun", () => from.requestCancel("a", "wrong branch"));
    expect(await copyRuns(from, asking, { move: true })).toMatchObject({ moved: [], kept: [{ reason: "changed" }] });
    expect(await copyRuns(from, to, { move: true })).toMatchObject({ moved: ["a"] });
    expect(await to.getCancelRequest("a")).toMatchObject({ reason: "wrong branch" });
  });

  test.each([
    ["cancelled", (from) => from.cancelRun("a")],
    ["claimed", (from) => from.claimNext()],
  ])("a run that is %s in the source during its move is not handed out by the target", async (_, act) => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    const racing = hooked(to, "saveRun", () => act(from));
    expect(await copyRuns(from, racing, { move: true })).toMatchObject({ moved: [] });
    expect(await drain(to)).toEqual([]);
  });

  test("a move that gives up does not strand the run that another move has just taken", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"));
    const racing = hooked(to, "saveRun", () => from.sendMessage("a", "note"));
    let other;
    const overtaken = hooked(from, "getSummary", () => (other ??= copyRuns(from, to, { move: true })));
    await copyRuns(overtaken, racing, { move: true });
    expect(await other).toMatchObject({ moved: ["a"] });
    expect(await drain(to)).toEqual(["a"]);
  });

  test("no run of an exclusive key starts in the target ahead of its holder, and a move splits no line", async () => {
    const [from, to] = await pair();
    for (const id of ["holder", "a"]) await from.enqueue(job(id), { exclusive: "prod" });
    await (await from.claimNext()).suspend({ message: "approval" });
    for (const id of ["first", "second"]) await from.enqueue(job(id), { exclusive: "staging" });
    const taken = [];
    const working = hooked(to, "saveRun", async () => taken.push(...(await drain(to))));
    expect(await copyRuns(from, working, { move: true })).toMatchObject({ moved: ["first", "second"], failed: [] });
    await copyRuns(from, working);
    expect([taken, await stateOf(to, "a")]).toEqual([["first"], "queued"]);
  });

  test("a run's limits arrive before it does, and a copy of some runs takes no others", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"), { group: "tenant:a" });
    await from.setLimits("tenant:*", { paused: true });
    await from.setLimits("other", { concurrency: 1 });
    const taken = [];
    const working = hooked(to, "saveRun", async () => taken.push(...(await drain(to))));
    await copyRuns(from, working, { runIds: ["a"], move: true });
    expect([taken, await to.getLimits()]).toEqual([[], { "tenant:*": { paused: true } }]);
    expect((await copyRuns(from, to)).settings).toEqual([{ kind: "limits", name: "other", outcome: "copied" }]);
    expect(await to.getLimits()).toEqual(await from.getLimits());
    expect((await copyRuns(from, to)).settings).toBeUndefined();
  });

  test("the target's own limits and schedules stay, unless the copy overwrites", async () => {
    const [from, to] = await pair();
    for (const [store, n] of [
      [from, 1],
      [to, 2],
    ]) {
      await store.setLimits("build", { concurrency: n });
      await store.setSchedule("nightly", { cron: `0 ${n} * * *`, run: { flowName: "audit" } });
    }
    const settingsOf = async (store) => [await store.getLimits(), await store.listSchedules()];
    const own = await settingsOf(to);
    expect((await copyRuns(from, to)).settings).toMatchObject([{ outcome: "differs" }, { outcome: "differs" }]);
    expect(await settingsOf(to)).toEqual(own);
    await copyRuns(from, to, { overwrite: true });
    expect(await settingsOf(to)).toEqual(await settingsOf(from));
  });

  test("a backup fires no schedule unless it is asked to, and a restore pauses none", async () => {
    const [from, to] = await pair();
    await from.setSchedule("often", { cron: "* * * * * *", run: { flowName: "audit", input: new Set([1]) } });
    await copyRuns(from, to);
    await sleep(1050);
    expect(await drain(to)).toEqual([]);
    await copyRuns(to, from, { overwrite: true });
    expect(await from.listSchedules()).toMatchObject([{ paused: false }]);
    await copyRuns(from, to, { fireSchedules: true });
    expect((await to.claimNext()).run).toMatchObject({ flowName: "audit", input: new Set([1]) });
  });

  test("an archive keeps a failed run's attempts and messages, and their size counts", async () => {
    const [from, to] = await pair();
    await from.enqueue(job("a"), { maxAttempts: 1 });
    await (await from.claimNext()).requeue({ error: "boom" });
    const [[{ bytes }], run] = [await from.getUsage(), await from.loadRun("a")];
    await from.sendMessage("a", "note", "x".repeat(100_000));
    expect((await from.getUsage())[0].bytes).toBeGreaterThanOrEqual(bytes + 100_000);
    expect((await from.getLargestRuns())[0].parts).toEqual([
      { kind: "state", bytes: (await from.getUsage())[0].bytes },
    ]);
    await from.saveRun({ runId: "newer", flowName: "flow", status: "completed" });
    expect((await from.prune({ policy: { maxKeep: 1 }, archive: to })).removed).toEqual(["a"]);
    expect([await to.loadRun("a"), await payloadsOf(to)]).toEqual([run, ["x".repeat(100_000)]]);
  });
});
