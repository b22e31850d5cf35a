// Taskflow's hosts in a store whose queue is in use. They know nothing of it, and see only the five statuses.
import fs from "node:fs";
import { expect, test, vi } from "vitest";
import * as dropIn from "../../src/taskflow/index.js";
import { sleeper } from "../support/children.js";
import { DAY } from "../support/kit.js";
import { aProject } from "../support/project.js";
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

test("after going back to taskflow and returning, the queue is as the run files say", () => {
  const { store, inRuns } = withQueue();
  store.close();
  for (const name of [".runstore", "index.json"]) fs.rmSync(inRuns(name), { recursive: true, force: true });
  const again = syncStore(inRuns());
  expect([again.claimNext().run.runId, again.claimNext()]).toEqual(["queued", undefined]);
  expect(readJson(inRuns(".runstore", "format"))).toEqual({ version: 3 });
});
