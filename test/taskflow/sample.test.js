// The fixture is a store that taskflow 0.2.4 wrote, with the answers that taskflow gives for it.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { openStore, openStoreSync } from "../../src/index.js";
import * as store from "../../src/taskflow/index.js";
import { aProject, KEEP_ALL } from "../support/project.js";

const SAMPLE = new URL("../fixtures/taskflow-sample/", import.meta.url);
const readJson = (file) => JSON.parse(fs.readFileSync(file, "utf8"));
const expected = readJson(new URL("expected.json", SAMPLE));
const brief = ({ runId, flowName, status }) => ({ runId, flowName, status });

function theSample() {
  const project = aProject();
  fs.cpSync(new URL("dot-pi", SAMPLE), path.join(project.cwd, ".pi"), { recursive: true });
  const onDisk = ({ runId, flowName }) =>
    readJson(project.inRuns(runId.includes("flat") ? "" : store.safeFlowDirName(flowName), `${runId}.json`));
  return { ...project, runs: expected.listRuns.map(onDisk) };
}

test("the pure functions give taskflow's answers", () => {
  const { listRuns: _runs, listFlows: _flows, ...pure } = expected;
  const functions = { ...store };
  expect(Object.keys(pure)).toEqual(["safeFlowDirName", "validateRunId", "hashInput"]);
  for (const [name, answers] of Object.entries(pure)) {
    for (const [input, answer] of answers) expect(functions[name](...[input].flat())).toBe(answer);
  }
});

test.each(["with", "without"])("the drop-in lists and loads what taskflow does, %s its index", (index) => {
  const { cwd, inRuns, runs, warnings } = theSample();
  if (index === "without") fs.rmSync(inRuns("index.json"));
  expect(store.listRuns(cwd).map(brief)).toEqual(expected.listRuns);
  expect(store.listRuns(cwd)).toStrictEqual(runs);
  expect(runs.map((run) => store.loadRun(cwd, run.runId))).toStrictEqual(runs);
  expect(store.listFlows(cwd).map((flow) => flow.name)).toEqual(expected.listFlows);
  expect(store.readMeta(cwd, "release-notes").value.reuseCount).toBe(1);
  expect(warnings).toEqual([]);
});

test.each([openStore, openStoreSync])("%o lists and loads the same runs", async (open) => {
  const { inRuns, runs } = theSample();
  const opened = await open(inRuns());
  expect((await opened.listRuns()).runs.map(brief)).toEqual(expected.listRuns);
  for (const run of runs) expect(await opened.loadRun(run.runId)).toStrictEqual(run);
  await opened.close();
});

test("index entries are the ones that taskflow wrote, and still are after a save", () => {
  const { cwd, inRuns, state } = theSample();
  const entries = readJson(inRuns("index.json"));
  for (const entry of entries) {
    expect(store.extractIndexEntry(store.loadRun(cwd, entry.runId), entry.relPath)).toStrictEqual(entry);
  }
  store.saveRun(state("new"), KEEP_ALL);
  expect(readJson(inRuns("index.json"))).toEqual(
    expect.arrayContaining(entries.map((entry) => expect.objectContaining(entry))),
  );
});
