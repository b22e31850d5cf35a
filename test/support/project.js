// A taskflow project on the real file system, and the faults that it can meet there.

import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { onTestFinished, vi } from "vitest";
import { aRun, put, tempDir } from "./kit.js";
import { needs } from "./platform.js";

export const KEEP_ALL = { maxKeep: 0, maxAgeDays: 0 };
export const IS_POSIX = process.platform !== "win32";
export const DROP_IN = new URL("../../dist/taskflow.js", import.meta.url).href;

export const aFlow = (name, task = "work") => ({ name, phases: [{ id: "one", task }] });

/** An empty project with an agent folder of its own. `warnings` collects the process warnings in place of printing. */
export function aProject() {
  const top = tempDir();
  const cwd = path.join(top, "project");
  for (const folder of ["project/.pi", "outside"]) fs.mkdirSync(path.join(top, folder), { recursive: true });
  const warnings = [];
  vi.stubEnv("TASKFLOW_AGENT_DIR", path.join(top, "agent"));
  vi.spyOn(process, "emitWarning").mockImplementation((message, { code }) => warnings.push({ code, message }));
  onTestFinished(() => {
    vi.unstubAllEnvs();
    vi.restoreAllMocks();
  });
  const inFlows = (...parts) => path.join(cwd, ".pi", "taskflows", ...parts);
  const inRuns = (...parts) => inFlows("runs", ...parts);
  const state = (runId, fields) => aRun(runId, { def: {}, args: {}, phases: {}, cwd, ...fields });
  return {
    top,
    cwd,
    warnings,
    inFlows,
    inRuns,
    inUserFlows: (...parts) => path.join(top, "agent", "taskflows", ...parts),
    outside: (...parts) => path.join(top, "outside", ...parts),
    state,
    /** Writes a run file behind the store's back. */
    plant(runId, fields) {
      const run = state(runId, fields);
      return put(inRuns(run.flowName, `${runId}.json`), run);
    },
  };
}

/** What taskflow calls a `sourceDirIdentity`. */
export function identityOf(canonicalPath) {
  const { dev, ino } = fs.statSync(canonicalPath, { bigint: true });
  return { canonicalPath, device: String(dev), inode: String(ino) };
}

function vacate(at) {
  fs.rmSync(at, { recursive: true, force: true });
  fs.mkdirSync(path.dirname(at), { recursive: true });
  return at;
}

export function putLink(at, target) {
  needs("symlinks");
  fs.symlinkSync(target, vacate(at));
}

/** What may stand where a file is expected. */
export const NOT_FILES = {
  "a FIFO": (at) => {
    needs("FIFOs");
    execFileSync("mkfifo", [vacate(at)]);
  },
  "a folder": (at) => put(path.join(vacate(at), "inner.txt"), "keep"),
  "a link to itself": (at) => putLink(at, at),
  "a link to a folder": (at) => putLink(at, path.dirname(at)),
};

/** Makes `fs[name]` fail with `code` for the paths that match, until the returned function is called. */
export function failing(name, code, pattern = /./) {
  const real = fs[name];
  const spy = vi.spyOn(fs, name).mockImplementation((target, ...rest) => {
    if (pattern.test(String(target))) throw Object.assign(new Error(`${code}: injected, ${name}`), { code });
    return real(target, ...rest);
  });
  return () => spy.mockRestore();
}

/** Runs `action` as a user whom file modes bind, with `chmod` applied to all of `top`. */
export function unprivileged(top, chmod, action) {
  needs("modes");
  const isRoot = process.geteuid() === 0;
  execFileSync("chmod", ["-R", chmod, top]);
  if (isRoot) process.seteuid(65_534);
  try {
    return action();
  } finally {
    if (isRoot) process.seteuid(0);
    execFileSync("chmod", ["-R", "u+rwX", top]);
  }
}

/** Runs a function body against the built drop-in in a new process. It sees `store`, `fs` and `input`. */
export function elsewhere(body, input, { ulimit = "-c 0" } = {}) {
  needs("shell");
  const source = `
    import fs from "node:fs";
    import * as store from ${JSON.stringify(DROP_IN)};
    const input = JSON.parse(process.argv[1]);
    console.log(JSON.stringify(await (async () => { ${body} })()));`;
  const command = `ulimit ${ulimit} && exec "$0" --input-type=module -e "$1" "$2"`;
  const child = spawnSync("sh", ["-c", command, process.execPath, source, JSON.stringify(input)], { encoding: "utf8" });
  return { ...child, value: child.status === 0 ? JSON.parse(child.stdout) : undefined };
}
