import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { withLockSync } from "../../../src/index.js";
import { sleeper } from "../../support/children.js";
import { aRun, backdate, DAY, MINUTE, put, tempDir } from "../../support/kit.js";
import { asyncStore, BOTH, failureOf, newRunsDir, plantRun, readJson, syncStore } from "../../support/stores.js";
import { daysAgo, deadPid, fingerprint, furnish, problemsOf, storedIds } from "../retention/furnish.js";

/** A closed and reopened store with the runs "a", which has one of everything, and "b". */
async function healthy(open = syncStore) {
  const first = syncStore();
  await furnish(first, "a", daysAgo(1));
  first.saveRun(aRun("b", daysAgo(2)), { keepUpdatedAt: true });
  first.close();
  return await open(first.dir);
}

const own = (store, ...names) => store.at(".runstore", ...names);
const old = (file) => backdate(file, DAY * 2);
const deadOwner = () => ({ pid: deadPid(), ts: Date.now() - DAY, token: "c0ffee" });

function edited(file, change) {
  return put(file, change(readJson(file)));
}

function link(file, target = tempDir()) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.symlinkSync(target, file);
  return file;
}

function appended(file, text) {
  fs.appendFileSync(file, text);
  return file;
}

function removed(file) {
  fs.rmSync(file, { recursive: true });
  return file;
}

/** Leaves the claim and the log of a checkpoint as a killed owner would. */
function abandon(store, id) {
  const live = store.claimRun(id);
  live.checkpoint({ phases: { one: 1 } });
  const files = [store.at("flow", `${id}.json`), own(store, "live", `${id}.log`)];
  const contents = files.map((file) => fs.readFileSync(file));
  live.release();
  for (const [slot, file] of files.entries()) put(file, contents[slot]);
  put(own(store, "live", `${id}.claim`), "{}");
  return files;
}

/** Each does its harm, and gives the path that must be named. */
const MENDABLE = [
  ["UNINDEXED_RUN", "a run that was copied in", (s) => plantRun(s.dir, aRun("c"))],
  ["UNINDEXED_RUN", "a flat run", (s) => plantRun(s.dir, aRun("c"), "")],
  ["INDEX_STALE", "an edited run", (s) => edited(s.at("flow", "b.json"), (run) => ({ ...run, pinned: true }))],
  ["INDEX_STALE", "a removed run", (s) => removed(s.at("flow", "b.json")) && s.at("index.json")],
  ["INDEX_DAMAGED", "a torn index", (s) => put(s.at("index.json"), '[\n{"runId":')],
  ["INDEX_DAMAGED", "a lost index", (s) => removed(s.at("index.json"))],
  ["INDEX_DAMAGED", "a link for an index", (s) => link(removed(s.at("index.json")))],
  ["INDEX_DAMAGED", "a forged entry", (s) => edited(s.at("index.json"), (all) => [...all, { relPath: "../x" }])],
  ["INDEX_DAMAGED", "a bad line in the journal", (s) => appended(own(s, "journal"), "\nnonsense\n")],
  ["INDEX_DAMAGED", "a torn journal", (s) => appended(own(s, "journal"), "\n0000")],
  ["INDEX_DAMAGED", "a torn seal", (s) => put(own(s, "seal"), "{")],
  ["DUPLICATE_RUN", "an older copy", (s) => plantRun(s.dir, aRun("b", { ...daysAgo(9), flowName: "other" }))],
  ["STALE_LOCK", "a dead owner's lock", (s) => put(s.at("flow", "b.json.lock"), deadOwner())],
  ["STALE_LOCK", "an empty lock", (s) => old(put(s.at("index.json.lock"), ""))],
  ["STALE_LOCK", "a dead uploader", (s) => put(own(s, "outputs", "a", "log.0123456789ab.lock"), deadOwner())],
  ["LEFTOVER", "a temp file", (s) => backdate(put(s.at("flow", `b.json.${deadPid()}.0a1b.tmp`), "{"), MINUTE)],
  ["LEFTOVER", "trash", (s) => path.dirname(put(own(s, "trash", "item", "file"), ""))],
  ["LEFTOVER", "a served cancel request", (s) => put(own(s, "cancel", "b.cancel"), { delivered: true })],
  ["LEFTOVER", "an ended run's scratch", (s) => path.dirname(put(own(s, "scratch", "b", "file"), ""))],
  ["LEFTOVER", "a workspace removed by hand", (s) => removed(s.at("ws", "a", "build")) && own(s, "spaces", "a.json")],
  ["UNFINISHED_DELETION", "a tombstone", (s) => put(own(s, "id.b.tombstone"), { dirs: ["flow"] })],
  ["STALE_CLAIM", "a stopped run's claim", (s) => put(own(s, "live", "b.claim"), deadOwner())],
  ["ORPHAN", "outputs without a run", (s) => path.dirname(put(own(s, "outputs", "x", "log.out"), ""))],
  ["ORPHAN", "scratch without a run", (s) => path.dirname(put(own(s, "scratch", "x", "file"), ""))],
  ["ORPHAN", "a log without a run", (s) => put(own(s, "live", "x.log"), "")],
  ["ORPHAN", "a process marker without a run", (s) => put(own(s, "tracked", "x.json"), { keepers: [] })],
  ["ORPHAN", "a holder without a run", (s) => put(own(s, "holders", "0123", "x"), "")],
  ["ORPHAN", "an old cancel request without a run", (s) => old(put(own(s, "cancel", "x.cancel"), {}))],
  ["ORPHAN", "a trace without a run", (s) => old(put(s.at("flow", "x.trace.jsonl"), "{}\n"))],
  ["ORPHAN", "a context without a run", (s) => old(path.dirname(put(s.at("ctx", "x", "file"), "")))],
  ["ORPHAN", "workspaces without a run", (s) => old(path.dirname(put(s.at("ws", "x", "file"), "")))],
];

