import fs from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { listRuns, loadRun, loadRunDiagnosed, saveRun } from "../../src/taskflow/index.js";
import { put } from "../support/kit.js";
import {
  aProject,
  elsewhere,
  failing,
  IS_POSIX,
  KEEP_ALL,
  NOT_FILES,
  putLink,
  unprivileged,
} from "../support/project.js";

const ids = (cwd, limit) => listRuns(cwd, limit).map((run) => run.runId);

/** Runs a, b and c, newest first. */
function threeRuns() {
  const project = aProject();
  const [a, b, c] = ["a", "b", "c"].map((runId, age) => project.plant(runId, { updatedAt: 1000 - age }));
  return { ...project, a, b, c };
}

test("reading a store that does not exist creates nothing", () => {
  const { cwd, inFlows } = aProject();
  expect([listRuns(cwd), loadRun(cwd, "job")]).toEqual([[], null]);
  expect(loadRunDiagnosed(cwd, "job")).toMatchObject({ ok: false, reason: "missing", path: "job" });
  expect(fs.existsSync(inFlows())).toBe(false);
});

test.each([
  [undefined, 20],
  [1, 1],
  [2.9, 2],
  ["3", 3],
  [Infinity, 25],
  [Number.MAX_SAFE_INTEGER, 25],
  [0, 0],
  [0.5, 0],
  [-1, 0],
  [-Infinity, 0],
  [Number.NaN, 0],
  [null, 0],
])("a limit of %s gives the newest %d", (limit, count) => {
  const { cwd, plant } = aProject();
  const all = Array.from({ length: 25 }, (_, age) => `r${age}`);
  for (const [age, runId] of all.entries()) plant(runId, { updatedAt: 1000 - age });
  expect(ids(cwd, limit)).toEqual(all.slice(0, count));
});

test("each call gives fresh objects", () => {
  const { cwd } = threeRuns();
  listRuns(cwd)[0].phases.added = 1;
  loadRun(cwd, "a").phases.added = 1;
  expect([listRuns(cwd)[0].phases, loadRun(cwd, "a").phases]).toEqual([{}, {}]);
});

test("a poller sees files come, change and go behind the store's back", () => {
  const { cwd, plant, a } = threeRuns();
  expect(ids(cwd)).toEqual(["a", "b", "c"]);
  plant("new", { flowName: "other", updatedAt: 2000 });
  fs.rmSync(a);
  expect(ids(cwd)).toEqual(["new", "b", "c"]);
  plant("c", { updatedAt: 3000 });
  expect(ids(cwd)).toEqual(["c", "new", "b"]);
  plant("c", { updatedAt: 1 });
  expect(ids(cwd, 2)).toEqual(["new", "b"]);
});

test("polling a store at rest lists no folder, and still misses no change", async () => {
  const { cwd, inRuns, plant, state, a, b } = threeRuns();
  const readdir = vi.spyOn(fs, "readdirSync");
  const atRest = () =>
    vi.waitFor(() => {
      readdir.mockClear();
      listRuns(cwd);
      expect(readdir).not.toHaveBeenCalled();
    }, 60_000);
  const changes = [
    [() => plant("d", { updatedAt: 5 }), "a b c d"],
    [() => put(inRuns("flat.json"), state("flat", { updatedAt: 4 })), "a b c d flat"],
    [() => fs.rmSync(a), "b c d flat"],
    [() => put(b, "{"), "c d flat"],
    [() => plant("b", { updatedAt: 1 }), "c d flat b"],
  ];
  for (const [change, listed] of changes) {
    await atRest();
    change();
    expect(ids(cwd).join(" ")).toBe(listed);
  }
});

describe.each(["before", "after"])("a file that is spoilt %s the first listing", (when) => {
  const writing = (content) => (file) => put(file, content);
  const SPOILERS = {
    "a torn run": writing('{"runId": "a", "sta'),
    "an empty file": writing(""),
    "NUL bytes": writing("\0".repeat(400)),
    "a bare null": writing("null"),
    "a file over the limit": (file) => fs.truncateSync(file, 2 ** 28 + 1),
    ...(IS_POSIX && { "a FIFO": NOT_FILES["a FIFO"] }),
  };

  test.each(Object.keys(SPOILERS))("as %s uses no slot, is unparseable, and is warned of once", (kind) => {
    const { cwd, a, warnings } = threeRuns();
    if (when === "after") listRuns(cwd);
    SPOILERS[kind](a);
    for (let poll = 0; poll < 3; poll++) expect([ids(cwd, 2), loadRun(cwd, "a")]).toEqual([["b", "c"], null]);
    expect(loadRunDiagnosed(cwd, "a")).toMatchObject({ ok: false, reason: "unparseable", path: a });
    expect(warnings).toEqual([{ code: "DAMAGED_RUN", message: expect.stringContaining("a.json") }]);
  });
});

test("a run without a numeric updatedAt loads, but is not listed", () => {
  const { cwd, plant } = threeRuns();
  plant("a", { updatedAt: "today" });
  expect([ids(cwd, 2), loadRun(cwd, "a").updatedAt]).toEqual([["b", "c"], "today"]);
});

test("a run that an editor saved with a byte-order mark and CRLF is the same run", () => {
  const { cwd, a } = threeRuns();
  const run = loadRun(cwd, "a");
  put(a, `\uFEFF${fs.readFileSync(a, "utf8").replaceAll("\n", "\r\n")}\r\n`);
  expect([loadRun(cwd, "a"), listRuns(cwd)[0]]).toEqual([run, run]);
});

