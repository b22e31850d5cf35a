import fs from "node:fs";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  bumpReuseInSidecar,
  getFlow,
  getFlowDiagnosed,
  listFlows,
  readMeta,
  saveFlow,
  saveFlowWithMeta,
  sidecarPathFor,
  withLock,
} from "../../../src/taskflow/index.js";
import { cases, codeOf, put } from "../../support/kit.js";
import {
  aFlow,
  aProject,
  elsewhere,
  failing,
  IS_POSIX,
  NOT_FILES,
  putLink,
  unprivileged,
} from "../../support/project.js";

const MIB = 2 ** 20;
const read = (file) => fs.readFileSync(file, "utf8");
const nest = (depth, wrap = (inner) => [inner]) => Array.from({ length: depth }).reduce(wrap, 0);

test("a flow is saved as taskflow writes it, in either scope, and nothing else is left", () => {
  const { cwd, inFlows, inUserFlows } = aProject();
  expect(saveFlow(cwd, aFlow("a/b c"))).toEqual({ filePath: inFlows("a_b_c.json") });
  expect(saveFlow(cwd, aFlow("mine"), "user")).toEqual({ filePath: inUserFlows("mine.json") });
  expect(read(inFlows("a_b_c.json"))).toBe(`${JSON.stringify(aFlow("a/b c"), null, 2)}\n`);
  expect(fs.readdirSync(inFlows())).toEqual(["a_b_c.json"]);
  expect(codeOf(() => saveFlow(cwd, aFlow("a"), "global"))).toBe("INVALID_ARGUMENT");
});

test.each(["", " \t", undefined, 7])("the name %j is refused in taskflow's words", (name) => {
  const { cwd } = aProject();
  expect(() => saveFlow(cwd, aFlow(name))).toThrow(/^Flow name must not be empty$/);
});

test("a save waits for the flow's lock", () => {
  const { cwd, inFlows } = aProject();
  expect(withLock(inFlows("a.json.lock"), () => codeOf(() => saveFlow(cwd, aFlow("a"))))).toBe("LOCK_DEADLOCK");
});

test("whatever the names, every accepted save can be read back and none harms another", () => {
  const { cwd, inFlows } = aProject();
  const part = fc.constantFrom(
    "a",
    "A",
    " ",
    "_",
    ".",
    "/",
    "部",
    "🚀",
    "\ud800",
    "\0",
    ".meta",
    ".json",
    "n".repeat(116),
  );
  const name = fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => parts.join(""));
  fc.assert(
    fc.property(fc.array(name, { maxLength: 6 }), (names) => {
      fs.rmSync(inFlows(), { recursive: true, force: true });
      const accepted = new Map();
      for (const [turn, each] of names.entries()) {
        const code = codeOf(() => saveFlowWithMeta(cwd, aFlow(each, turn), {}));
        if (code === "nothing was thrown") accepted.set(each, aFlow(each, turn));
        else expect(["LIMIT_EXCEEDED", "INVALID_ARGUMENT"]).toContain(code);
      }
      expect(new Map(listFlows(cwd).map((flow) => [flow.name, flow.def]))).toEqual(accepted);
      for (const [each, def] of accepted) expect(getFlowDiagnosed(cwd, each).value.def).toEqual(def);
    }),
    cases(40),
  );
});

test.each([
  [["发布", "检查", "сборка", "_"]],
  [["a b", "a/b", "a_b"]],
  [["\ud800", "\ud801", "\ud802"]],
  [["a", "a.meta", "a.META"]],
  [["部", "测"].map((last) => "n".repeat(231) + last)],
])("names that lead to one file each keep their own flow and sidecar (%#)", (names) => {
  const { cwd, inFlows } = aProject();
  const saveAll = (turn) => names.map((name) => saveFlowWithMeta(cwd, aFlow(name, turn), { name }));
  const saved = saveAll(1);
  expect(saveAll(2)).toEqual(saved);
  expect(fs.readdirSync(inFlows())).toHaveLength(2 * names.length);
  for (const [slot, name] of names.entries()) {
    expect(getFlow(cwd, name)).toMatchObject({ filePath: saved[slot].filePath, def: aFlow(name, 2) });
    expect([sidecarPathFor(cwd, name), bumpReuseInSidecar(cwd, name)]).toEqual([saved[slot].metaPath, 1]);
    expect(readMeta(cwd, name).value).toMatchObject({ name, reuseCount: 1 });
  }
});

