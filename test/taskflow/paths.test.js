import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import * as store from "../../src/taskflow/index.js";
import { put } from "../support/kit.js";
import { aProject, IS_POSIX, putLink, unprivileged } from "../support/project.js";

function setHome(dir) {
  for (const name of ["HOME", "USERPROFILE"]) vi.stubEnv(name, dir);
}

test("the nearest .pi decides, and a new one is noticed at once", () => {
  const { cwd, inFlows } = aProject();
  const below = path.join(cwd, "a", "b");
  expect([cwd, `${cwd}/`, below, path.relative(".", below)].map(store.runsDir)).toEqual(Array(4).fill(inFlows("runs")));
  expect(store.cacheDir(below)).toBe(inFlows("cache"));
  fs.mkdirSync(path.join(cwd, "a", ".pi"), { recursive: true });
  expect(store.findProjectFlowsDir(below)).toBe(path.join(cwd, "a", ".pi", "taskflows"));
});

test("the home folder is no project, and asking creates nothing", () => {
  const { cwd } = aProject();
  const below = path.join(cwd, "below");
  setHome(cwd + path.sep);
  expect(store.findProjectFlowsDir(below)).toBeNull();
  expect(store.findProjectFlowsDir(below, true)).toBe(path.join(below, ".pi", "taskflows"));
  expect(store.runsDir(below)).toBe(path.join(below, ".pi", "taskflows", "runs"));
  expect(fs.existsSync(below)).toBe(false);
});

test("the search stops at the home and the temp folder, unless this user has a store beyond them", () => {
  for (const names of [
    ["HOME", "USERPROFILE"],
    ["TMPDIR", "TEMP"],
  ]) {
    vi.unstubAllEnvs();
    const { cwd, inFlows } = aProject();
    const job = path.join(cwd, "stop", "job");
    for (const name of names) vi.stubEnv(name, path.dirname(job));
    expect([store.findProjectFlowsDir(job), store.runsDir(job)]).toEqual([null, path.join(job, ".pi/taskflows/runs")]);
    fs.mkdirSync(inFlows());
    expect(store.findProjectFlowsDir(job)).toBe(inFlows());
  }
});

test.runIf(process.getuid?.() === 0).each([".pi", ".pi/taskflows"])(
  "in the temp folder, another user's %s is no store",
  (name) => {
    const { cwd, inFlows } = aProject();
    fs.mkdirSync(inFlows());
    fs.chownSync(path.join(cwd, name), 1234, 1234);
    expect(store.findProjectFlowsDir(path.join(cwd, "job"))).toBe(inFlows());
    vi.stubEnv("TMPDIR", cwd);
    expect(store.findProjectFlowsDir(path.join(cwd, "job"))).toBeNull();
  },
);

test.runIf(IS_POSIX)("the search goes by real path, unless the path as written leads to a store of this user's", () => {
  const { cwd, inFlows, outside } = aProject();
  for (const folder of [inFlows(), path.join(cwd, "src"), outside(".pi")]) fs.mkdirSync(folder);
  putLink(outside("src"), path.join(cwd, "src"));
  putLink(outside("project"), cwd);
  const ways = [outside("src"), outside("src", "not", "yet"), outside("project")];
  expect(ways.map((way) => store.findProjectFlowsDir(way))).toEqual(Array(3).fill(inFlows()));
  const older = outside(".pi", "taskflows");
  fs.mkdirSync(older);
  expect(ways.map((way) => store.findProjectFlowsDir(way))).toEqual([older, older, inFlows()]);
});

test.runIf(IS_POSIX)("without a project, one starts in the real folder", () => {
  const { top, outside } = aProject();
  putLink(path.join(top, "link"), outside());
  expect(store.runsDir(path.join(top, "link"))).toBe(outside(".pi", "taskflows", "runs"));
});

test.runIf(IS_POSIX)("a .pi that is a file or links out of its project counts only with a store behind it", () => {
  const { cwd, inFlows, outside } = aProject();
  const below = path.join(cwd, "below");
  const [pi, own] = [path.join(below, ".pi"), path.join(below, ".pi", "taskflows")];
  put(pi, "");
  expect(store.findProjectFlowsDir(below)).toBe(inFlows());
  for (const target of [outside("absent"), outside()]) {
    putLink(pi, target);
    expect(store.findProjectFlowsDir(below)).toBe(inFlows());
  }
  fs.mkdirSync(outside("taskflows"));
  expect(store.findProjectFlowsDir(below)).toBe(own);
  fs.mkdirSync(path.join(below, "settings"));
  putLink(pi, "settings");
  expect(store.findProjectFlowsDir(below)).toBe(own);
});

test("a trace lies in its flow's folder", () => {
  expect(store.traceFilePath("runs", "a/b", "id")).toBe(path.join("runs", "a_b", "id.trace.jsonl"));
});

test.runIf(IS_POSIX)("a project's control folder is named after its real path, device and inode", () => {
  const { cwd, top, outside } = aProject();
  const keyed = (...parts) =>
    path.join(top, "agent", "taskflow-control", createHash("sha256").update(parts.join("\0")).digest("hex"));
  const { dev, ino } = fs.statSync(cwd, { bigint: true });
  putLink(outside("link"), cwd);
  fs.writeFileSync(outside("file"), "");
  for (const way of [cwd, outside("link")]) expect(store.detachedControlDir(way)).toBe(keyed(cwd, dev, ino));
  expect(unprivileged(top, "a=X", () => store.detachedControlDir(cwd))).toBe(keyed(cwd, dev, ino));
  for (const odd of [outside("file"), outside("absent")]) expect(store.detachedControlDir(odd)).toBe(keyed(odd));
});

test("the agent folder is the first setting that is not empty, read at each call", () => {
  const { top } = aProject();
  onTestFinished(() => store.setAgentDir(undefined));
  setHome(top);
  vi.stubEnv("TASKFLOW_AGENT_DIR", "");
  vi.stubEnv("PI_CODING_AGENT_DIR", "");
  expect(store.getAgentDir()).toBe(path.join(top, ".pi", "agent"));
  vi.stubEnv("PI_CODING_AGENT_DIR", "~/pi");
  expect(store.getAgentDir()).toBe(path.join(top, "pi"));
  vi.stubEnv("TASKFLOW_AGENT_DIR", "~");
  expect(store.getAgentDir()).toBe(top);
  store.setAgentDir("~other");
  expect(store.getAgentDir()).toBe("~other");
  store.setAgentDir(undefined);
  expect(store.getAgentDir()).toBe(top);
});