test("a copied file does not pass for the run that it is named after", () => {
  const { cwd, inRuns, a } = threeRuns();
  fs.copyFileSync(a, inRuns("flow", "copy.json"));
  expect([ids(cwd), loadRun(cwd, "copy")]).toEqual([["a", "b", "c"], null]);
});

test("a flat run is read, unless a flow's folder has it too", () => {
  const { cwd, inRuns, state } = threeRuns();
  put(inRuns("flat.json"), state("flat", { updatedAt: 1 }));
  put(inRuns("c.json"), state("c", { status: "failed" }));
  expect([ids(cwd), loadRun(cwd, "c").status]).toEqual([["a", "b", "c", "flat"], "completed"]);
});

const entry = (runId, relPath, updatedAt = 9e12) => ({ runId, flowName: "flow", status: "failed", updatedAt, relPath });

test.each([
  ["missing", undefined],
  ["empty", ""],
  ["an empty list", []],
  ["no list", { a: 1 }],
  ["torn", '[{"runId": "a"'],
  ["junk entries", [null, 7, [], {}]],
  ["very deep", "[".repeat(100_000)],
  ["20 MB of ghosts", JSON.stringify(Array.from({ length: 100_000 }, (_, n) => entry(`g${n}`, `flow/g${n}.json`)))],
  [
    "in the wrong order, with repeats",
    [entry("c", "flow/c.json"), entry("c", "flow/c.json"), entry("a", "flow/a.json", 1)],
  ],
  ["forged", [entry("x", "../../../../outside/x.json"), entry("y", "flow/a.json"), entry("b", "other/b.json")]],
])("an index that is %s hides no run and invents none", (_what, index) => {
  for (const first of ["list", "save"]) {
    const { cwd, inRuns, outside, state } = threeRuns();
    put(outside("x.json"), state("x"));
    if (index !== undefined) put(inRuns("index.json"), index);
    if (first === "list") expect(ids(cwd, 2)).toEqual(["a", "b"]);
    saveRun(state("new"), KEEP_ALL);
    expect([ids(cwd), loadRun(cwd, "x"), loadRun(cwd, "y")]).toEqual([["new", "a", "b", "c"], null, null]);
  }
});

test.each([undefined, "not json"])("a listing rewrites an index that is %s", (index) => {
  const { cwd, inRuns } = threeRuns();
  for (let round = 0; round < 2; round++) {
    if (index) put(inRuns("index.json"), index);
    else fs.rmSync(inRuns("index.json"), { force: true });
    listRuns(cwd);
    const written = JSON.parse(fs.readFileSync(inRuns("index.json"), "utf8"));
    expect(written.map((each) => each.relPath).sort()).toEqual(["flow/a.json", "flow/b.json", "flow/c.json"]);
  }
});

test("a process that is out of descriptors does not call a run missing, and recovers", () => {
  const { cwd, a, warnings } = threeRuns();
  listRuns(cwd);
  const mend = failing("openSync", "EMFILE");
  const unreadable = { ok: false, reason: "unparseable", path: a, detail: expect.stringContaining("EMFILE") };
  expect([loadRunDiagnosed(cwd, "a"), loadRun(cwd, "a")]).toEqual([unreadable, null]);
  expect(warnings[0]).toEqual({ code: "UNREADABLE", message: expect.stringContaining("EMFILE") });
  expect(() => listRuns(cwd)).toThrow(/EMFILE/);
  mend();
  expect(ids(cwd)).toEqual(["a", "b", "c"]);
});

describe.runIf(IS_POSIX)("on a POSIX file system", () => {
  test("a link out of the store is missing, as a file or as a flow's folder", () => {
    const { cwd, inRuns, outside, state } = threeRuns();
    putLink(inRuns("flow", "x.json"), put(outside("x.json"), state("x")));
    put(outside("flow", "y.json"), state("y"));
    putLink(inRuns("linked"), outside("flow"));
    for (const path of ["x", "y"]) expect(loadRunDiagnosed(cwd, path)).toMatchObject({ reason: "missing", path });
    expect(ids(cwd)).toEqual(["a", "b", "c"]);
  });

  test("a read-only store without an index is listed and loaded in silence, and refuses a save", () => {
    const { cwd, top, state, warnings } = threeRuns();
    unprivileged(top, "a=rX", () => {
      expect([ids(cwd), loadRun(cwd, "b").runId, warnings]).toEqual([["a", "b", "c"], "b", []]);
      expect(() => saveRun(state("a"))).toThrow(expect.objectContaining({ code: "PERMISSION_DENIED" }));
    });
  });

  test("a run that may not be read is unparseable and uses no slot", () => {
    const { cwd, top, a } = threeRuns();
    unprivileged(top, "a+rwX", () => {
      listRuns(cwd);
      failing("openSync", "EACCES", /a\.json$/);
      expect(ids(cwd, 2)).toEqual(["b", "c"]);
      expect(loadRunDiagnosed(cwd, "a")).toMatchObject({
        reason: "unparseable",
        path: a,
        detail: expect.stringContaining("EACCES"),
      });
    });
  });

  test("a host with few descriptors can poll, and hears of a damaged run once on stderr", () => {
    const { cwd, plant, a } = threeRuns();
    for (let n = 0; n < 100; n++) plant(`r${n}`);
    put(a, "{");
    const body = "return Array.from({ length: 50 }, () => store.listRuns(input, Infinity).length).at(-1);";
    const { value, stderr } = elsewhere(body, cwd, { ulimit: "-n 40" });
    expect([value, stderr.match(/RunStoreWarning/g).length]).toEqual([102, 1]);
  });
});
