import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { expect, test, vi } from "vitest";
import { openStoreSync } from "../../src/index.js";
import * as store from "../../src/taskflow/index.js";
import { backdate, DAY, put } from "../support/kit.js";
import { aProject, KEEP_ALL } from "../support/project.js";

const daysAgo = (days) => ({ updatedAt: Date.now() - days * DAY });

/** Saves a running run, which gives retention its turn, and returns the other runs that are left, newest first. */
function keptAfterSave({ cwd, state }, options) {
  store.saveRun(state("saver", { flowName: "saver", status: "running" }), options);
  return store.listRuns(cwd, Infinity).flatMap((run) => (run.runId === "saver" ? [] : run.runId));
}

/** Runs aged 1, 10 and 40 days. */
function threeAges(stored) {
  const project = aProject();
  for (const days of [1, 10, 40]) project.plant(`d${days}`, daysAgo(days));
  if (stored) put(project.inRuns(".runstore", "config.jsonc"), { retention: stored });
  return project;
}

test("by default the newest 100 runs that are not running stay", () => {
  const project = aProject();
  const ids = Array.from({ length: 103 }, (_, age) => `r${age}`);
  for (const [age, id] of ids.entries()) project.plant(id, daysAgo(age / 100));
  project.plant("active", { ...daysAgo(2), status: "running" });
  expect(keptAfterSave(project)).toEqual([...ids.slice(0, store.DEFAULT_KEPT_RUNS), "active"]);
});

test("a save deletes up to 64 runs before it returns, and the next save goes on", () => {
  const project = aProject();
  for (let age = 1; age <= 100; age++) project.plant(`r${age}`, daysAgo(age / 100));
  expect([1, 2].map(() => keptAfterSave(project, { maxKeep: 5 }).length)).toEqual([36, 5]);
});

test("by default every run over 30 days old goes unless it is running, in silence and with no minimum kept", () => {
  const project = aProject();
  for (const status of ["completed", "failed", "paused", "blocked", "running"]) {
    project.plant(status, { ...daysAgo(store.DEFAULT_RUN_AGE_DAYS + 1), status });
  }
  expect([keptAfterSave(project), project.warnings]).toEqual([["running"], []]);
});

test.each([
  [undefined, KEEP_ALL, "d1 d10 d40"],
  [undefined, { maxKeep: 1 }, "d1"],
  [undefined, { maxKeep: 0 }, "d1 d10"],
  [undefined, { maxKeep: undefined, maxAgeDays: null }, "d1 d10"],
  [undefined, { maxKeep: Infinity, maxAgeDays: Infinity }, "d1 d10 d40"],
  [{ maxAgeDays: 5 }, undefined, "d1"],
  [{ maxAgeDays: 0 }, {}, "d1 d10 d40"],
  [{ maxAgeDays: 5 }, { maxAgeDays: 20 }, "d1 d10"],
  [{ maxAgeDays: 5, maxKeep: 1 }, KEEP_ALL, "d1 d10 d40"],
  [{ maxKeep: 1 }, { maxAgeDays: 0 }, "d1"],
])("with the stored policy %j and the options %j, %s stay", (stored, options, kept) => {
  expect(keptAfterSave(threeAges(stored), options).join(" ")).toBe(kept);
});

test.each([-1, Number.NaN, "soon", 0.5])(
  "a maxKeep of %s saves the run, removes none by count, and warns",
  (maxKeep) => {
    const project = threeAges();
    expect(keptAfterSave(project, { maxKeep, maxAgeDays: 0 })).toHaveLength(3);
    expect(project.warnings).toEqual([{ code: "INVALID_ARGUMENT", message: expect.stringContaining("maxKeep") }]);
  },
);

/** Taskflow's index names "listed" and "flat-listed", and not the two others. All four are old. */
function partlyIndexed() {
  const project = aProject();
  const rows = ["flow/listed", "flat-listed", "flow/restored", "flat"].map((name) => {
    const run = project.state(path.basename(name), daysAgo(40));
    put(project.inRuns(`${name}.json`), run);
    return store.extractIndexEntry(run, `${name}.json`);
  });
  put(project.inRuns("index.json"), rows.slice(0, 2));
  return project;
}

test.each([
  [undefined, "flat restored"],
  [{ maxKeep: 100, maxAgeDays: 30 }, "flat"],
])("with the options %j, of the runs that taskflow's index does not name %s stay, pass after pass", (options, kept) => {
  const project = partlyIndexed();
  expect(keptAfterSave(project, options).sort().join(" ")).toBe(kept);
  // The index is ours by now, and names them.
  vi.spyOn(Date, "now").mockReturnValue(Date.now() + DAY);
  store.saveRun(project.state("bait"), KEEP_ALL);
  vi.spyOn(Date, "now").mockReturnValue(Date.now() + 31 * DAY);
  expect(keptAfterSave(project, options).sort().join(" ")).toBe(kept);
});

test("such a run uses no place, and is like any other once it is saved or a policy is stored", () => {
  const project = partlyIndexed();
  put(project.inRuns("new.json"), project.state("new"));
  expect(keptAfterSave(project, { maxKeep: 3, maxAgeDays: 0 })).toHaveLength(5);
  store.saveRun(project.state("new"), KEEP_ALL);
  vi.spyOn(Date, "now").mockReturnValue(Date.now() + 31 * DAY);
  expect(keptAfterSave(project).sort()).toEqual(["flat", "restored"]);
  put(project.inRuns(".runstore", "config.jsonc"), { retention: { maxAgeDays: 30 } });
  vi.spyOn(Date, "now").mockReturnValue(Date.now() + DAY);
  expect(keptAfterSave(project)).toEqual([]);
});