test("a typing slip in one of two such flows is its own, and costs neither its file", () => {
  const { cwd } = aProject();
  const first = saveFlow(cwd, aFlow("发布")).filePath;
  fs.appendFileSync(first, "oops");
  const second = saveFlow(cwd, aFlow("检查")).filePath;
  expect([getFlowDiagnosed(cwd, "发布").path, getFlowDiagnosed(cwd, "检查").ok]).toEqual([first, true]);
  put(second, "oops");
  expect(getFlowDiagnosed(cwd, "检查")).toMatchObject({ reason: "unparseable", path: second });
  expect(["检查", "发布"].map((name) => saveFlow(cwd, aFlow(name)).filePath)).toEqual([second, first]);
});

test("a flow keeps its own file when the shared one is freed, until taskflow saves it there", () => {
  const { cwd } = aProject();
  const [shared, own] = ["发布", "检查"].map((name) => saveFlow(cwd, aFlow(name)).filePath);
  fs.rmSync(shared);
  expect(saveFlow(cwd, aFlow("检查")).filePath).toBe(own);
  put(shared, aFlow("检查", "newer"));
  expect([getFlow(cwd, "检查"), ...listFlows(cwd)].map((flow) => flow.filePath)).toEqual([shared, shared]);
  expect(saveFlow(cwd, aFlow("检查")).filePath).toBe(shared);
});

test("a flow's own file is written under its own lock, and not once another flow was put into it", () => {
  const { cwd } = aProject();
  const [, own] = ["发布", "检查"].map((name) => saveFlow(cwd, aFlow(name)).filePath);
  expect(withLock(`${own}.lock`, () => codeOf(() => saveFlow(cwd, aFlow("检查"))))).toBe("LOCK_DEADLOCK");
  put(own, aFlow("renamed"));
  expect(() => saveFlow(cwd, aFlow("检查"))).toThrow(/"检查" would overwrite "renamed"/);
});

test("a file that cannot be read is not overwritten", () => {
  const { cwd } = aProject();
  saveFlow(cwd, aFlow("a b"));
  const mend = failing("openSync", "EMFILE", /a_b\.json$/);
  expect(codeOf(() => saveFlow(cwd, aFlow("a_b")))).toBe("IO_ERROR");
  mend();
  expect(getFlow(cwd, "a b")).not.toBeNull();
});

const circular = {};
circular.self = circular;

test.each([
  ["over 16 MiB", () => "x".repeat(16 * MIB), "LIMIT_EXCEEDED"],
  ["over 16 MiB only in UTF-8", () => "部".repeat(6 * MIB), "LIMIT_EXCEEDED"],
  ["small in memory but endless as text", () => nest(100, (inner) => [inner, inner]), "LIMIT_EXCEEDED"],
  ["201 levels deep", () => nest(200), "LIMIT_EXCEEDED"],
  ["too deep for the stack", () => nest(100_000), "LIMIT_EXCEEDED"],
  ["circular", () => circular, "INVALID_ARGUMENT"],
  ["not JSON", () => 1n, "INVALID_ARGUMENT"],
  ["keyed by __proto__", () => JSON.parse('{"__proto__":1}'), "INVALID_ARGUMENT"],
])("a flow or a sidecar that is %s is refused, and both old files stay", (_what, make, code) => {
  const { cwd } = aProject();
  const paths = Object.values(saveFlowWithMeta(cwd, aFlow("a"), { version: 1 }));
  const [before, extra] = [paths.map(read), make()];
  expect(codeOf(() => saveFlow(cwd, { name: "a", extra }))).toBe(code);
  expect(codeOf(() => saveFlowWithMeta(cwd, aFlow("a", "new"), { extra }))).toBe(code);
  expect(paths.map(read)).toEqual(before);
});

test("a flow of exactly 16 MiB and 200 levels is saved and read", () => {
  const { cwd } = aProject();
  const def = { name: "a", deep: nest(199), text: "" };
  def.text = "x".repeat(16 * MIB - fs.statSync(saveFlow(cwd, def).filePath).size);
  expect(fs.statSync(saveFlow(cwd, def).filePath).size).toBe(16 * MIB);
  expect(getFlow(cwd, "a").def.text.length).toBe(def.text.length);
});

