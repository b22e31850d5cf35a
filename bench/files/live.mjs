// Claims and watchers: bytes written, latency between processes, and the cost of waiting.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { aPhase } from "../lib/data.mjs";
import { childPath, runChild, summarise } from "../lib/measure.mjs";

/** Counts what the synchronous driver hands to the kernel: run file, log, journal, claim and locks. */
function bytesWrittenBy(work) {
  const { writeSync } = fs;
  let bytes = 0;
  fs.writeSync = (...args) => {
    const count = writeSync(...args);
    bytes += count;
    return count;
  };
  try {
    work();
  } finally {
    fs.writeSync = writeSync;
  }
  return bytes;
}

export function bytes({ large: { ours }, report }) {
  const perPhase = [100, 300, 1000].map((phases) => {
    const total = bytesWrittenBy(() => {
      const live = ours.claimRun(`bytes-${process.pid}-${phases}`, { create: { flowName: "flow-0" } });
      for (let n = 0; n < phases; n++) live.checkpoint({ phases: { [`phase-${n}`]: aPhase(n) } });
      assert.equal(Object.keys(live.finish("completed").phases).length, phases);
    });
    report.figure(`Written for a run of ${phases} phases`, total / 1e6, "MB");
    return total / phases;
  });
  report.figure("Bytes a phase, 1,000 phases against 100", perPhase[2] / perPhase[0], "times", { atMost: 2 });
}

/** The child stamps what it hears on the machine's monotonic clock, which both processes share. */
async function latency(dir, role, act) {
  const child = fork(childPath("listener"), [dir, role]);
  const samples = [];
  for (let n = 0; n < 100; n++) {
    const runId = `heard-${role}-${process.pid}-${n}`;
    child.send(runId);
    await once(child, "message");
    await sleep(10 + (n % 7));
    const began = process.hrtime.bigint();
    act(runId);
    const [heardAt] = await once(child, "message");
    samples.push(Number(BigInt(heardAt) - began) / 1e6);
  }
  child.disconnect();
  await once(child, "exit");
  return summarise(samples);
}

export async function waiting({ stores: [small], large, report }) {
  const { dir, ours } = large;
  const change = await latency(dir, "watch", (runId) => ours.saveRun({ runId, flowName: "flow-0", status: "paused" }));
  report.figure(`From a save's start to a watcher (p99 ${change.p99.toFixed(1)} ms)`, change.median, "ms", {
    atMost: 20,
  });
  const cancel = await latency(dir, "claim", (runId) => ours.requestCancel(runId));
  report.figure(`From requestCancel to the signal (p99 ${cancel.p99.toFixed(1)} ms)`, cancel.median, "ms", {
    atMost: 20,
  });
  const idle = await Promise.all([small, large].map((store) => runChild("idle", [store.dir])));
  for (const [slot, { size }] of [small, large].entries())
    report.figure(`An idle watcher, ${size} runs`, idle[slot], "% of a core");
}
