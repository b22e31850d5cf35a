import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { git, newRepository, ownAgentDir, sleeper, worktreesOf } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { BOTH, failureOf, plantRun, syncStore } from "../../support/stores.js";
import { daysAgo, fingerprint, furnish, problemsOf, storedIds, tracesOf } from "./furnish.js";

const GONE = { removed: true };
const kept = (reason, part = "") => ({ removed: false, reason, detail: expect.stringContaining(part) });

describe.each(BOTH)("%s", (_, open) => {
  test.each(["process", "power"])(
    "a run goes with all that it has, and another keeps its own (%s)",
    async (durability) => {
      const agent = ownAgentDir();
      const store = await open(undefined, { durability });
      for (const id of ["doomed", "stays"]) await furnish(store, id, { flowName: id });
      await store.requestCancel("doomed");
      const others = tracesOf(store, "stays");
      expect(await store.deleteRun("doomed")).toEqual(GONE);
      expect([tracesOf(store, "doomed"), tracesOf(store, "stays"), agent.records()]).toEqual([[], others, []]);
      expect([await storedIds(store), await problemsOf(store), store.warnings]).toEqual([["stays"], [], []]);
      expect(await store.deleteRun("doomed")).toEqual(kept("missing"));
    },
  );

  test("a pinned or running run goes only by force, and a claimed one not even then", async () => {
    const store = await open();
    await store.saveRun(aRun("pinned", { pinned: true }));
    await store.saveRun(aRun("running", { status: "running" }));
    await store.claimRun("claimed", { create: aRun("claimed") });
    for (const id of ["pinned", "running", "claimed"]) expect(await store.deleteRun(id)).toEqual(kept(id));
    for (const id of ["pinned", "running"]) expect(await store.deleteRun(id, { force: true })).toEqual(GONE);
    expect(await store.deleteRun("claimed", { force: true })).toEqual(kept("claimed", `pid ${process.pid}`));
  });
});

test("a dry run gives the same answers and writes nothing, and a missing store is not made", async () => {
  const store = syncStore();
  expect([store.deleteRun("a"), fs.existsSync(store.dir)]).toEqual([kept("missing"), false]);
  await furnish(store, "a");
  store.saveRun(aRun("b", { pinned: true }));
  const before = fingerprint(store.dir);
  const reader = syncStore(store.dir, { readOnly: true });
  expect(["a", "b"].map((id) => reader.deleteRun(id, { dryRun: true }))).toEqual([GONE, kept("pinned")]);
  expect((await failureOf(() => reader.deleteRun("a"))).code).toBe("READ_ONLY");
  expect(fingerprint(store.dir)).toEqual(before);
});

test("older copies go too, and so does a trace that lies in another folder", async () => {
  const store = syncStore();
  store.saveRun(aRun("twice"));
  plantRun(store.dir, aRun("twice", daysAgo(1)), "");
  plantRun(store.dir, aRun("twice", { ...daysAgo(2), flowName: "earlier" }));
  put(store.at("first", "twice.trace.jsonl"), "{}\n");
  expect([store.deleteRun("twice"), tracesOf(store, "twice")]).toEqual([GONE, []]);
});

test("a damaged run stays, and by force its file is set aside", async () => {
  const store = syncStore();
  await furnish(store, "a");
  put(store.at("flow", "a.json"), '{"half');
  expect([store.deleteRun("a"), store.deleteRun("a", { force: true })]).toEqual([kept("damaged", "a.json"), GONE]);
  const [aside, ...rest] = await problemsOf(store);
  expect([aside.code, fs.readFileSync(aside.path, "utf8"), rest]).toEqual(["SET_ASIDE", '{"half', []]);
});

test.each([
  ["workspace", ["ws", "a", "build", "deep"]],
  ["context", ["ctx", "a"]],
  ["scratch folder", [".runstore", "scratch", "a"]],
])("a run stays whole while a process works in its %s, even by force", async (_, way) => {
  const store = syncStore();
  await furnish(store, "a");
  const user = await sleeper({ cwd: store.at(...way) });
  const before = tracesOf(store, "a");
  expect(store.deleteRun("a", { force: true })).toEqual(kept("in-use", `pid ${user.pid}`));
  expect(tracesOf(store, "a")).toEqual(before);
  await user.end();
  expect(store.deleteRun("a")).toEqual(GONE);
});

