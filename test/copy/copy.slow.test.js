import fs from "node:fs";
import path from "node:path";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { copyRuns, RunStoreError } from "../../src/index.js";
import { withWorktree } from "../file/workspaces/kit.js";
import { aRun, put, tempDir } from "../support/kit.js";
import { asyncStore, collect, failureOf, syncStore } from "../support/stores.js";

const WHOLE = { newer: [], failed: [] };
const BINARY = Buffer.alloc(5000, Buffer.from([0, 255, 10, 200]));
const eventsOf = async (store, runId) => (await collect(store.readEvents(runId))).map(({ event }) => event);

async function contentsOf(store) {
  const contents = {};
  for await (const { runId } of store.scanRuns()) {
    const outputs = {};
    for (const { name } of await store.listOutputs(runId)) {
      outputs[name] = (await buffer(await store.openOutput(runId, name))).toString("base64");
    }
    contents[runId] = {
      run: JSON.stringify(await store.loadRun(runId)),
      outputs,
      events: await eventsOf(store, runId),
    };
  }
  return contents;
}

async function aSource(...ids) {
  const store = await asyncStore();
  for (const [slot, id] of ids.entries()) {
    await store.saveRun(aRun(id, { createdAt: slot, updatedAt: 100 + slot, extra: "\0\ud800" }), {
      keepUpdatedAt: true,
    });
    await store.writeOutput(id, "data", BINARY);
    await store.writeOutput(id, "empty", "");
    await store.appendEvents(id, [{ n: 1 }, { n: 1 }, { n: 2 }]);
  }
  return store;
}

/** The store, with `before` called ahead of each call of one method. */
function intercept(store, method, before) {
  const call = async (...args) => {
    await before(...args);
    return store[method](...args);
  };
  return { ...store, [method]: call };
}

test("a copy has the runs with their dates, checkpoints, outputs and events", async () => {
  const [from, to] = [await aSource("a", "b"), await asyncStore()];
  const live = await from.claimRun("live", { create: { flowName: "翻译" } });
  await live.checkpoint({ phases: { one: "done" } });
  const steps = [];
  expect(await copyRuns(from, to, { onProgress: (step) => steps.push(step) })).toEqual({
    copied: 3,
    unchanged: 0,
    ...WHOLE,
  });
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
  expect(steps.at(-1)).toEqual({ done: 3, total: 3 });
});

test("a second copy brings only what changed, even where no date or size shows it", async () => {
  const [from, to] = [await aSource("same", "pinned", "replaced", "extended"), await asyncStore()];
  await copyRuns(from, to);
  await from.updateRun("pinned", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true });
  await from.writeOutput("replaced", "data", Buffer.alloc(BINARY.length));
  await from.appendEvents("extended", [{ n: 2 }]);
  expect(await copyRuns(from, to)).toEqual({ copied: 3, unchanged: 1, ...WHOLE });
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
});

test.each(["saveRun", "appendEventsAfter", "writeOutput"])(
  "a copy that is stopped at a %s is finished by the next",
  async (method) => {
    const [from, to] = [await aSource("a", "b"), await asyncStore()];
    await from.appendEvents("a", Array(3).fill({ text: "x".repeat(600_000) }));
    let calls = 0;
    const full = intercept(to, method, () => {
      if (++calls >= 2) throw new RunStoreError("DISK_FULL", "no room");
    });
    expect((await failureOf(() => copyRuns(from, full))).code).toBe("DISK_FULL");
    expect(await copyRuns(from, to)).toMatchObject(WHOLE);
    expect(await contentsOf(to)).toEqual(await contentsOf(from));
  },
);

test("events that a kill cut off in the middle of a line are completed, and none is doubled", async () => {
  const [from, to] = [await aSource("a"), await asyncStore()];
  await copyRuns(from, to);
  fs.truncateSync(to.at("flow", "a.trace.jsonl"), 12);
  await copyRuns(from, to);
  expect(await eventsOf(to, "a")).toEqual([{ n: 1 }, { n: 1 }, { n: 2 }]);
});