test("a save with retention off does not use up its turn, and one with it on does", () => {
  const project = threeAges();
  keptAfterSave(project, KEEP_ALL);
  expect(keptAfterSave(project)).toEqual(["d1", "d10"]);
  expect(keptAfterSave(project, { maxKeep: 1 })).toEqual(["d1", "d10"]);
});

test("a run goes with all that is its own, and from taskflow's index", () => {
  const project = aProject();
  const { cwd, inRuns, plant } = project;
  plant(".old", { ...daysAgo(40), flowName: "old" });
  put(store.traceFilePath(inRuns(), "old", ".old"), "{}\n");
  put(inRuns("ctx", ".old", "tree.json"), "{}");
  put(inRuns("ws", "_old", "build", "file"), "");
  for (const record of ["cancel", "processes"])
    put(path.join(store.detachedControlDir(cwd), `.old.${record}.json`), "{}");
  store.listRuns(cwd);
  store.saveRun(project.state("new"));
  const places = [inRuns("old"), inRuns("ctx", ".old"), inRuns("ws", "_old"), store.detachedControlDir(cwd)];
  expect(places.filter(fs.existsSync)).toEqual([]);
  expect(JSON.parse(fs.readFileSync(inRuns("index.json"), "utf8")).map((entry) => entry.runId)).toEqual(["new"]);
});

test("a run that names another project as its cwd cannot have that project's control records removed", () => {
  const project = aProject();
  fs.mkdirSync(project.outside(".pi"));
  project.plant("old", { ...daysAgo(40), cwd: project.outside() });
  const theirs = put(path.join(store.detachedControlDir(project.outside()), "old.cancel.json"), "{}");
  expect([keptAfterSave(project), fs.existsSync(theirs)]).toEqual([[], true]);
});

test("a run that was pinned through the other API stays", () => {
  const project = threeAges();
  const opened = openStoreSync(project.inRuns());
  opened.saveRun({ ...opened.loadRun("d40"), pinned: true }, { keepUpdatedAt: true });
  opened.close();
  expect(keptAfterSave(project, { maxAgeDays: 5 })).toEqual(["d1", "d40"]);
});

test("taskflow's temp files are cleared once their writer is dead", () => {
  const project = threeAges();
  const tempOf = (pid) => put(project.inRuns("flow", `d1.json.${pid}.00c0ffee.tmp`), "{");
  const files = [backdate(tempOf(spawnSync(process.execPath, ["-v"]).pid), DAY), tempOf(process.ppid)];
  keptAfterSave(project);
  expect(files.map(fs.existsSync)).toEqual([false, true]);
});

/** Adds old runs that `openStore` has written: a bare one, one with a `cwd`, and one with all of taskflow's fields. */
function withForeignRuns(project) {
  const opened = openStoreSync(project.inRuns());
  const { def, ...noDefinition } = project.state("with-cwd");
  for (const run of [{ runId: "bare", flowName: "flow", status: "paused" }, noDefinition, project.state("lookalike")]) {
    opened.saveRun({ ...run, ...daysAgo(50) }, { keepUpdatedAt: true });
  }
  opened.close();
  return project;
}

test.each([undefined, { maxKeep: 2, maxAgeDays: 30 }])(
  "the options %j neither count nor remove other programs' runs",
  (options) => {
    const project = aProject();
    for (const runId of ["own-1", "own-2"]) store.saveRun(project.state(runId), KEEP_ALL);
    withForeignRuns(project);
    const all = ["bare", "lookalike", "own-1", "own-2", "with-cwd"];
    expect(keptAfterSave(project, options).sort()).toEqual(all);

    // A copy of the store has the same runs in files that its index does not describe.
    const copy = aProject();
    fs.cpSync(project.inRuns(), copy.inRuns(), { recursive: true });
    vi.spyOn(Date, "now").mockReturnValue(Date.now() + 40 * DAY);
    expect(keptAfterSave(copy, options).sort()).toEqual(["bare", "lookalike", "with-cwd"]);
  },
);

test("without an index, a run is taskflow's if it has a `cwd` and a `def`, and none of the store's own data", () => {
  const project = aProject();
  const runs = {
    own: {},
    "no-cwd": { cwd: undefined },
    "no-def": { def: undefined },
    claimed: { $runstore: { metrics: {} } },
  };
  for (const [runId, fields] of Object.entries(runs)) project.plant(runId, { ...daysAgo(40), ...fields });
  expect(keptAfterSave(project).sort()).toEqual(["claimed", "no-cwd", "no-def"]);
});

test.each([
  [{ maxAgeDays: 5, minKeep: 0 }, undefined, "bare d1"],
  [{ maxAgeDays: 5 }, undefined, "bare d1 lookalike with-cwd"],
  [{ maxAgeDays: 60, minKeep: 0 }, { maxAgeDays: 5 }, "bare d1 lookalike with-cwd"],
])(
  "the stored policy %j, with the options %j, takes no more of other programs' runs than it says",
  (stored, options, kept) => {
    const project = withForeignRuns(threeAges());
    put(project.inRuns(".runstore", "config.jsonc"), { retention: stored });
    expect(keptAfterSave(project, options).sort().join(" ")).toBe(kept);
  },
);
