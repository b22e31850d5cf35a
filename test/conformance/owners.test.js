// What holds around the end of a claim: no work is lost, stranded, reordered or done twice.
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { MAX_IDLE_RELEASES } from "../../src/core/queue/transitions.ts";
import { sql } from "../support/postgres.js";
import { collect } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });
const stateOf = async (store, id) => {
  const { status, substatus = status } = await store.getSummary(id);
  return substatus;
};
const unread = async (store) => (await store.listMessages("job")).map(({ payload }) => payload);

async function started(store, options, id = "job") {
  await store.enqueue(job(id), options);
  return store.claimRun(id);
}

const ENDINGS = {
  finish: (live) => live.finish("blocked"),
  requeue: (live) => live.requeue(),
  suspend: (live) => live.suspend({ message: "go" }),
  release: (live) => live.release(),
};

describe.each(BACKENDS)("$name: an owner", ({ open, place }) => {
  test.each([
    ["requeue with an error", (live) => live.requeue({ error: "no" })],
    ["a failing finish", (live) => live.finish("failed")],
    ["a finish with an error", (live) => live.finish("paused", { error: "no" })],
    ["a checkpoint of an error", (live) => live.checkpoint({ error: "no" })],
  ])("consumes no message by %s", async (_, fail) => {
    const store = await open();
    const live = await started(store);
    await store.sendMessage("job", "approval", 1);
    await live.receive("approval");
    await fail(live);
    expect(await unread(store)).toEqual([1]);
  });

  test("that rejects a message with an error and waits for the next is not woken by the same one", async () => {
    const store = await open();
    const live = await started(store);
    await store.sendMessage("job", "approval", 1);
    await live.receive("approval");
    const run = await live.suspend({ message: "approval", patch: { error: "bad signature" } });
    expect([run.$runstore.substatus, await unread(store)]).toEqual(["waiting", []]);
  });

  test("that waits for a deleted child is woken, though it has other children", async () => {
    const store = await open();
    const live = await started(store);
    for (const id of ["gone", "other"]) await live.enqueue({ runId: id, flowName: "child" });
    await store.cancelRun("gone");
    await store.deleteRun("gone");
    await live.suspend({ children: { runIds: ["gone"] } });
    expect((await store.getSummary("job")).substatus).toBe("queued");
  });

  test("has not ended for its parent or its tree by a checkpoint of the status failed", async () => {
    const store = await open();
    const parent = await started(store);
    await parent.enqueue({ runId: "child", flowName: "child" });
    const child = await store.claimNext();
    await child.checkpoint({ status: "failed" });
    await parent.suspend({ children: true });
    expect(await store.explainRun("job")).toEqual({ reason: "children", heldBy: ["child"] });
    expect(await store.cancelRun("job", { tree: true })).toEqual({ cancelled: ["job"], requested: ["child"] });
    expect((await child.requeue({ error: "no" })).$runstore.substatus).toBe("cancelled");
  });

  test("wakes its parent only when it lets go of a run that a checkpoint has failed", async () => {
    const store = await open();
    const parent = await started(store);
    await parent.enqueue({ runId: "child", flowName: "child" });
    await parent.suspend({ children: true });
    const child = await store.claimNext();
    await child.checkpoint({ status: "failed" });
    expect(await store.claimNext()).toBeUndefined();
    await child.release();
    expect((await store.getSummary("job")).substatus).toBe("queued");
  });

  test("consumes a peeked message in the write that names it, and in no other", async () => {
    const store = await open();
    const live = await started(store);
    for (const payload of [1, 2]) await store.sendMessage("job", "a", payload);
    expect(await codeOf(() => live.checkpoint({}, { consume: "a" }))).toBe("INVALID_ARGUMENT");
    await live.peek("a");
    await live.checkpoint({ other: true });
    expect([(await live.peek("a")).payload, await unread(store)]).toEqual([1, [1, 2]]);
    await live.checkpoint({ got: 1 }, { consume: "a" });
    expect(await codeOf(() => live.checkpoint({}, { consume: "a" }))).toBe("INVALID_ARGUMENT");
    expect([(await live.peek("a")).payload, await unread(store)]).toEqual([2, [2]]);
  });

  test("carries few positions however many names it has used, and receives none again", async () => {
    const store = await open({ durability: "process" });
    const live = await started(store);
    for (let n = 0; n < 80; n++) {
      await store.sendMessage("job", `reply-${n}`, n);
      await live.receive(`reply-${n}`);
      await live.checkpoint({ n });
    }
    const { $runstore } = await live.requeue();
    expect(Object.keys($runstore.consumed).length).toBeLessThan(40);
    expect([await unread(store), await (await store.claimNext()).receive("reply-0")]).toEqual([[], undefined]);
  });

  test.each([...Object.keys(ENDINGS), "close"])(
    "hears of its claim's end by %s, and can then write nothing",
    async (how) => {
      const openHere = place();
      const [store, other] = [await openHere(), await openHere()];
      const live = await started(store);
      await live.writeOutput("report", "first");
      await live.appendOutput("log", "first");
      await live.appendEvents([{ n: 1 }]);
      expect((await live.enqueue({ runId: "child", flowName: "other" })).run.parentRunId).toBe("job");
      await (how === "close" ? store.close() : ENDINGS[how](live));
      expect(live.signal.reason.code).toBe("CLOSED");

      await other.claimRun("job");
      const writes = [
        () => live.writeOutput("report", "stale"),
        () => live.appendOutput("log", "stale"),
        () => live.appendEvents([{ n: 2 }]),
        () => live.enqueue({ flowName: "other" }),
      ];
      for (const write of writes) expect(await codeOf(write)).toMatch(/CLOSED|CLAIM_LOST/);
      const texts = [(await other.readOutput("job", "report")).text, (await other.readOutput("job", "log")).text];
      expect(texts).toEqual(["first", "first"]);
      expect([(await collect(other.readEvents("job"))).length, await other.countRuns()]).toEqual([1, 2]);
    },
  );

  test.each(["blocked", "paused"])("that shows its run as %s and releases it gives it back", async (status) => {
    const store = await open();
    const live = await started(store);
    await live.checkpoint({ status });
    await live.release();
    expect(await stateOf(store, "job")).toBe("queued");
  });

  test("that only ever releases its run fails it in the end, unless it makes progress", async () => {
    const store = await open({ durability: "process" });
    await store.enqueue(job("job"));
    let count = 0;
    for (let live = await store.claimNext(); live; live = await store.claimNext()) {
      await live.checkpoint({ step: Math.min(++count, 3) });
      await live.release();
    }
    expect(count).toBe(3 + MAX_IDLE_RELEASES);
    expect(await store.loadRun("job")).toMatchObject({
      status: "failed",
      error: expect.stringMatching(/without progress/),
    });
  });

  test.each([
    ["release", (live) => live.release(), "first"],
    ["requeue with keepPlace", (live) => live.requeue({ keepPlace: true }), "first"],
    ["plain requeue", (live) => live.requeue({ runAt: Date.now() }), "second"],
  ])("puts its run back by %s", async (_, giveBack, next) => {
    const store = await open();
    await store.enqueue(job("second"), { runAt: Date.now() - 1000 });
    await store.enqueue(job("first"), { runAt: Date.now() - 2000 });
    await giveBack(await store.claimNext());
    expect((await store.claimNext()).run.runId).toBe(next);
  });

  test("gets its attempts back after progress", async () => {
    const store = await open();
    await (await started(store, { maxAttempts: 2 })).requeue({ error: "no" });
    const live = await store.claimNext();
    await live.checkpoint({ step: 1 }, { resetAttempts: true });
    expect([live.attempt, (await store.getSummary("job")).attempt]).toEqual([1, 1]);
    expect((await live.requeue({ error: "no" })).$runstore).toMatchObject({ substatus: "queued", attempt: 2 });
  });

  test("waits for any of several messages", async () => {
    const store = await open();
    await (await started(store)).suspend({ message: ["yes", "no"] });
    await store.sendMessage("job", "maybe");
    expect(await stateOf(store, "job")).toBe("waiting");
    await store.sendMessage("job", "no");
    await (await store.claimNext()).suspend({ message: ["yes", "no"] });
    expect(await stateOf(store, "job")).toBe("queued");
  });

  test("waits for any of some children, and lets their endings gather", async () => {
    const store = await open();
    const live = await started(store);
    for (const id of ["a", "b", "c", "d", "other"]) await live.enqueue({ runId: id, flowName: "child" });
    const end = async (id) => (await store.claimRun(id)).finish("completed");
    await live.suspend({ children: { runIds: ["a", "b"] } });
    await end("other");
    expect(await stateOf(store, "job")).toBe("waiting");
    await end("b");
    const notBefore = Date.now() + 60_000;
    await (await store.claimNext({ flows: "flow" })).suspend({ children: { runIds: ["a", "c"], notBefore } });
    await store.deleteRun("a");
    expect(await store.getSummary("job")).toMatchObject({ substatus: "waiting", runAt: notBefore });
    await (await store.claimRun("job")).suspend({ children: { runIds: ["b", "d"] } });
    expect(await stateOf(store, "job")).toBe("queued");
  });

  test.each([
    ["fails", (_, live) => live.finish("failed"), ["cancelled", "queued", "queued"]],
    [
      "is cancelled",
      async (store, live) => [await live.requeue(), await store.cancelRun("job")],
      ["cancelled", "cancelled", "queued"],
    ],
    ["completes", (_, live) => live.finish("completed"), ["queued", "queued", "queued"]],
  ])("that %s takes along the children that follow it", async (_, end, expected) => {
    const store = await open();
    const live = await started(store);
    const links = ["failed", "cancelled", undefined];
    for (const link of links) await live.enqueue({ runId: `${link}`, flowName: "child" }, { cancelWithParent: link });
    await end(store, live);
    expect(await Promise.all(links.map((link) => stateOf(store, `${link}`)))).toEqual(expected);
    await store.enqueue({ runId: "failed", flowName: "child" });
    await store.claimNext({ flows: "nothing" });
    expect(await stateOf(store, "failed")).toBe("queued");
  });
});

