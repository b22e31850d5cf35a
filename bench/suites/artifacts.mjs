// Outputs and events far larger than the heap. Each job runs in a process with a heap of 64 MB.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { openStoreSync } from "../../dist/index.js";
import { runChild } from "../lib/measure.mjs";

const MIB = 2 ** 20;

export const defaults = { mib: 600 };

export async function run({ options, root, report }) {
  const dir = fs.mkdtempSync(path.join(root, "store-"));
  async function measure(work, job) {
    const { ms, peakMib, result } = await runChild("artifacts", [job, dir], ["--max-old-space-size=64"]);
    report.figure(`${work} (peak RSS ${peakMib.toFixed(0)} MiB)`, ms, "ms");
    return result;
  }

  const store = openStoreSync(dir, { durability: "process" });
  store.saveRun({ runId: "run", flowName: "flow", status: "running" });
  const text = "x".repeat(400);
  let count = 0;
  do {
    const events = Array.from({ length: 2000 }, () => ({ n: ++count, kind: "subagent-call", text }));
    store.appendEvents("run", events);
  } while (fs.statSync(path.join(dir, "flow", "run.trace.jsonl")).size < options.mib * MIB);
  store.close();

  await measure("an idle process", "idle");
  const written = await measure("write 1 GiB, in 64 KiB pieces", "write");
  assert.deepEqual(written, { bytes: 1024 * MIB, truncated: false });
  const { bytes, truncated } = await measure("append 1 GiB to an 8 MiB output, in 64 KiB pieces", "append");
  assert(truncated && bytes <= 8 * MIB);
  assert.deepEqual(await measure(`the last 100 events of ${options.mib} MiB`, "tail"), { count: 100, last: count });
  assert.deepEqual(await measure(`all ${count} events of ${options.mib} MiB`, "all"), { count, last: count });
}
