// What shows only across processes, or in a process of its own: start-up, locks, contention, memory and pauses.
import assert from "node:assert/strict";
import fs from "node:fs";
import lockfile from "proper-lockfile";
import { withLock, withLockSync } from "../../dist/index.js";
import { aRun, scattered } from "../lib/data.mjs";
import { race, runChild, settle } from "../lib/measure.mjs";

export async function startUp({ large: { size, dir, ours, sqliteFile }, report }) {
  const contenders = {
    openStore: () => runChild("newest-runstore", [dir]),
    SQLite: () => runChild("newest-sqlite", [sqliteFile]),
  };
  // Saves between the samples take the journal through all its lengths, from just compacted to nearly due.
  const check = (count, step) => {
    assert.equal(count, 50);
    for (let n = 0; n < 50; n++) ours.saveRun(aRun(scattered(step * 50 + n, size)));
  };
  const results = await race(contenders, { rounds: 40, burst: 1, warmUp: 2, check });
  report.timed("New process: import, open, newest 50", results, { SQLite: 1.5 });
}

export async function locks({ root, report }) {
  const path = `${root}/guarded`;
  fs.writeFileSync(path, "");
  const check = (wasLocked) => assert.ok(wasLocked && !fs.existsSync(`${path}.lock`));
  const isLocked = () => fs.existsSync(`${path}.lock`);
  const blocking = {
    runstore: () => withLockSync(`${path}.lock`, isLocked),
    "proper-lockfile": () => {
      const [release, wasLocked] = [lockfile.lockSync(path), isLocked()];
      release();
      return wasLocked;
    },
  };
  report.timed("Lock and release", await race(blocking, { rounds: 3000, check }), { "proper-lockfile": 0.5 });
  const async = {
    runstore: () => withLock(`${path}.lock`, isLocked),
    "proper-lockfile": async () => {
      const [release, wasLocked] = [await lockfile.lock(path), isLocked()];
      await release();
      return wasLocked;
    },
  };
  report.timed("Lock and release, asynchronously", await race(async, { rounds: 3000, check }));
}

export async function writers({ large: { dir, project, size }, report }) {
  const seconds = 2;
  const rates = { 1: 0, 8: 0 };
  let failures = 0;
  for (const count of [1, 8, 8, 1]) {
    settle(project);
    const startAt = Date.now() + 1500;
    const start = (_, n) => runChild("writer", [dir, size, n, startAt, seconds]);
    for (const outcome of await Promise.all(Array.from({ length: count }, start))) {
      rates[count] += outcome.saves / outcome.seconds / 2;
      failures += outcome.failures;
    }
  }
  report.figure("One writer", rates[1], "saves a second");
  report.figure("8 writers together", rates[8] / rates[1], "times one writer's rate", { atLeast: 1 });
  report.figure("Saves that failed or timed out", failures, "saves", { atMost: 0 });
}

export async function memory({ stores: [small], large, report }) {
  const heap = (store, work) => runChild("memory", [store.dir, store.size, work], ["--expose-gc"]);
  report.figure(`Heap for ${large.size} summaries`, await heap(large, "list"), "MB", { atMost: 60 });
  for (const store of [small, large]) {
    report.figure(`Heap kept after 5,000 saves and loads, ${store.size} runs`, await heap(store, "save"), "MB");
  }
}

/** It prunes, so it runs last. */
export async function pauses({ large: { dir, size }, report }) {
  for (const work of ["compact", "rebuild", "query", "verify", "prune"]) {
    const { longestMs, tookMs } = await runChild("pauses", [dir, size, work]);
    report.figure(`Longest event-loop pause in openStore, ${work} (${Math.round(tookMs)} ms)`, longestMs, "ms", {
      atMost: 50,
    });
  }
}
