import { describe, expect, test } from "vitest";
import { copyRuns } from "../../src/index.js";
import { aRun, DAY } from "../support/kit.js";
import { collect, idsOf, syncStore } from "../support/stores.js";
import { ASYNCHRONOUS, codeOf } from "./backends.js";

const eventsOf = async (store, runId) => (await collect(store.readEvents(runId))).map(({ event }) => event.n);
const textOf = async (store, runId, name = "log") => (await store.readOutput(runId, name)).text;
const idsIn = async (store) => idsOf(await store.listRuns()).sort();

/** Each run is a day older than the one before. */
async function fill(store, runs) {
  for (const [slot, [id, fields]] of Object.entries(runs).entries()) {
    await store.saveRun(aRun(id, { updatedAt: Date.now() - (slot + 1) * DAY, ...fields }), { keepUpdatedAt: true });
    await store.writeOutput(id, "log", id);
    await store.appendEvents(id, [{ n: 1 }, { n: 2 }]);
  }
  return store;
}

/** The store, with `then` called once, after the first output has arrived. */
function afterArrival(store, then) {
  let once;
  const react = () => {
    once ??= then();
    return once;
  };
  return { ...store, writeOutput: (...args) => store.writeOutput(...args).finally(react) };
}

describe.each(ASYNCHRONOUS)("$name", ({ open, place }) => {
  const pair = async (runs, options) => [await fill(await open(), runs), await open(options)];

  test("a copy takes only the runs that a query or a list of ids selects", async () => {
    const [from, to] = await pair({ a: { status: "failed" }, b: { status: "failed" }, c: {}, d: {} });
    await from.saveRun(aRun("recent"));
    expect((await copyRuns(from, to, { query: { status: "failed", limit: 1 } })).copied).toBe(1);
    expect(await idsIn(to)).toEqual(["a"]);
    expect(await copyRuns(from, to, { query: { status: "failed" } })).toMatchObject({ copied: 1, unchanged: 1 });
    const { failed } = await copyRuns(from, to, { runIds: ["c", "absent"] });
    expect(failed).toMatchObject([{ runId: "absent", code: "RUN_NOT_FOUND" }]);
    expect((await copyRuns(from, to, { runIds: [], move: true })).moved).toEqual([]);
    expect(await idsIn(to)).toEqual(["a", "b", "c"]);
    for (const query of [null, { flow: "a" }]) {
      expect(await codeOf(() => copyRuns(from, to, { query, move: true }))).toBe("INVALID_ARGUMENT");
    }
  });

  test("overwrite makes the target's run the source's, with its outputs and events and no others", async () => {
    const [from, to] = await pair({ other: {}, longer: {} });
    await copyRuns(from, to, { runIds: ["longer"] });
    await to.saveRun(aRun("other", { theirs: true }));
    await to.writeOutput("other", "extra", "theirs");
    for (const id of ["other", "longer"]) await to.appendEvents(id, [{ n: 9 }]);
    expect(await copyRuns(from, to, { overwrite: true })).toEqual({ copied: 2, unchanged: 0, newer: [], failed: [] });
    for (const id of ["other", "longer"]) {
      expect([await to.loadRun(id), await to.listOutputs(id)]).toEqual([
        await from.loadRun(id),
        await from.listOutputs(id),
      ]);
      expect(await eventsOf(to, id)).toEqual([1, 2]);
    }
    expect((await copyRuns(from, to, { overwrite: true })).unchanged).toBe(2);
  });

  test("a copy keeps up with a source that drops its old events, and the events keep their cursors", async () => {
    const [from, to] = await pair({ a: {} });
    async function dropAndCopy(added, dropped) {
      await from.appendEvents(
        "a",
        added.map((n) => ({ n })),
      );
      await from.dropEvents("a", (await collect(from.readEvents("a")))[dropped - 1].cursor);
      expect((await copyRuns(from, to)).failed).toEqual([]);
      expect(await collect(to.readEvents("a", { tail: 1 }))).toEqual(await collect(from.readEvents("a", { tail: 1 })));
      return eventsOf(to, "a");
    }
    expect(await dropAndCopy([2], 1)).toEqual([2, 2]);
    expect(await dropAndCopy([2], 1)).toEqual([2, 2, 2]);
    expect(await dropAndCopy([3, 4], 3)).toEqual([4]);
  });

  test("two copies at once double no event", async () => {
    const [from, openTarget] = [await fill(await open(), { a: {}, b: {} }), place()];
    const targets = [await openTarget(), await openTarget()];
    for (const { failed } of await Promise.all(targets.map((to) => copyRuns(from, to)))) expect(failed).toEqual([]);
    expect([await eventsOf(targets[0], "a"), await eventsOf(targets[0], "b")]).toEqual([
      [1, 2],
      [1, 2],
    ]);
  });

  test("a move takes what has arrived whole, and says why the rest stays", async () => {
    const runs = { a: {}, pinned: { pinned: true }, running: { status: "running" }, later: {}, large: {} };
    const [from, to] = await pair(runs, { outputs: { maxRunBytes: 100 } });
    await from.writeOutput("large", "log", "x".repeat(200));
    await to.saveRun(aRun("later"));
    expect(await copyRuns(from, to, { move: true })).toMatchObject({
      moved: ["a"],
      newer: ["later"],
      failed: [{ runId: "large", code: "QUOTA_EXCEEDED" }],
      kept: [
        { runId: "later", reason: "changed" },
        { runId: "pinned", reason: "pinned" },
        { runId: "running", reason: "running" },
      ],
    });
    expect(await idsIn(from)).toEqual(["large", "later", "pinned", "running"]);
    expect([await textOf(to, "a"), await eventsOf(to, "a")]).toEqual(["a", [1, 2]]);
  });

  test.each([
    ["is saved", (store) => store.updateRun("a", (run) => ({ ...run, note: 1 }), { keepUpdatedAt: true })],
    ["has an output replaced", (store) => store.writeOutput("a", "log", "b")],
    ["gets an output", (store) => store.appendOutput("a", "more", "")],
    ["gets an event", (store) => store.appendEvents("a", [{ n: 3 }])],
    ["gets a message", (store) => store.sendMessage("a", "late")],
  ])("a run that %s while it is moved stays, and the next move takes it", async (_, change) => {
    const [from, to] = await pair({ a: { status: "failed" } });
    const busy = afterArrival(to, () => change(from));
    expect(await copyRuns(from, busy, { move: true })).toMatchObject({ moved: [], kept: [{ reason: "changed" }] });
    const stateIn = (store) =>
      Promise.all([
        store.loadRun("a"),
        store.listOutputs("a"),
        textOf(store, "a"),
        eventsOf(store, "a"),
        store.listMessages("a"),
      ]);
    const newest = await stateIn(from);
    expect((await copyRuns(from, to, { move: true })).moved).toEqual(["a"]);
    expect(await stateIn(to)).toEqual(newest);
  });

  test("nothing is moved into its own store, or out of a read-only one", async () => {
    const openAgain = place();
    const from = await fill(await openAgain(), { a: {} });
    const [same, readOnly, other] = [await openAgain(), await openAgain({ readOnly: true }), await open()];
    expect(await codeOf(() => copyRuns(from, same, { move: true }))).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => from.prune({ archive: same }))).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => copyRuns(readOnly, other, { move: true }))).toBe("READ_ONLY");
    expect([await idsIn(from), await idsIn(other)]).toEqual([["a"], []]);
  });

  test("a prune with an archive can be undone, and its dry run writes nothing", async () => {
    const [store, archive] = await pair({ new: {}, pinned: { pinned: true }, old: {}, oldest: {} });
    await store.setRetention({ maxKeep: 1 });
    const result = { removed: ["oldest", "old"], kept: [expect.objectContaining({ runId: "pinned" })] };
    expect(await store.prune({ archive, dryRun: true })).toEqual(result);
    expect(await idsIn(archive)).toEqual([]);
    expect(await store.prune({ archive })).toEqual(result);
    expect([await idsIn(store), await idsIn(archive)]).toEqual([
      ["new", "pinned"],
      ["old", "oldest"],
    ]);
    await store.setRetention({});
    await copyRuns(archive, store, { runIds: ["old"] });
    expect([await textOf(store, "old"), await eventsOf(store, "old")]).toEqual(["old", [1, 2]]);
  });

  test("a prune keeps what was saved after it was selected, and what the archive refuses", async () => {
    const [store, archive] = await pair({ new: {}, resumed: {}, large: {} }, { outputs: { maxRunBytes: 20 } });
    await store.writeOutput("large", "log", "x".repeat(21));
    const busy = afterArrival(archive, () => store.saveRun(aRun("resumed")));
    const { removed, kept } = await store.prune({ policy: { maxKeep: 1 }, archive: busy });
    expect([removed, await idsIn(store)]).toEqual([[], ["large", "new", "resumed"]]);
    expect(Object.fromEntries(kept.map(({ runId, detail }) => [runId, detail]))).toEqual({
      large: expect.stringMatching(/could not be archived.*maxRunBytes/),
      resumed: expect.stringContaining("after it had been selected"),
    });
  });

  test("outputs that outlive their age go to the archive, and stay there when their run follows", async () => {
    const [store, archive] = await pair({ new: {}, old: {} });
    await store.prune({ policy: { outputMaxAgeDays: 1.5 }, archive });
    expect([await store.listOutputs("old"), await textOf(store, "new")]).toEqual([[], "new"]);
    expect((await store.prune({ policy: { maxKeep: 1 }, archive })).removed).toEqual(["old"]);
    expect([await idsIn(archive), await textOf(archive, "old")]).toEqual([["old"], "old"]);
  });

  test("an archive with a policy needs allowRetention, and a synchronous store takes no part", async () => {
    const [store, archive] = await pair({ new: {}, old: {} });
    const policy = { maxKeep: 1 };
    await archive.setRetention({ maxAgeDays: 365 });
    expect(await codeOf(() => store.prune({ policy, archive }))).toBe("RETENTION_CONFLICT");
    for (const wrong of [syncStore(), "archive", null]) {
      expect(await codeOf(() => store.prune({ policy, archive: wrong }))).toBe("INVALID_ARGUMENT");
    }
    expect(await codeOf(() => syncStore().prune({ policy, archive }))).toBe("INVALID_ARGUMENT");
    expect((await store.prune({ policy, archive, allowRetention: true })).removed).toEqual(["old"]);
  });
});