const FOR_A_PERSON = [
  ["DAMAGED_RUN", "a torn run", (s) => put(s.at("flow", "a.json"), '{"runId": "a", ')],
  ["DAMAGED_RUN", "an empty run", (s) => put(s.at("flow", "c.json"), "")],
  ["DAMAGED_RUN", "a run under another's name", (s) => put(s.at("flow", "c.json"), aRun("b"))],
  ["DAMAGED_RUN", "a run without a date", (s) => put(s.at("flow", "c.json"), { ...aRun("c"), updatedAt: "today" })],
  ["DAMAGED_RUN", "a torn second copy", (s) => put(s.at("other", "b.json"), "{")],
  ["DAMAGED_RUN", "a link for a run", (s) => link(s.at("flow", "c.json"))],
  ["DAMAGED_RUN", "a FIFO", (s) => execFileSync("mkfifo", [s.at("flow", "c.json")]) && s.at("flow", "c.json")],
  ["STRAY_FILE", "a copy made by a file manager", (s) => put(s.at("flow", "b copy.json"), aRun("b"))],
  ["STRAY_FILE", "another program's lock file", (s) => old(put(s.at("yarn.lock"), "# yarn"))],
  ["STRAY_FILE", "another program's temp file", (s) => old(put(s.at("flow", `report.${deadPid()}.01.tmp`), "x"))],
  ["STRAY_FILE", "a linked flow folder", (s) => link(s.at("linked"))],
  ["STRAY_FILE", "a linked context", (s) => link(s.at("ctx", "b"))],
  ["STRAY_FILE", "a linked trace", (s) => link(s.at("flow", "b.trace.jsonl"))],
  ["STRAY_FILE", "a linked output", (s) => link(own(s, "outputs", "a", "more.out"))],
  ["STRAY_FILE", "linked outputs of no run", (s) => link(own(s, "outputs", "x"))],
  ["STRAY_FILE", "a linked trash", (s) => link(own(s, "trash"))],
  ["STRAY_FILE", "a folder in a flow", (s) => path.dirname(put(s.at("flow", "c.json", "file"), ""))],
  ["STRAY_FILE", "an unknown file of ours", (s) => put(own(s, "config.json"), {})],
  ["STRAY_FILE", "a trace in another flow", (s) => put(s.at("other", "b.trace.jsonl"), "{}\n")],
  ["TORN_EVENT", "a torn line", (s) => appended(s.at("flow", "a.trace.jsonl"), '{"st\n{}\n')],
  ["TORN_EVENT", "a torn last line", (s) => appended(s.at("flow", "a.trace.jsonl"), '{"st')],
  ["CONFIG_INVALID", "a misspelt limit", (s) => put(own(s, "config.jsonc"), { retention: { maxkeep: 1 } })],
  ["DAMAGED_RECORD", "a torn cancel request", (s) => put(own(s, "cancel", "a.cancel"), "{")],
  ["DAMAGED_RECORD", "a torn process marker", (s) => put(own(s, "tracked", "b.json"), "{")],
  ["DAMAGED_RECORD", "a torn list of workspaces", (s) => put(own(s, "spaces", "a.json"), "{")],
  ["CONFIG_INVALID", "a torn setting", (s) => put(own(s, "settings", "limits.json"), '{"a":')],
  ["FORMAT_TOO_NEW", "a newer format", (s) => put(own(s, "format"), { version: 99 })],
  ["SET_ASIDE", "a file that was set aside", (s) => put(own(s, "damaged", "c.json.0123.kept"), "{")],
  ["ABANDONED_RUN", "a dead owner's run", (s) => abandon(s, "a")[0]],
];