/** Makes the owner of one run count as dead, so that recovery finds no other run of that owner. */
async function abandon({ schema, at }, id) {
  if (schema) await sql(`UPDATE ${schema}.leases SET fence = NULL WHERE run_id = $1`, [id]);
  else fs.truncateSync(at(".runstore", "live", `${id}.claim`));
}

describe.each(BACKENDS)("$name: a first crash on a run's last attempt", ({ place }) => {
  const claimLast = async (store) => {
    await (await started(store, { maxAttempts: 2 })).requeue({ error: "no" });
    return store.claimNext();
  };
  const claimOther = (store) => started(store, {}, "other");
  const finishOther = async (store) => (await claimOther(store)).finish("completed");

  test.each([
    ["ends a run that was alone", [claimLast], "crashed"],
    ["ends one that came after another had ended", [finishOther, claimLast], "crashed"],
    ["spares one that was claimed beside another", [claimOther, claimLast], "queued"],
    ["spares one beside which another was claimed", [claimLast, claimOther], "queued"],
  ])("%s", async (_, steps, expected) => {
    const open = place();
    const [worker, rescuer] = [await open(), await open()];
    for (const step of steps) await step(worker);
    await abandon(worker, "job");
    expect(await rescuer.recoverRuns()).toEqual({ recovered: ["job"] });
    const { $runstore } = await rescuer.loadRun("job");
    expect([$runstore.substatus, $runstore.attempt, $runstore.alone]).toEqual([expected, 2, undefined]);
  });

  test("is prepared for in no other attempt, and leaves nothing in a run that has ended", async () => {
    const store = await place()();
    const first = await started(store, {}, "other");
    expect(first.run.$runstore.alone).toBeUndefined();
    await first.finish("completed");
    expect((await (await claimLast(store)).finish("completed")).$runstore.alone).toBeUndefined();
  });
});