test("two copies into one folder at once double no event", async () => {
  const [from, to] = [await aSource("a", "b", "c"), await asyncStore()];
  await Promise.all([copyRuns(from, to), copyRuns(from, await asyncStore(to.dir))]);
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
});

test("runs that are saved again, added or deleted during the copy arrive as they then are", async () => {
  const ids = Array.from({ length: 12 }, (_, n) => `run-${n}`);
  const [from, to] = [await aSource(...ids), await asyncStore()];
  let churn;
  async function change() {
    for (const id of [...ids.slice(0, -1), "added"]) await from.saveRun(aRun(id, { flowName: "moved" }));
    await from.deleteRun(ids.at(-1));
  }
  const busy = intercept(to, "saveRun", () => (churn ??= change()));
  expect(await copyRuns(from, busy)).toEqual({ copied: 12, unchanged: 0, ...WHOLE });
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
});

test("a run that is deleted while its parts are copied leaves no half of itself", async () => {
  const [from, to] = [await aSource("a"), await asyncStore()];
  const busy = intercept(to, "appendEventsAfter", () => from.deleteRun("a"));
  expect(await copyRuns(from, busy)).toEqual({ copied: 0, unchanged: 0, ...WHOLE });
  expect(await to.countRuns()).toBe(0);
});

test("a run that a move takes to the same target during its copy stays there", async () => {
  const [from, to] = [await aSource("a"), await asyncStore()];
  let moved;
  async function move() {
    await from.deleteOutput("a", "data");
    const contents = await contentsOf(from);
    expect((await copyRuns(from, to, { move: true })).moved).toEqual(["a"]);
    return contents;
  }
  await copyRuns(
    from,
    intercept(to, "appendEventsAfter", () => (moved ??= move())),
  );
  expect(await contentsOf(to)).toEqual(await moved);
});

test("a copy names the folders that it leaves out, and a move keeps a run whose work is nowhere else", async () => {
  const [{ store: from, ws }, to] = [await withWorktree(), await asyncStore()];
  await from.saveRun(aRun("plain"));
  const notes = await from.workspaceDir("plain", "notes");
  put(path.join(ws, "a.txt"), "changed");
  expect((await copyRuns(from, to)).leftOut).toEqual([
    { runId: "job", kind: "workspace", name: "w", path: ws, unsavedWork: expect.stringContaining("a.txt") },
    { runId: "plain", kind: "workspace", name: "notes", path: notes },
  ]);
  const { moved, kept } = await copyRuns(from, to, { move: true });
  expect([moved, kept.map(({ reason }) => reason)]).toEqual([[], ["uncommitted", "uncommitted"]]);
  put(path.join(ws, "a.txt"), "a\n");
  expect((await copyRuns(from, to, { move: true })).moved).toEqual(["job"]);
});

test("a move does not even copy a queued run that has to stay with its workspace", async () => {
  const [from, to] = [await asyncStore(), await asyncStore()];
  await from.enqueue({ runId: "job", flowName: "flow" });
  await from.workspaceDir("job", "work");
  expect((await copyRuns(from, to, { move: true })).kept).toMatchObject([{ runId: "job", reason: "in-use" }]);
  expect(await to.countRuns()).toBe(0);
});

test("a store that a program implements with the first release's methods can be copied to and from", async () => {
  const names =
    "waitForRun getRetention listRuns scanRuns verify loadRun saveRun updateRun listOutputs openOutput writeOutput readEvents appendEvents";
  const own = (store) => Object.fromEntries(names.split(" ").map((name) => [name, store[name]]));
  const [from, to] = [await aSource("a"), await asyncStore()];
  expect(await copyRuns(own(from), own(to))).toEqual({ copied: 1, unchanged: 0, ...WHOLE });
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
  expect((await failureOf(() => copyRuns(own(from), to, { move: true }))).code).toBe("INVALID_ARGUMENT");
});

