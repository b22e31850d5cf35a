// Locks between real processes and threads, with real signals.

import { fork, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { Worker } from "node:worker_threads";
import { expect, onTestFinished, test, vi } from "vitest";
import { withLock, withLockSync } from "../../../src/index.ts";
import { backdate, cases, codeOf, DAY, put, tempDir } from "../../support/kit.js";
import { has, needs } from "../../support/platform.js";

const CONTENDER = path.join(import.meta.dirname, "contender.mjs");
const tryOnce = (lock) => withLockSync(lock, () => "got it", { timeoutMs: 0 });
const until = (condition) => vi.waitUntil(condition, { timeout: 60_000, interval: 2 });

async function startProcess(...args) {
  const child = fork(CONTENDER, args, { execArgv: [] });
  onTestFinished(() => child.kill("SIGKILL"));
  const exited = once(child, "exit");
  await once(child, "message");
  return Object.assign(child, { exited });
}

async function startThread(...argv) {
  const worker = new Worker(CONTENDER, { argv, execArgv: [] });
  onTestFinished(() => worker.terminate());
  const exited = once(worker, "exit");
  await once(worker, "message");
  return Object.assign(worker, { exited });
}

/** The visits that another's entry interrupted. Only a killed visitor may have one, as its last line. */
function interruptions(log) {
  const lines = fs.readFileSync(log, "utf8").trimEnd().split("\n");
  return lines.filter((line, index) => line.startsWith("out") && lines[index - 1] !== line.replace("out", "in"));
}

function places() {
  const dir = tempDir();
  return { lock: path.join(dir, "thing.lock"), log: put(path.join(dir, "log"), "") };
}

test("a living owner keeps its lock however old it looks, and a killed one delays nobody", async () => {
  const { lock } = places();
  const owner = await startProcess("hold", "async", lock);
  // Where nothing proves that it lives, it has only its lease.
  expect(() => tryOnce(has("start times") ? backdate(lock, DAY) : lock)).toThrow(`pid ${owner.pid} on`);
  const waiting = withLock(lock, () => "got it", { timeoutMs: Infinity });
  owner.kill("SIGKILL");
  expect(await waiting).toBe("got it");
});

test("a stopped owner keeps its lock, and a zombie does not", async () => {
  needs("/proc");
  const { lock } = places();
  const owner = await startProcess("hold", "sync", lock);
  const state = () => fs.readFileSync(`/proc/${owner.pid}/stat`, "utf8").split(") ").at(-1)[0];
  owner.kill("SIGSTOP");
  await until(() => state() === "T");
  expect(codeOf(() => tryOnce(backdate(lock, DAY)))).toBe("LOCK_TIMEOUT");
  owner.kill("SIGKILL");
  // While this thread blocks, nobody reaps the child.
  expect(withLockSync(lock, state, { timeoutMs: 60_000 })).toBe("Z");
});

test("a worker thread keeps its lock from its own process until it is terminated", async () => {
  needs("/proc");
  const { lock } = places();
  const worker = await startThread("hold", "async", lock);
  expect(() => tryOnce(lock)).toThrow("which is alive");
  await worker.terminate();
  expect(await withLock(lock, () => "got it")).toBe("got it");
});

test("a terminated thread's lock is free when its lease has run out, if not before", async () => {
  const { lock } = places();
  await (await startThread("hold", "async", lock)).terminate();
  expect(await withLock(backdate(lock, DAY), () => "got it")).toBe("got it");
});

/** Node, with its clock since the boot moved. Only root may make a time namespace. */
const shifted = (seconds) => ["--time", `--boottime=${seconds}`, "--fork", "--kill-child", process.execPath];
const canShift = spawnSync("unshare", [...shifted(1), "--version"]).status === 0;

test.for([
  [1000, 0],
  [0, 1000],
  [1000, -5],
])(
  "an owner %i s into a time namespace keeps its lock from a waiter %i s into another",
  async ([own, other], { skip }) => {
    skip(!canShift, "only root on Linux can make a time namespace");
    const { lock } = places();
    const owner = fork(CONTENDER, ["hold", "async", lock], { execPath: "unshare", execArgv: shifted(own) });
    onTestFinished(() => owner.kill("SIGKILL"));
    await once(owner, "message");
    const attempt = spawnSync("unshare", [...shifted(other), CONTENDER, "try", "sync", backdate(lock, DAY)]);
    expect(String(attempt.stdout)).toMatch(/which is alive/);
  },
);

test("worker threads exclude each other", async () => {
  const { lock, log } = places();
  const workers = await Promise.all(["sync", "async", "sync"].map((api) => startThread("visit", api, lock, log, 100)));
  await Promise.all(workers.map(({ exited }) => exited));
  expect(fs.readFileSync(log, "utf8").match(/^out/gm)).toHaveLength(300);
  expect(interruptions(log)).toEqual([]);
});

test("processes exclude each other and go on while one after another is killed", async () => {
  const { lock, log } = places();
  const start = (index) => startProcess("visit", index % 2 ? "sync" : "async", lock, log, 100_000);
  const crowd = await Promise.all([0, 1, 2].map(start));
  for (let round = 0; round < cases(5).numRuns; round++) {
    const { size } = fs.statSync(log);
    await until(() => fs.statSync(log).size > size);
    const [victim] = crowd.splice(0, 1);
    victim.kill("SIGKILL");
    expect(await victim.exited).toEqual([null, "SIGKILL"]);
    crowd.push(await start(round));
  }
  for (const child of crowd) child.kill("SIGKILL");
  await Promise.all(crowd.map(({ exited }) => exited));
  expect(interruptions(log)).toEqual([]);
  expect(await withLock(lock, () => "got it")).toBe("got it");
});