describe.each(BACKENDS)("$name: a decision", ({ open }) => {
  test.each([
    ["completed", async (store) => (await store.claimRun("job")).finish("completed")],
    ["cancelled", (store) => store.cancelRun("job")],
    ["waiting", async (store) => (await store.claimRun("job")).suspend({ message: "go" })],
    ["queued", async (store) => (await store.claimRun("job")).requeue({ patch: { step: 1 }, keepPlace: true })],
  ])("that has left a run %s is not undone by a stale save", async (state, move) => {
    const store = await open();
    const { run: stale } = await store.enqueue(job("job"));
    await move(store);
    expect(await codeOf(() => store.saveRun(stale))).toBe("CONDITION_FAILED");
    expect(await codeOf(() => store.saveRun(job("job", { status: "paused" })))).toBe("CONDITION_FAILED");
    const fresh = await store.loadRun("job");
    for (const note of [1, 2]) await store.saveRun({ ...fresh, note });
    expect([await stateOf(store, "job"), (await store.loadRun("job")).note]).toEqual([state, 2]);
  });

  test("to drive a queued run without a claim keeps it from workers, and keeps its key", async () => {
    const store = await open();
    const { run } = await store.enqueue(job("job"), { key: "k" });
    for (const status of ["running", "paused"]) await store.saveRun({ ...run, status });
    expect(await store.claimNext()).toBeUndefined();
    expect((await store.enqueue({ flowName: "flow" }, { key: "k" })).created).toBe(false);
  });

  test("to save a run without the store's data keeps its key", async () => {
    const store = await open();
    const { $runstore: _, ...copy } = (await store.enqueue(job("job"), { key: "k" })).run;
    for (const status of ["paused", "completed"]) await store.saveRun({ ...copy, status });
    expect((await store.loadRun("job")).$runstore).toEqual({ key: "k" });
    if (store.at) fs.rmSync(store.at(".runstore", "keys"), { recursive: true });
    expect(await store.enqueue({ flowName: "flow" }, { key: "k" })).toMatchObject({
      created: false,
      run: { runId: "job" },
    });
  });

  test("can depend on the stored run", async () => {
    const store = await open();
    const hasFailed = (run) => run?.status === "failed";
    expect(await codeOf(() => store.enqueue(job("job"), { if: hasFailed }))).toBe("CONDITION_FAILED");
    const live = await started(store);
    expect(await codeOf(() => store.cancelRun("job", { if: hasFailed }))).toBe("CONDITION_FAILED");
    await live.finish("failed", { error: "the tests failed" });
    const { run } = await store.enqueue(job("job"), { if: hasFailed });
    expect(run.$runstore).toMatchObject({ substatus: "queued", errors: [{ message: "the tests failed" }] });
  });

  test.each([Math.floor(Date.now() / 1000), 60_000, -1, Date.now() * 1000, new Date(1_800_000_000)])(
    "for the time %s is refused",
    async (time) => {
      const store = await open();
      const live = await started(store);
      const calls = [
        () => store.enqueue(job("other"), { runAt: time }),
        () => store.enqueue(job("other"), { deadline: time }),
        () => live.requeue({ runAt: time }),
        () => live.suspend({ until: time }),
        () => live.suspend({ children: { runIds: ["a"], notBefore: time } }),
      ];
      for (const call of calls) expect(await codeOf(call)).toBe("INVALID_ARGUMENT");
      expect([await store.countRuns(), await stateOf(store, "job")]).toEqual([1, "running"]);
    },
  );
});

describe.each(ASYNCHRONOUS)("$name: an owner's stream", ({ open }) => {
  test("is not published once the claim has ended", async () => {
    const store = await open();
    const live = await started(store);
    async function* late() {
      yield "first";
      await live.release();
      yield "second";
    }
    expect(await codeOf(() => live.writeOutput("report", late()))).toMatch(/CLOSED|CLAIM_LOST/);
    expect(await store.listOutputs("job")).toEqual([]);
  });
});
