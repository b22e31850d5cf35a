// Runs the built command as a process of its own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { until } from "../support/children.js";
import { aRun, tempDir } from "../support/kit.js";
import { asyncStore } from "../support/stores.js";

const COMMAND = fileURLToPath(new URL("../../dist/cli.js", import.meta.url));
const AS_TERMINAL = ["--import", new URL("as-terminal.mjs", import.meta.url).href];
// Unset, not empty: Node 22 warns on stderr when NO_COLOR meets a FORCE_COLOR of any value.
const UNSET = ["NO_COLOR", "FORCE_COLOR", "RUNSTORE_DIR", "RUNSTORE_URL", "RUNSTORE_SCHEMA"];
const CLEAN = Object.fromEntries(UNSET.map((name) => [name, undefined]));

export const ESCAPE = "\u001b";

/** `line` is split at spaces, unless it is an array. `input` is what is typed on the terminal. */
export function start(line, { cwd, env, terminal, input = "" } = {}) {
  const args = Array.isArray(line) ? line : line.split(" ");
  const child = spawn(process.execPath, [...(terminal ? AS_TERMINAL : []), COMMAND, ...args], {
    cwd,
    env: { ...process.env, ...CLEAN, TERM: "xterm", TZ: "UTC", ...env },
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  child.stdin.end(input || undefined);
  const [out, err] = [[], []];
  child.stdout.on("data", (piece) => out.push(piece));
  child.stderr.on("data", (piece) => err.push(piece));
  const result = once(child, "close").then(([code]) => {
    const bytes = Buffer.concat(out);
    return { code, bytes, stdout: String(bytes), stderr: String(Buffer.concat(err)) };
  });
  return { child, result, shows: (text) => until(() => String(Buffer.concat([...out, ...err])).includes(text)) };
}

/** A project with these runs. Its commands start in a folder below its top. */
export async function aProject(...runs) {
  const top = tempDir();
  const cwd = path.join(top, "src");
  for (const folder of [cwd, path.join(top, ".pi")]) fs.mkdirSync(folder);
  const store = await asyncStore(path.join(top, ".pi", "taskflows", "runs"));
  for (const run of runs) await store.saveRun(typeof run === "string" ? aRun(run) : run, { keepUpdatedAt: true });
  const agent = { TASKFLOW_AGENT_DIR: path.join(top, "agent") };
  const begin = (line, options) => start(line, { cwd, ...options, env: { ...agent, ...options?.env } });
  const run = (line, options) => begin(line, options).result;
  const json = async (line, options) => JSON.parse((await run(`${line} --json`, options)).stdout);
  const ids = async () => (await store.listRuns({ limit: 0 })).runs.map(({ runId }) => runId).sort();
  return { top, store, begin, run, json, ids };
}

export async function theSample() {
  const project = await aProject();
  fs.cpSync(new URL("../fixtures/taskflow-sample/dot-pi", import.meta.url), path.join(project.top, ".pi"), {
    recursive: true,
  });
  return project;
}
