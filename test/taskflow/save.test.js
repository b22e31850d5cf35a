import fs from "node:fs";
import path from "node:path";
import { describe, expect, test, vi } from "vitest";
import { listRuns, loadRun, newRunId, safeFlowDirName, saveFlow, saveRun } from "../../src/taskflow/index.js";
import { codeOf, put } from "../support/kit.js";
import { aProject, elsewhere, failing, IS_POSIX, KEEP_ALL, NOT_FILES, putLink } from "../support/project.js";

const readJson = (file) => JSON.parse(fs.readFileSync(file, "utf8"));
const ids = (cwd) => listRuns(cwd, Infinity).map((run) => run.runId);

test("a run is saved as it was given, with only updatedAt changed, and on a copy", () => {
  const { cwd, inRuns, state } = aProject();
  const odd = { status: "novel", createdAt: undefined, labels: [1], pinned: "no", finalOutput: null, text: "\ud83d\0" };
  const run = Object.freeze(state("job", { ...odd, updatedAt: 1, args: JSON.parse('{"__proto__":{"a":1}}') }));
  const before = Date.now();
  expect(saveRun(run, KEEP_ALL)).toBeUndefined();
  const loaded = loadRun(cwd, "job");
  expect(loaded.updatedAt).toBeGreaterThanOrEqual(before);
  const text = JSON.stringify({ ...run, updatedAt: loaded.updatedAt }, null, 2);
  expect([fs.readFileSync(inRuns("flow", "job.json"), "utf8"), JSON.stringify(loaded, null, 2)]).toEqual([text, text]);
  expect(listRuns(cwd)).toEqual([loaded]);
});

test("each save goes to the project that its cwd is in at that moment", () => {
  const { cwd, state } = aProject();
  const below = path.join(cwd, "below");
  saveRun(state("outer", { cwd: below }), KEEP_ALL);
  fs.mkdirSync(path.join(below, ".pi"), { recursive: true });
  saveRun(state("inner", { cwd: below }), KEEP_ALL);
  expect([ids(cwd), ids(below)]).toEqual([["outer"], ["inner"]]);
});

test("a store that was deleted under a running host starts again", () => {
  const { cwd, inFlows, state } = aProject();
  for (const runId of ["first", "second"]) {
    fs.rmSync(inFlows(), { recursive: true, force: true });
    expect(ids(cwd)).toEqual([]);
    saveRun(state(runId), KEEP_ALL);
    expect(ids(cwd)).toEqual([runId]);
  }
});

test("a host that visits many projects finds each as it left it", () => {
  const { top, state } = aProject();
  const projects = Array.from({ length: 40 }, (_, n) => path.join(top, `p${n}`));
  for (const cwd of projects) fs.mkdirSync(path.join(cwd, ".pi"), { recursive: true });
  for (const cwd of projects) saveRun(state(path.basename(cwd), { cwd }), KEEP_ALL);
  expect(projects.flatMap(ids)).toEqual(projects.map((cwd) => path.basename(cwd)));
});

test.each(["a b", "../up", "运行", "n".repeat(161), "", undefined, 7])(
  "invalid id %# warns once and writes nothing",
  (id) => {
    const { cwd, inFlows, state, warnings } = aProject();
    for (let second = 0; second < 3; second++) saveRun(state(id));
    expect(warnings).toEqual([{ code: "INVALID_ARGUMENT", message: expect.stringContaining("not saved") }]);
    expect([fs.existsSync(inFlows()), loadRun(cwd, id)]).toEqual([false, null]);
  },
);

