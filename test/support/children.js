// Real processes and real git for a test. Every process is killed by its pid when the test ends.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { runSync } from "../../src/file/drivers/sync.ts";
import { sys } from "../../src/file/sys/op.ts";
import { put, tempDir } from "./kit.js";
import { needs, ON_WINDOWS } from "./platform.js";
import { startWorker } from "./worker.js";

const probe = (pid) => runSync(sys.identify(pid));
export const isAlive = (pid) => probe(pid).state !== "dead";
export const until = (condition) => vi.waitFor(() => expect(condition()).toBe(true), { timeout: 60_000, interval: 5 });

/** Gives a function that kills the process, unless its pid has passed to another, and waits until it is gone. */
export function adopt(pid) {
  const { start } = probe(pid);
  const isSame = () => start !== undefined && probe(pid).start === start;
  const end = async () => {
    if (isSame()) process.kill(pid, "SIGKILL");
    await until(() => !isSame());
  };
  onTestFinished(end);
  return end;
}

/** Starts a shell script, and resolves with the first line that it prints. */
export async function shell(script, options = {}) {
  needs("shell");
  const child = spawn("/bin/sh", ["-c", script], { cwd: "/", stdio: ["pipe", "pipe", "inherit"], ...options });
  const end = adopt(child.pid);
  const exited = once(child, "exit");
  const [line] = await once(child.stdout, "data");
  return { pid: child.pid, line: String(line).trim(), end, exited, stdin: child.stdin };
}

export async function sleeper(options) {
  if (!ON_WINDOWS) return shell("echo ready; exec sleep 600", options);
  const worker = startWorker('say("ready"); setTimeout(() => {}, 600_000);', {}, options);
  await worker.said();
  return { pid: worker.pid, end: worker.kill };
}

/** A process with one child. `leave` makes it exit, which leaves the child an orphan. */
export async function parentOfOne(options, command = "sleep 600") {
  const parent = await shell(`${command} </dev/null & echo $!; read line`, options);
  const child = { pid: Number(parent.line), end: adopt(Number(parent.line)) };
  const leave = () => {
    parent.stdin.end();
    return parent.exited;
  };
  return { ...parent, child, leave };
}

export function git(cwd, ...args) {
  needs("git");
  const settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always"];
  const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  const options = { cwd, env, encoding: "utf8", stdio: "pipe" };
  return execFileSync("git", [...settings.flatMap((each) => ["-c", each]), ...args], options).trim();
}

export function newRepository(files = {}, name = "repo") {
  needs("git");
  const repo = path.join(tempDir(), name);
  for (const [file, text] of Object.entries({ "a.txt": "a\n", ...files })) put(path.join(repo, file), text);
  git(repo, "init", "--quiet");
  git(repo, "add", ".");
  git(repo, "commit", "--quiet", "-m", "first");
  return repo;
}

/** Those beside the repository's own. */
export const worktreesOf = (repo) =>
  [...git(repo, "worktree", "list", "--porcelain").matchAll(/^worktree (.*)$/gm)].slice(1).map((match) => match[1]);

/** Gives the test an agent folder of its own, and returns a function that lists the private records in it. */
export function ownAgentDir() {
  const dir = tempDir();
  vi.stubEnv("TASKFLOW_AGENT_DIR", dir);
  onTestFinished(() => vi.unstubAllEnvs());
  const records = () =>
    fs.readdirSync(dir, { recursive: true }).flatMap((name) => (name.endsWith(".json") ? path.join(dir, name) : []));
  return { dir, records };
}