describe.each(BOTH)("%s", (_, open) => {
  test("a healthy store has no problems, and progress counts its runs", async () => {
    const store = await healthy(open);
    await store.claimRun("a");
    await store.requestCancel("yet-to-start");
    put(store.at("flow", ".DS_Store"), "");
    const steps = [];
    expect(await problemsOf(store, { onProgress: (step) => steps.push(step) })).toEqual([]);
    expect(steps.at(-1)).toEqual({ done: 2, total: 2 });
  });

  test("a store that does not exist has none, and is not made by a repair", async () => {
    const store = await open();
    expect([await problemsOf(store, { repair: true }), fs.existsSync(store.dir)]).toEqual([[], false]);
  });
});

test.each(MENDABLE)("%s: %s is named without a write, and mended by a repair", async (code, _, harm) => {
  const store = await healthy();
  const found = { code, path: harm(store), message: expect.stringContaining("repair"), repairable: true };
  const before = fingerprint(store.dir);
  expect(await problemsOf(await asyncStore(store.dir, { readOnly: true }))).toMatchObject([
    { ...found, repaired: false },
  ]);
  expect(fingerprint(store.dir)).toEqual(before);
  expect(await problemsOf(store, { repair: true })).toMatchObject([{ ...found, repaired: true }]);
  expect(await problemsOf(store)).toEqual([]);
  expect(store.readOutput("a", "log").text).toBe("text");
});

test.each(FOR_A_PERSON)("%s: %s is named, and left as it is by a repair and a prune", async (code, _, harm) => {
  const store = await healthy();
  const file = harm(store);
  const { ino, ctimeMs } = fs.lstatSync(file);
  const found = { code, path: file, repairable: false, repaired: false };
  expect((await problemsOf(store, { repair: true })).filter(({ repaired }) => !repaired)).toMatchObject([found]);
  if (code !== "CONFIG_INVALID" && code !== "FORMAT_TOO_NEW") store.prune();
  expect(await problemsOf(store)).toMatchObject([found]);
  expect(fs.lstatSync(file)).toMatchObject({ ino, ctimeMs });
  expect(fs.existsSync(own(store, "outputs", "a", "log.out"))).toBe(true);
});