test("a run whose detached worker lives stays", async () => {
  const store = syncStore();
  const { pid } = await sleeper();
  store.saveRun(aRun("a", { status: "running", detached: true, pid }));
  expect(store.deleteRun("a", { force: true })).toEqual(kept("claimed", `pid ${pid}`));
});

test("uncommitted work keeps a run unless forced, and git is left with no entry", () => {
  const [store, repo] = [syncStore(), newRepository()];
  store.saveRun(aRun("a"));
  put(path.join(store.workspaceDir("a", "tree", { worktreeOf: repo }), "new.txt"), "work");
  expect(store.deleteRun("a")).toEqual(kept("uncommitted", "new.txt"));
  expect([store.deleteRun("a", { force: true }), worktreesOf(repo)]).toEqual([GONE, []]);
  expect(git(repo, "status", "--porcelain")).toBe("");
});

test.each([
  ["maker", "fork"],
  ["fork", "maker"],
])("a shared workspace outlives the %s, and goes with the %s", async (first, last) => {
  const store = syncStore();
  for (const id of [first, last]) store.saveRun(aRun(id));
  const file = put(path.join(store.workspaceDir("maker", "build", { shareWith: "fork" }), "file"), "x");
  store.deleteRun(first);
  store.prune();
  expect([await problemsOf(store, { repair: true }), fs.existsSync(file)]).toEqual([[], true]);
  store.deleteRun(last);
  expect([await problemsOf(store), fs.readdirSync(store.at("ws"))]).toEqual([[], []]);
});

test.each([
  [".a", "_a", "_a"],
  [`${"x".repeat(100)}1`, `${"x".repeat(100)}2`, "x".repeat(100)],
])("of two ids with one workspace folder, only the last to go takes it (%#)", async (first, last, segment) => {
  const store = syncStore();
  for (const id of [first, last]) store.saveRun(aRun(id));
  const file = put(store.at("ws", segment, "phase", "file"), "x");
  expect([store.deleteRun(first), fs.existsSync(file), await problemsOf(store)]).toEqual([GONE, true, []]);
  expect([store.deleteRun(last), fs.existsSync(file)]).toEqual([GONE, false]);
});

test('the ids "." and "x.json" take no folder and no run that is not theirs', () => {
  const store = syncStore();
  for (const id of [".", "x.json"]) store.saveRun(aRun(id));
  store.saveRun(aRun("x", { flowName: "ctx" }));
  const file = put(store.at("ctx", "x", "tree.json"), "{}");
  expect([store.deleteRun("."), store.deleteRun("x.json")]).toEqual([GONE, GONE]);
  expect([fs.existsSync(file), store.loadRun("x").runId]).toEqual([true, "x"]);
});

test.each(["ctx", "ctx/a", "ws", "ws/a", ".runstore/outputs", ".runstore/scratch/a", "flow/a.trace.jsonl"])(
  "a link at %s leads no deletion out of the store",
  (way) => {
    const [store, outside] = [syncStore(), tempDir()];
    store.saveRun(aRun("a"));
    put(path.join(outside, "a", "build", "file"), "precious");
    fs.mkdirSync(path.dirname(store.at(way)), { recursive: true });
    fs.symlinkSync(outside, store.at(way));
    const before = fingerprint(outside);
    expect([store.deleteRun("a"), fingerprint(outside)]).toEqual([GONE, before]);
  },
);

test("the next save of an id finishes its deletion and inherits nothing, but taskflow's keeps all", async () => {
  const store = syncStore();
  for (const id of ["ours", "theirs"]) {
    await furnish(store, id);
    fs.rmSync(store.at("flow", `${id}.json`));
    put(store.at(".runstore", `id.${id}.tombstone`), { dirs: ["flow", "../.."] });
  }
  store.saveRun(aRun("ours"));
  plantRun(store.dir, aRun("theirs", { status: "paused" }));
  store.prune();
  expect(tracesOf(store, "ours")).toEqual([path.join("flow", "ours.json")]);
  expect([store.readOutput("theirs", "log").text, tracesOf(store, "tombstone")]).toEqual(["text", []]);
});
