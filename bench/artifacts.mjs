// Usage: npm run bench:artifacts
// Outputs and events far larger than the heap: each job runs in a process of its own with --max-old-space-size=64.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { openStoreSync } from "../dist/index.js";
import { runChild } from "./lib/measure.mjs";
import { showTime } from "./lib/report.mjs";

const MIB = 2 ** 20;
const dir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-bench-"));

async function measure(work, job) {
  const { ms, peakMib, result } = await runChild("artifacts", [job, dir], ["--max-old-space-size=64"]);
  console.log(`${work.padEnd(52)}${showTime(ms).padStart(9)}   peak RSS ${peakMib.toFixed(0).padStart(4)} MiB`);
  return result;
}

try {
  const store = openStoreSync(dir, { durability: "process" });
  store.saveRun({ runId: "run", flowName: "flow", status: "running" });
  const text = "x".repeat(400);
  let count = 0;
  do {
    const events = Array.from({ length: 2000 }, () => ({ n: ++count, kind: "subagent-call", text }));
    store.appendEvents("run", events);
  } while (fs.statSync(path.join(dir, "flow", "run.trace.jsonl")).size < 600 * MIB);
  store.close();

  await measure("an idle process", "idle");
  for (const job of ["write", "append"]) {
    const { bytes, truncated } = await measure(`${job} 1 GiB to an 8 MiB output, in 64 KiB pieces`, job);
    assert(truncated && bytes <= 8 * MIB);
  }
  assert.deepEqual(await measure("the last 100 events of 600 MiB", "tail"), { count: 100, last: count });
  assert.deepEqual(await measure(`all ${count} events of 600 MiB`, "all"), { count, last: count });
} finally {
  fs.rmSync(dir, { recursive: true, force: true });
}