test("a damaged run is reported, and spoils nothing else", async () => {
  const [from, to] = [await aSource("a", "broken", "c"), await asyncStore()];
  put(from.at("flow", "broken.json"), "{");
  put(from.at("flow", "odd.json"), aRun("odd", { status: "unheard-of" }));
  expect(await copyRuns(from, to)).toMatchObject({
    copied: 2,
    failed: [
      { runId: "broken", code: "RUN_DAMAGED", message: expect.stringContaining("broken.json") },
      { runId: "odd", code: "INVALID_ARGUMENT" },
    ],
  });
  expect(Object.keys(await contentsOf(to))).toEqual(["c", "a"]);
});

test("a run that the listing lacks is copied all the same", async () => {
  const [from, to] = [await aSource("a"), await asyncStore()];
  put(from.at("flow", "restored.json"), aRun("restored", { updatedAt: -5000 }));
  const stale = { ...(await asyncStore(from.dir, { readOnly: true })), scanRuns: () => [] };
  expect((await copyRuns(stale, to)).failed).toEqual([]);
  expect((await to.loadRun("restored")).updatedAt).toBe(-5000);
});

test("a damaged copy in the target is replaced", async () => {
  const [from, to] = [await aSource("a"), await asyncStore()];
  await copyRuns(from, to);
  put(to.at("flow", "a.json"), "{");
  expect(await copyRuns(from, to)).toEqual({ copied: 1, unchanged: 0, ...WHOLE });
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
});

test("a copy cuts no output", async () => {
  const [from, to] = [await aSource("a"), await asyncStore(undefined, { outputs: { maxOutputBytes: 100 } })];
  expect((await copyRuns(from, to)).failed).toEqual([]);
  expect(await contentsOf(to)).toEqual(await contentsOf(from));
});

test("an output that the target has no room for is reported, and the rest arrives", async () => {
  const [from, to] = [await aSource("a"), await asyncStore(undefined, { outputs: { maxRunBytes: 100 } })];
  expect((await copyRuns(from, to)).failed).toEqual([
    { runId: "a", code: "QUOTA_EXCEEDED", message: expect.stringContaining('"data"') },
  ]);
  expect(await to.listOutputs("a")).toContainEqual({ name: "empty", bytes: 0 });
  expect(await eventsOf(to, "a")).toHaveLength(3);
});

test("a later state and other events in the target are left alone, and reported", async () => {
  const [from, to] = [await aSource("later", "other"), await asyncStore()];
  const later = await to.saveRun(aRun("later"));
  await to.saveRun(await from.loadRun("other"), { keepUpdatedAt: true });
  await to.appendEvents("other", [{ theirs: true }]);
  expect(await copyRuns(from, to)).toMatchObject({
    newer: ["later"],
    failed: [{ runId: "other", code: "RUN_EXISTS" }],
  });
  expect([await to.loadRun("later"), await eventsOf(to, "other")]).toEqual([later, [{ theirs: true }]]);
});

test("a target whose policy could remove the copy is refused, unless that is allowed", async () => {
  const [from, to] = [await aSource("a"), await asyncStore()];
  await to.setRetention({ outputMaxAgeDays: 1 });
  expect((await failureOf(() => copyRuns(from, to))).code).toBe("RETENTION_CONFLICT");
  expect(await to.countRuns()).toBe(0);
  expect((await copyRuns(from, to, { allowRetention: true })).copied).toBe(1);
});

test("a store is not copied onto itself, a synchronous or read-only one, or past its signal", async () => {
  const from = await aSource("a");
  const link = path.join(tempDir(), "link");
  fs.symlinkSync(from.dir, link, "junction");
  const codeOf = async (to, options) => (await failureOf(() => copyRuns(from, to, options))).code;
  expect(await codeOf(await asyncStore(link))).toBe("INVALID_ARGUMENT");
  expect(await codeOf(syncStore())).toBe("INVALID_ARGUMENT");
  expect(await codeOf(await asyncStore(undefined, { readOnly: true }))).toBe("READ_ONLY");
  const stop = new AbortController();
  const stopping = intercept(await asyncStore(), "writeOutput", () => stop.abort());
  expect(await codeOf(stopping, { signal: stop.signal })).toBe("ABORTED");
});