test("a run of any flow name is saved in that flow's folder and found without the index", () => {
  const { cwd, inRuns, state } = aProject();
  const names = [
    "",
    " ",
    "..",
    ".runstore",
    "../../x",
    "a\\b",
    "-rf",
    "🚀",
    "\ud800",
    "a\0",
    "ctx",
    "ws",
    "n".repeat(255),
  ];
  const saved = names.map((flowName) => state(newRunId(flowName), { flowName }));
  for (const run of saved) saveRun(run, KEEP_ALL);
  for (const { runId } of saved) expect(runId).toMatch(/-[0-9a-z]+-[0-9a-f]{6}$/);
  fs.rmSync(inRuns("index.json"));
  expect(ids(cwd).sort()).toEqual(saved.map((run) => run.runId).sort());
  for (const { runId, flowName } of saved)
    expect(readJson(inRuns(safeFlowDirName(flowName), `${runId}.json`)).runId).toBe(runId);
});

test.each([".", ".a", "index", "__proto__", "a.json", "a.lock", "n".repeat(160)])(
  "odd id %# is a run like any other",
  (id) => {
    const { cwd, state } = aProject();
    saveRun(state(id), KEEP_ALL);
    expect([ids(cwd), loadRun(cwd, id).runId]).toEqual([[id], id]);
  },
);

test.each([
  [{ flowName: "index.json" }, "NAME_CONFLICT"],
  [{ flowName: "index.json.lock" }, "NAME_CONFLICT"],
  [{ flowName: "n".repeat(256) }, "LIMIT_EXCEEDED"],
  [{ flowName: undefined }, "INVALID_ARGUMENT"],
  [{ cwd: undefined }, "INVALID_ARGUMENT"],
  [{ args: { big: 1n } }, "INVALID_ARGUMENT"],
])("unsavable state %# is refused, and the old one stays", (fields, code) => {
  const { cwd, state } = aProject();
  saveRun(state("job", { note: "old" }), KEEP_ALL);
  expect(codeOf(() => saveRun(state("job", fields), KEEP_ALL))).toBe(code);
  expect(listRuns(cwd).map((run) => run.note)).toEqual(["old"]);
});

test("a run saved under another flow moves there with its trace", () => {
  const { cwd, inRuns, state } = aProject();
  saveRun(state("job", { flowName: "z" }), KEEP_ALL);
  put(inRuns("z", "job.trace.jsonl"), "{}\n");
  saveRun(state("job", { flowName: "a" }), KEEP_ALL);
  expect(fs.readdirSync(inRuns("a")).sort()).toEqual(["job.json", "job.trace.jsonl"]);
  expect([fs.existsSync(inRuns("z", "job.json")), loadRun(cwd, "job").flowName]).toEqual([false, "a"]);
});

test("taskflow sees a new run and a new status in index.json as soon as the save returns", () => {
  const { inRuns, plant, state } = aProject();
  plant("earlier");
  for (const status of ["running", "failed"]) {
    saveRun(state("job", { status }), KEEP_ALL);
    const listed = readJson(inRuns("index.json")).map((entry) => `${entry.relPath} ${entry.status}`);
    expect(listed.sort()).toEqual(["flow/earlier.json completed", `flow/job.json ${status}`]);
  }
});

test.each([
  ["", "completed failed paused blocked flow"],
  ["power", "running completed failed paused blocked flow"],
  ["process", ""],
])(
  "with RUNSTORE_DURABILITY=%s, these are synced before their rename and their folder after it: %s",
  (setting, synced) => {
    const { cwd, state } = aProject();
    vi.stubEnv("RUNSTORE_DURABILITY", setting);
    saveRun(state("job"), KEEP_ALL);
    let steps;
    for (const name of ["fsyncSync", "fdatasyncSync", "renameSync"]) {
      const real = fs[name];
      vi.spyOn(fs, name).mockImplementation((...args) => {
        if (name !== "renameSync") steps += fs.fstatSync(args[0]).isFile() ? "file " : "folder ";
        else if (args[1].endsWith("job.json")) steps += "rename ";
        return real(...args);
      });
    }
    const isSynced = (what) => {
      steps = "";
      if (what === "flow") saveFlow(cwd, { name: "job" });
      else saveRun(state("job", { status: what }), KEEP_ALL);
      return steps.includes(process.platform === "win32" ? "file rename file" : "file rename folder");
    };
    expect(["running", "completed", "failed", "paused", "blocked", "flow"].filter(isSynced).join(" ")).toBe(synced);
  },
);

