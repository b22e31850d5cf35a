// Saves until a backlog of that many runs is gone and the index has been compacted twice. With no backlog, saves once.
import fs from "node:fs";
import { openStore, openStoreSync } from "../../dist/index.js";
import { aRun } from "../lib/data.mjs";

const [dir, api, backlog] = process.argv.slice(2);
const open = api === "openStore" ? openStore : openStoreSync;
const schedstat = process.platform === "linux" ? fs.openSync("/proc/thread-self/schedstat", "r") : undefined;
const buffer = Buffer.alloc(128);

/** How long this thread has run. Unlike the time that a save takes, it does not depend on what else the machine does. */
function threadMs() {
  if (schedstat === undefined) return 0;
  return Number(buffer.toString("latin1", 0, fs.readSync(schedstat, buffer, 0, 128, 0)).split(" ")[0]) / 1e6;
}

async function timedSave(store, n) {
  const run = { ...aRun(n % 8), runId: `busy-${n % 8}`, status: "running" };
  const [cpu, began] = [threadMs(), performance.now()];
  const saving = store.saveRun(run);
  // Awaiting a plain value lets no timer run, so a synchronous store has only its saves to work in.
  await saving;
  return [performance.now() - began, threadMs() - cpu];
}

let removed = 0;
const onWarning = ({ code }) => (removed += code === "RUN_REMOVED");
const store = await open(dir, { durability: "process", onWarning });
const result = { longestMs: 0, longestCpuMs: 0, quietMs: 0, saves: 0, compactions: 0 };
const indexChangedAt = () => fs.statSync(`${dir}/index.json`).ctimeMs;

// A process's first saves compile the code, which is no part of what is measured.
const quiet = Number(backlog) > 0 && (await open(`${dir}/../small`, { durability: "process" }));
for (let n = 0; quiet && n < 100; n++) await timedSave(quiet, n);

const began = performance.now();
let seen = indexChangedAt();
do {
  const [ms, cpuMs] = await timedSave(store, result.saves++);
  result.longestMs = Math.max(result.longestMs, ms);
  result.longestCpuMs = Math.max(result.longestCpuMs, cpuMs);
  result.compactions += indexChangedAt() !== seen;
  seen = indexChangedAt();
} while (quiet && (removed < backlog || result.compactions < 2));
result.tookMs = performance.now() - began;
if (quiet) await store.close();
for (let n = 0; quiet && n < result.saves; n++)
  result.quietMs = Math.max(result.quietMs, (await timedSave(quiet, n))[0]);

const doneAt = performance.now();
process.on("exit", () => fs.writeSync(1, JSON.stringify({ ...result, exitMs: performance.now() - doneAt })));
