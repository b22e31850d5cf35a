import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import * as store from "../../src/taskflow/index.js";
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

test.runIf(IS_POSIX)("a linked .pi counts unless it dangles", () => {
  const { cwd, inFlows, outside } = aProject();
  const below = path.join(cwd, "below");
  putLink(path.join(below, ".pi"), outside("pi"));
  expect(store.findProjectFlowsDir(below)).toBe(inFlows());
  fs.mkdirSync(outside("pi"));
  expect(store.findProjectFlowsDir(below)).toBe(path.join(below, ".pi", "taskflows"));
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