test.each([
  ["openSync", "EMFILE", "IO_ERROR"],
  ["writeSync", "ENOSPC", "DISK_FULL"],
  ["renameSync", "EIO", "IO_ERROR"],
  ["openSync", "EROFS", "READ_ONLY"],
])("when %s fails with %s, the save says so, the old state stays and the next save works", (step, errno, code) => {
  const { cwd, inRuns, state } = aProject();
  saveRun(state("job", { note: "old" }), KEEP_ALL);
  const mend = failing(step, errno);
  const failure = expect.objectContaining({ code, operation: "saveRun", runId: "job" });
  expect(() => saveRun(state("job", { note: "lost" }), KEEP_ALL)).toThrow(failure);
  mend();
  expect([loadRun(cwd, "job").note, fs.readdirSync(inRuns("flow"))]).toEqual(["old", ["job.json"]]);
  saveRun(state("job", { note: "new" }), KEEP_ALL);
  expect(listRuns(cwd).map((run) => run.note)).toEqual(["new"]);
});

test("a disk without hard links takes saves", () => {
  const { cwd, state } = aProject();
  failing("linkSync", "ENOTSUP");
  saveRun(state("job"), KEEP_ALL);
  expect(ids(cwd)).toEqual(["job"]);
});

describe.runIf(IS_POSIX)("on a POSIX file system", () => {
  test("a disk that fills in the middle of a run keeps the old one", () => {
    const { cwd, state } = aProject();
    saveRun(state("job", { note: "old" }), KEEP_ALL);
    const body = `try { store.saveRun({ ...input, note: "x".repeat(100_000) }); } catch (error) { return error.code; }`;
    expect(elsewhere(body, state("job"), { ulimit: "-f 16" }).value).toBe("DISK_FULL");
    expect(loadRun(cwd, "job").note).toBe("old");
  });

  const PLACES =
    words(`flow flow/job.json index.json .runstore .runstore/format .runstore/journal .runstore/config.jsonc
    .runstore/live .runstore/moves ctx ws`);
  const INTRUDERS = {
    ...NOT_FILES,
    "a link to a file outside": (at, outside) => putLink(at, outside("victim")),
    "a link to a folder outside": (at, outside) => putLink(at, outside()),
    "a dangling link": (at, outside) => putLink(at, outside("new")),
  };

  test.each(Object.keys(INTRUDERS))("with %s anywhere, a save is whole or refused, and stays inside", (kind) => {
    for (const place of PLACES) {
      const { cwd, inRuns, outside, plant, state } = aProject();
      put(outside("victim"), "keep");
      plant("other", { flowName: "other" });
      INTRUDERS[kind](inRuns(place), outside);
      const code = codeOf(() => saveRun(state("job")));
      const saved = code === "nothing was thrown";
      if (!saved)
        expect(code, place).toBe(kind === "a folder" && place === "flow/job.json" ? "IO_ERROR" : "UNSAFE_PATH");
      expect(ids(cwd).sort(), place).toEqual(saved ? ["job", "other"] : ["other"]);
      expect([fs.readdirSync(outside()), fs.readFileSync(outside("victim"), "utf8")], place).toEqual([
        ["victim"],
        "keep",
      ]);
    }
  });

  test("a runs folder that is a link is a store like any other", () => {
    const { cwd, inRuns, outside, state } = aProject();
    putLink(inRuns(), outside());
    saveRun(state("job"), KEEP_ALL);
    expect([ids(cwd), readJson(outside("flow", "job.json")).runId]).toEqual([["job"], "job"]);
  });
});

function words(text) {
  return text.split(/\s+/);
}
