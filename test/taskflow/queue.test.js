// Taskflow's hosts in a store whose queue is in use. They know nothing of it, and see only the five statuses.
import fs from "node:fs";
import { describe, expect, test, vi } from "vitest";
import * as dropIn from "../../src/taskflow/index.js";
import { sleeper } from "../support/children.js";
import { codeOf, DAY } from "../support/kit.js";
import { aProject, DROP_IN, elsewhere } from "../support/project.js";
import { readJson, syncStore } from "../support/stores.js";

/** A project with a run that waits for a message, and one that is queued. */
function withQueue() {
  const project = aProject();
  const store = syncStore(project.inRuns());
  const enqueue = (runId) => store.enqueue({ runId, flowName: "flow", cwd: project.cwd });
  enqueue("waiting");
  store.claimNext().suspend({ message: "approval" });
  enqueue("queued");
  return { ...project, store };
}

const statuses = (runs) => Object.fromEntries(runs.map(({ runId, status }) => [runId, status]));

test("the drop-in lists queued and waiting runs as paused and blocked, and its retention spares them", () => {
  const { cwd, state, inRuns } = withQueue();
  expect(readJson(inRuns(".runstore", "format"))).toEqual({ version: 3 });
  dropIn.saveRun(state("paused", { status: "paused" }));
  vi.spyOn(Date, "now").mockReturnValue(Date.now() + 40 * DAY);
  dropIn.saveRun(state("new"));
  const expected = { queued: "paused", waiting: "blocked", new: "completed" };
  expect(statuses(dropIn.listRuns(cwd))).toEqual(expected);
  expect(statuses(readJson(inRuns("index.json")))).toEqual(expected);
});

test("a queued run that a detached worker has resumed is not handed out for as long as that worker lives", async () => {
  const { cwd, store } = withQueue();
  const worker = await sleeper();
  dropIn.saveRun({ ...dropIn.loadRun(cwd, "queued"), status: "running", detached: true, pid: worker.pid });
  expect([store.claimNext(), store.recoverRuns()]).toEqual([undefined, { recovered: [] }]);
  await worker.end();
  expect(store.claimNext().run.runId).toBe("queued");
});

test("a queued run that a host has ended has left the queue", () => {
  const { cwd, store } = withQueue();
  dropIn.saveRun({ ...dropIn.loadRun(cwd, "queued"), status: "completed" });
  expect([store.claimNext(), store.getSummary("queued").substatus]).toEqual([undefined, undefined]);
});

/** Saves one loaded copy with each status in turn, as a host does. */
function drive(cwd, runId, fields, sequence) {
  const copy = { ...dropIn.loadRun(cwd, runId), ...fields };
  for (const status of sequence.split(" ")) dropIn.saveRun({ ...copy, status, updatedAt: Date.now() + 1 });
}

function handedOut(store) {
  store.recoverRuns();
  return Array.from({ length: 3 }, () => store.claimNext()?.run.runId).filter(Boolean);
}

describe.each([
  ["a host", {}],
  ["a detached worker", { detached: true, pid: process.ppid }],
])("a run that %s has resumed", (_, fields) => {
  test.each([
    "running running",
    "running completed completed",
    "running paused paused",
    "running blocked",
    "failed failed",
  ])("goes to no worker after the saves: %s", (sequence) => {
    const { cwd, store } = withQueue();
    for (const runId of ["queued", "waiting"]) drive(cwd, runId, fields, sequence);
    expect(handedOut(store)).toEqual([]);
    expect(store.listRuns({ substatus: ["queued", "waiting"] }).runs).toEqual([]);
    expect(Object.values(statuses(dropIn.listRuns(cwd)))).toEqual(Array(2).fill(sequence.split(" ").at(-1)));
  });
});

test("a save that leaves the status alone leaves the run in the queue", () => {
  const { cwd, store } = withQueue();
  drive(cwd, "queued", { note: "seen" }, "paused paused");
  expect(store.claimNext().run).toMatchObject({ runId: "queued", note: "seen" });
});

test("a host is refused a run that a worker has taken or finished since it was loaded", () => {
  const { cwd, store } = withQueue();
  const copy = { ...dropIn.loadRun(cwd, "queued"), status: "running" };
  const live = store.claimNext();
  expect(codeOf(() => dropIn.saveRun(copy))).toBe("RUN_CLAIMED");
  live.finish("completed");
  expect(codeOf(() => dropIn.saveRun(copy))).toBe("CONDITION_FAILED");
  expect(store.loadRun("queued").status).toBe("completed");
});

test("a host can take over the run of a worker that has died", () => {
  const { cwd, store, inRuns } = withQueue();
  const body = `
    const { openStoreSync } = await import(${JSON.stringify(new URL("index.js", DROP_IN).href)});
    openStoreSync(input).claimNext();
    process.exit(1);`;
  elsewhere(body, inRuns());
  const copy = dropIn.loadRun(cwd, "queued");
  expect(copy.status).toBe("running");
  for (const step of [1, 2]) dropIn.saveRun({ ...copy, step });
  expect([handedOut(store), store.loadRun("queued").step]).toEqual([[], 2]);
});

test.each(["running running completed", "paused paused"])(
  "a copy under a new id is not of the queue: %s",
  (sequence) => {
    const { cwd, store } = withQueue();
    const request = [{ flowName: "flow", cwd, due: new Date(5) }, { key: "once" }];
    const { runId } = store.enqueue(...request).run;
    drive(cwd, runId, { runId: "copy" }, sequence);
    expect(store.loadRun("copy").$runstore).toBeUndefined();
    expect([store.loadRun("copy").due, store.enqueue(...request).run.runId]).toEqual([new Date(5), runId]);
    expect(handedOut(store)).toEqual(["queued", runId]);
  },
);

test("after going back to taskflow and returning, the queue is as the run files say", () => {
  const { store, inRuns } = withQueue();
  store.close();
  for (const name of [".runstore", "index.json"]) fs.rmSync(inRuns(name), { recursive: true, force: true });
  const again = syncStore(inRuns());
  expect([again.claimNext().run.runId, again.claimNext()]).toEqual(["queued", undefined]);
  expect(readJson(inRuns(".runstore", "format"))).toEqual({ version: 3 });
});
