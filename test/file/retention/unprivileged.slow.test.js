// Root may do anything, so these run in a child that gives up its privileges, if it has any.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { sleeper } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { plantRun } from "../../support/stores.js";

function openToAll() {
  const home = tempDir();
  fs.chmodSync(home, 0o777);
  const dir = path.join(home, "runs");
  function perform(...args) {
    const env = { ...process.env, TASKFLOW_AGENT_DIR: path.join(home, "agent") };
    const script = path.join(import.meta.dirname, "unprivileged.mjs");
    return JSON.parse(execFileSync(process.execPath, [script, dir, ...args], { env, cwd: home }));
  }
  return { dir, perform };
}

function setModes(modes) {
  for (const [file, mode] of modes) fs.chmodSync(file, mode);
  onTestFinished(() => {
    for (const [file] of modes) fs.chmodSync(file, 0o755);
  });
}

test("read-only and closed folders are removed, although other users' processes cannot be inspected", () => {
  const removed = { removed: true };
  expect(openToAll().perform("read-only folders")).toEqual({ results: [removed, removed], left: [], problems: [] });
});

test.runIf(process.getuid?.() === 0)("a tracked process that cannot be inspected keeps the run's folders", async () => {
  const { pid } = await sleeper();
  expect(openToAll().perform("another user's process", `${pid}`)).toMatchObject({
    hasScratch: true,
    removal: { removed: false, reason: "unknown", detail: expect.stringContaining(`pid ${pid}`) },
  });
});

test("what may not be read is named as that, and nothing of it is taken for an orphan", () => {
  const { dir, perform } = openToAll();
  const [closed, hidden] = [plantRun(dir, aRun("a")), plantRun(dir, aRun("b", { flowName: "hidden" }))];
  const outputs = ["a", "b"].map((id) => put(path.join(dir, ".runstore", "outputs", id, "log.out"), "text"));
  execFileSync("chmod", ["-R", "a+rwX", dir]);
  setModes([closed, path.dirname(hidden)].map((file) => [file, 0]));
  const { problems, pruned } = perform("closed folders");
  expect(new Set(problems.map(({ code }) => code))).toEqual(new Set(["UNREADABLE"]));
  expect(problems.map((problem) => problem.path)).toEqual(expect.arrayContaining([closed, path.dirname(hidden)]));
  expect([pruned.removed, outputs.filter(fs.existsSync)]).toEqual([[], outputs]);
});

test("a store that may not be written to can be verified", () => {
  const { dir, perform } = openToAll();
  const file = put(path.join(dir, "flow", "a.json"), "{");
  setModes([dir, path.dirname(file)].map((folder) => [folder, 0o555]));
  expect(perform("no right to write").problems).toMatchObject([{ code: "DAMAGED_RUN", path: file }]);
});
