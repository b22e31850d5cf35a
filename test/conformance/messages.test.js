import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { aRun, DAY } from "../support/kit.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });
const substatusOf = async (store, id) => (await store.getSummary(id)).substatus;
const unread = async (store) => (await store.listMessages("job")).map(({ payload }) => payload);

async function started(store, id = "job") {
  await store.enqueue(job(id));
  return store.claimRun(id);
}

describe.each(BACKENDS)("$name: messages", ({ open, place }) => {
  test("of one name arrive in order, and a repeated key is stored once", async () => {
    const openHere = place();
    const [store, sender] = [await openHere(), await openHere()];
    const live = await started(store);
    expect(await live.receive("a")).toBeUndefined();
    await sender.sendMessage("job", "a", { text: "\0\ud800\n\t" }, { key: "k" });
    await sender.sendMessage("job", "b\0");
    await sender.sendMessage("job", "a", "repeat", { key: "k" });
    await sender.sendMessage("job", "a", 2);
    const [first, second, none] = await Promise.all([live.receive("a"), live.receive("a"), live.receive("a")]);
    expect(first).toEqual({ name: "a", payload: { text: "\0\ud800\n\t" }, sentAt: expect.any(Number) });
    expect([second.payload, none, (await live.receive("b\0")).payload]).toEqual([2, undefined, null]);
    await live.checkpoint({});
    await sender.sendMessage("job", "a", "repeat", { key: "k" });
    expect(await unread(sender)).toEqual([]);
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("are consumed by the owner's next write, and otherwise come again", async () => {
    const store = await open();
    const first = await started(store);
    for (const payload of [1, 2]) await store.sendMessage("job", "a", payload);
    await first.receive("a");
    expect(await unread(store)).toEqual([1, 2]);
    await first.checkpoint({ got: 1 });
    await first.receive("a");
    await first.release();
    const second = await store.claimNext();
    expect((await second.receive("a")).payload).toBe(2);
    const { updatedAt } = await second.finish("blocked");
    await store.saveRun({ ...job("job"), status: "paused", updatedAt });
    expect(await unread(store)).toEqual([]);
  });

  test("go on arriving after many have been consumed", async () => {
    const store = await open({ durability: "process" });
    const live = await started(store);
    await store.sendMessage("job", "kept", "first", { key: "kept" });
    for (let slot = 0; slot < 12; slot++) {
      await store.sendMessage("job", "a", [slot, "x".repeat(20_000)], { key: `${slot}` });
      expect((await live.receive("a")).payload[0]).toBe(slot);
      await live.checkpoint({});
    }
    await store.sendMessage("job", "a", "repeat", { key: "0" });
    expect(await unread(store)).toEqual(["first"]);
    expect((await store.getUsage())[0].bytes).toBeLessThan(150_000);
  });

  test("are refused for a missing or completed run, and past the limit", async () => {
    const store = await open();
    await store.saveRun(aRun("done"));
    await store.saveRun(aRun("job", { status: "failed" }));
    expect(await codeOf(() => store.sendMessage("none", "a"))).toBe("RUN_NOT_FOUND");
    expect(await codeOf(() => store.sendMessage("done", "a"))).toBe("RUN_COMPLETED");
    expect(await codeOf(() => store.sendMessage("job", ""))).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => store.sendMessage("job", "a", "x".repeat(2 ** 20)))).toBe("LIMIT_EXCEEDED");
    expect(await unread(store)).toEqual([]);
  });

  test("count towards their run's size, and go with it", async () => {
    const store = await open();
    await store.saveRun(aRun("job", { status: "paused" }));
    await store.sendMessage("job", "a", "x".repeat(50_000));
    expect((await store.getUsage())[0].bytes).toBeGreaterThan(50_000);
    await store.deleteRun("job");
    await store.saveRun(aRun("job", { status: "paused" }));
    expect(await unread(store)).toEqual([]);
    expect(await store.verify()).toEqual({ problems: [] });
  });
});

describe.each(BACKENDS)("$name: a suspended run", ({ open, place }) => {
  test.each(["before", "during", "after"])("wakes for a message that is sent %s the call", async (when) => {
    const openHere = place();
    const [store, sender] = [await openHere(), await openHere()];
    const live = await started(store);
    const send = () => sender.sendMessage("job", "approval", "yes");
    if (when === "before") await send();
    await Promise.all([live.suspend({ message: "approval", patch: { step: 1 } }), when === "during" && send()]);
    if (when === "after") await send();
    expect(await substatusOf(store, "job")).toBe("queued");
    const next = await store.claimNext();
    expect([next.attempt, next.run.step, (await next.receive("approval")).payload]).toEqual([1, 1, "yes"]);
    await next.suspend({ message: "approval", until: Date.now() + DAY });
    await sender.sendMessage("job", "other");
    expect(await store.getSummary("job")).toMatchObject({ status: "blocked", substatus: "waiting" });
    expect(await store.claimNext()).toBeUndefined();
  });

  test.each(["before", "during", "after"])("wakes when its last child ends %s the call", async (when) => {
    const openHere = place();
    const [store, other] = [await openHere(), await openHere()];
    const parent = await started(store);
    for (const id of ["one", "two"]) await store.enqueue(job(id, { parentRunId: "job" }));
    await (await other.claimNext()).finish("failed");
    const last = await other.claimNext();
    if (when === "before") await last.finish("completed");
    await Promise.all([parent.suspend({ children: true }), when === "during" && last.finish("completed")]);
    if (when === "after") {
      expect(await store.claimNext()).toBeUndefined();
      await last.finish("completed");
    }
    expect(await substatusOf(store, "job")).toBe("queued");
    expect((await store.claimNext()).run.runId).toBe("job");
  });

  test.each([
    ["cancelled", (store) => store.cancelRun("child")],
    ["deleted", (store) => store.deleteRun("child")],
    ["saved as ended", (store) => store.saveRun(aRun("child", { parentRunId: "job" }))],
    ["given to another parent", (store) => store.updateRun("child", (run) => ({ ...run, parentRunId: "x" }))],
  ])("wakes when its child is %s", async (_, end) => {
    const store = await open();
    const parent = await started(store);
    await store.saveRun(aRun("child", { status: "paused", parentRunId: "job" }));
    await parent.suspend({ children: true });
    expect(await store.claimNext()).toBeUndefined();
    await end(store);
    await expect.poll(async () => (await store.claimNext())?.run.runId, { timeout: 60_000 }).toBe("job");
  });

  test("wakes at its time, and must name a condition", async () => {
    const store = await open();
    const live = await started(store);
    expect(await codeOf(() => live.suspend({}))).toBe("INVALID_ARGUMENT");
    const until = Date.now() + 200;
    await live.suspend({ message: "never", until });
    while (!(await store.claimNext())) await sleep(20);
    expect(Date.now()).toBeGreaterThanOrEqual(until);
  });
});

describe.each(ASYNCHRONOUS)("$name: an owner that waits for a message", ({ place }) => {
  test("gets it, or hears of its time limit or a cancel", async () => {
    const openHere = place();
    const [store, sender] = [await openHere(), await openHere()];
    const live = await started(store);
    expect(await codeOf(() => live.receive("a", { wait: true, timeoutMs: 20 }))).toBe("TIMEOUT");
    const coming = live.receive("a", { wait: true });
    await sleep(20);
    await sender.sendMessage("job", "a", 1);
    expect((await coming).payload).toBe(1);
    const stopped = codeOf(() => live.receive("a", { wait: true }));
    await sender.cancelRun("job");
    expect(await stopped).toBe("CANCELLED");
  });
});