test("a lock's finding names its owner, dead or holding on for minutes", async () => {
  const store = await healthy();
  const [dead, { pid }] = [deadOwner(), await sleeper()];
  put(store.at("flow", "a.json.lock"), dead);
  const stat = fs.readFileSync(`/proc/${pid}/stat`, "utf8");
  const [start, ts] = [stat.slice(stat.lastIndexOf(")") + 2).split(" ")[19], Date.now() - 5 * MINUTE];
  const lock = store.at("flow", "b.json.lock");
  withLockSync(lock, () => edited(lock, (record) => ({ ...record, pid, thread: pid, start, ts, token: "01" })));
  expect(await problemsOf(store, { repair: true })).toMatchObject([
    { code: "STALE_LOCK", message: expect.stringContaining(`pid ${dead.pid}`), repaired: true },
    { code: "LOCK_HELD", message: expect.stringContaining(`pid ${pid}`), repaired: false },
  ]);
});

test("checkpoints that no longer fit their run, and a newer copy that loses, are set aside and not removed", async () => {
  const store = await healthy();
  const [file, log] = abandon(store, "a");
  const kept = [fs.readFileSync(log, "utf8"), fs.readFileSync(plantRun(store.dir, aRun("b"), ""), "utf8")];
  edited(file, (run) => ({ ...run, status: "paused" }));
  const codes = (await problemsOf(store, { repair: true })).map(({ code, repaired }) => repaired && code);
  expect(codes).toEqual(["DUPLICATE_RUN", "LOG_MISMATCH", "STALE_CLAIM"]);
  const left = await problemsOf(store);
  expect(left.map((problem) => [problem.code, fs.readFileSync(problem.path, "utf8")])).toEqual(
    kept.map((text) => ["SET_ASIDE", text]),
  );
});

test("a gone run's workspace stays while a process works in it, and the finding says which", async () => {
  const store = await healthy();
  const user = await sleeper({ cwd: store.at("ws", "a", "build") });
  removed(store.at("flow", "a.json"));
  for (const way of [
    ["ws", "a"],
    ["ctx", "a"],
    ["flow", "a.trace.jsonl"],
  ])
    old(store.at(...way));
  const remaining = (await problemsOf(store, { repair: true })).filter(({ repaired }) => !repaired);
  expect(remaining).toMatchObject([{ code: "ORPHAN", message: expect.stringContaining(`pid ${user.pid}`) }]);
  await user.end();
  old(store.at("ws", "a"));
  await store.verify({ repair: true });
  expect([await problemsOf(store), fs.readdirSync(store.at("ws"))]).toEqual([[], []]);
});

test("folders that taskflow has just made for a run that it then saves are no orphans", async () => {
  const store = await healthy(asyncStore);
  put(store.at("ctx", "new", "tree.json"), "{}");
  const verifying = problemsOf(store, { repair: true });
  await new Promise((resolve) => setTimeout(resolve, 300));
  await store.saveRun(aRun("new"));
  expect([await verifying, fs.existsSync(store.at("ctx", "new", "tree.json"))]).toEqual([[], true]);
});

test("taskflow's sample store lacks only its flat run in the index, and is whole after a repair", async () => {
  const dir = newRunsDir();
  fs.cpSync(new URL("../../fixtures/taskflow-sample/dot-pi/taskflows/runs", import.meta.url), dir, { recursive: true });
  const store = syncStore(dir);
  expect(await problemsOf(store, { repair: true })).toMatchObject([{ code: "UNINDEXED_RUN", repaired: true }]);
  expect([await problemsOf(store), (await storedIds(store)).length]).toEqual([[], 9]);
});

test("a read-only store refuses a repair, and bad options are refused", async () => {
  const store = syncStore((await healthy()).dir, { readOnly: true });
  const calls = [{ repair: true }, { fix: true }, { repair: "yes" }, { signal: AbortSignal.abort() }];
  const errors = await Promise.all(calls.map((options) => failureOf(() => store.verify(options))));
  expect(errors.map(({ code }) => code)).toEqual(["READ_ONLY", "INVALID_ARGUMENT", "INVALID_ARGUMENT", "ABORTED"]);
});
