// test/fixtures/format-1 is a store as format version 1 leaves it, with a worker killed between two folds.
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openStoreSync } from "../../src/index.ts";
import { aRun, tempDir } from "../support/kit.js";
import { readJson } from "../support/stores.js";

function openFixture() {
  const dir = path.join(tempDir(), "runs");
  fs.cpSync(new URL("../fixtures/format-1", import.meta.url), dir, { recursive: true });
  // Git keeps no times, and the time of this file is its owner's last heartbeat.
  fs.utimesSync(path.join(dir, ".runstore", "live", "killed-1.claim"), 0, 0);
  const store = openStoreSync(dir);
  onTestFinished(() => store.close());
  return store;
}

test("a store of format 1 gives its runs, outputs, events, workspaces and policy", () => {
  const store = openFixture();
  expect(store.listRuns().runs.map((run) => run.runId)).toEqual(["killed-1", "review-1", "Deploy-1"]);
  expect(store.loadRun("Deploy-1")).toEqual({
    runId: "Deploy-1",
    flowName: "deploy app",
    status: "completed",
    labels: { env: "prod" },
    pinned: true,
    phases: { build: { output: "ok" } },
    createdAt: 1_790_000_000_001,
    updatedAt: 1_790_000_001_001,
  });
  expect(store.readOutput("Deploy-1", "Build.log").text).toBe("compiled\n");
  expect([...store.readEvents("Deploy-1")].map(({ event }) => event.kind)).toEqual(["started", "ended"]);
  expect(fs.readFileSync(path.join(store.workspaceDir("review-1", "notes"), "draft.txt"), "utf8")).toBe("draft\n");
  expect(store.getRetention()).toEqual({ maxKeep: 100, statuses: ["completed"] });
});

test("a store of format 1 keeps a dead worker's checkpoints and a waiting cancel request", () => {
  const store = openFixture();
  expect(store.getOwner("killed-1")).toMatchObject({ pid: 4121, host: "build-3", alive: false });
  expect(store.recoverRuns().recovered).toEqual(["killed-1"]);
  const { status, phases, note } = store.loadRun("killed-1");
  expect([status, phases, note]).toEqual(["failed", { a: { output: "one" }, b: { output: "two" } }, undefined]);
  expect(store.claimRun("review-1").signal.reason.message).toContain("not needed");
  expect(store.verify().problems).toEqual([]);
});

const formatPath = (store) => path.join(store.dir, ".runstore", "format");

test("reading leaves a store of format 1 as it is, and after the first write it has a queue and messages", () => {
  const store = openFixture();
  store.listRuns();
  store.verify();
  expect(readJson(formatPath(store))).toEqual({ version: 1 });

  store.enqueue({ runId: "next", flowName: "flow" });
  expect(readJson(formatPath(store))).toEqual({ version: 3 });
  store.sendMessage("next", "go", 1);
  const live = store.claimNext();
  expect(live.receive("go").payload).toBe(1);
  expect(live.finish("completed").runId).toBe("next");
});

test.for([
  ["lost", (file) => fs.rmSync(file)],
  ["empty", (file) => fs.writeFileSync(file, "")],
  ["torn", (file) => fs.writeFileSync(file, '{"vers')],
  ["set back", (file) => fs.writeFileSync(file, '{"version":1}')],
])("a format file that is %s is written anew, stops no owner, and brings no message back", ([, damage]) => {
  const store = openFixture();
  const live = store.claimRun("job", { create: { flowName: "flow" } });
  store.sendMessage("job", "pay");
  live.receive("pay");
  damage(formatPath(store));
  live.finish("paused");
  expect(readJson(formatPath(store))).toEqual({ version: 3 });

  damage(formatPath(store));
  store.saveRun(aRun("job", { status: "paused" }));
  expect(store.listMessages("job")).toEqual([]);
});
