// Suspends runs that each hold 20 KB, and prints how much the heap grew for each. Usage: <folder> <runs>
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../dist/index.js";
import { defineFlow, startWorker } from "../../dist/worker.js";

const [dir, count] = [process.argv[2], Number(process.argv[3])];
const BATCH = 500;

function heap() {
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

const flow = defineFlow("patient", async (ctx) => {
  const notes = await ctx.step("notes", () => randomBytes(10_000).toString("hex"));
  await Promise.race([ctx.waitFor("approval"), ctx.sleep("a day", 86_400_000)]);
  return notes;
});

const store = await openStore(dir, { durability: "process" });
const worker = startWorker(store, { flows: [flow], slots: 4 });
let started = 0;
async function suspendUpTo(total) {
  while (started < total) {
    await Promise.all(Array.from({ length: BATCH }, () => flow.start(store)));
    started += BATCH;
    while ((await store.countRuns({ substatus: "waiting" })) < started) await sleep(50);
  }
  return heap();
}

const warm = await suspendUpTo(BATCH);
const full = await suspendUpTo(BATCH + count);
const reader = await openStore(dir, { readOnly: true });
await reader.countRuns({ substatus: "waiting" });
console.log(JSON.stringify({ heldBytes: (full - warm) / count, indexBytes: (heap() - full) / started }));
await worker.stop();
await Promise.all([store.close(), reader.close()]);