test("a save leaves the host's signal listeners and its patch of process.emit as they were", () => {
  const { cwd } = aProject();
  const { emit } = process;
  const patched = (...args) => emit.apply(process, args);
  process.emit = patched;
  onTestFinished(() => void Object.assign(process, { emit }));
  const listeners = process.listenerCount("SIGTERM");
  saveFlow(cwd, aFlow("a"));
  expect([process.emit, process.listenerCount("SIGTERM")]).toEqual([patched, listeners]);
});

describe.runIf(IS_POSIX)("on a POSIX file system", () => {
  test("a disk that fills during a save keeps the old flow and no temp file", () => {
    const { cwd, inFlows } = aProject();
    saveFlow(cwd, aFlow("a"));
    const body = `
      try { store.saveFlow(input, { name: "a", text: "x".repeat(100_000) }); } catch (error) { return error.code; }`;
    expect(elsewhere(body, cwd, { ulimit: "-f 16" }).value).toBe("DISK_FULL");
    expect([getFlow(cwd, "a").def, fs.readdirSync(inFlows())]).toEqual([aFlow("a"), ["a.json"]]);
  });

  test("a SIGTERM during a save is not lost", () => {
    const body = `
      const { writeFileSync } = fs;
      fs.writeFileSync = (...args) => (process.kill(process.pid, "SIGTERM"), writeFileSync(...args));
      return store.saveFlow(input, { name: "a" });`;
    expect(elsewhere(body, aProject().cwd).signal).toBe("SIGTERM");
  });

  test.each([0o600, 0o444])("a save keeps the mode %d of a flow and its sidecar", (mode) => {
    const { cwd, top } = aProject();
    const modes = unprivileged(top, "a+rwX", () => {
      const paths = Object.values(saveFlowWithMeta(cwd, aFlow("a"), {}));
      for (const path of paths) fs.chmodSync(path, mode);
      saveFlowWithMeta(cwd, aFlow("a", "new"), {});
      return paths.map((path) => fs.statSync(path).mode & 0o777);
    });
    expect(modes).toEqual([mode, mode]);
  });

  test.runIf(process.getuid?.() === 0)("a save by root keeps the flow's owner", () => {
    const { filePath } = saveFlow(aProject().cwd, aFlow("a"), "user");
    fs.chownSync(filePath, 1234, 1234);
    saveFlow(".", aFlow("a", "new"), "user");
    expect(fs.statSync(filePath)).toMatchObject({ uid: 1234, gid: 1234 });
  });

  test("a link is written through in the user's folder, and replaced in a project", () => {
    const { cwd, inFlows, inUserFlows, outside } = aProject();
    const shared = put(outside("a.json"), aFlow("a"));
    for (const link of [inFlows("a.json"), inFlows("a.meta.json"), inUserFlows("a.json")]) putLink(link, shared);
    saveFlowWithMeta(cwd, aFlow("a", "project"), {});
    expect([JSON.parse(read(shared)), getFlow(cwd, "a").def]).toEqual([aFlow("a"), aFlow("a", "project")]);
    saveFlow(cwd, aFlow("a", "user"), "user");
    expect(JSON.parse(read(shared))).toEqual(aFlow("a", "user"));
    expect(fs.lstatSync(inUserFlows("a.json")).isSymbolicLink()).toBe(true);
  });

  test("a user's link to what is not a file is itself replaced", () => {
    const { cwd, inUserFlows, outside } = aProject();
    NOT_FILES["a FIFO"](outside("pipe"));
    for (const target of ["pipe", "nothing"]) {
      putLink(inUserFlows("a.json"), outside(target));
      expect(fs.lstatSync(saveFlow(cwd, aFlow("a"), "user").filePath).isFile()).toBe(true);
    }
    expect([fs.readdirSync(outside()), fs.statSync(outside("pipe")).isFIFO()]).toEqual([["pipe"], true]);
  });

  describe.each(["a.json", "a.meta.json"])("in the place of %s", (file) => {
    test.each(Object.keys(NOT_FILES))("%s is replaced, unless it is a folder", (kind) => {
      const { cwd, inFlows } = aProject();
      NOT_FILES[kind](inFlows(file));
      const outcome = [codeOf(() => saveFlowWithMeta(cwd, aFlow("a"), {})), getFlow(cwd, "a")?.def];
      expect(outcome).toEqual(kind === "a folder" ? ["UNSAFE_PATH", undefined] : ["nothing was thrown", aFlow("a")]);
    });
  });
});
