// How the worker's cost grows: with a run's steps, with its children, and with the runs that are suspended.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { openStore } from "../../dist/index.js";
import { defineFlow, startWorker } from "../../dist/worker.js";
import { runChild, summarise } from "../lib/measure.mjs";

export const defaults = { steps: 10_000, children: 2000, suspended: 10_000 };

const ROUNDS = 3;
/** The steps on either side of the one that is measured. */
const WINDOW = 50;

/** "process" durability, since a sync for each step would hide any growth. */
async function withWorker(root, flows, body) {
  const store = await openStore(fs.mkdtempSync(path.join(root, "store-")), { durability: "process" });
  const worker = startWorker(store, { flows, slots: 4 });
  const result = await body(store);
  await worker.stop();
  await store.close();
  fs.rmSync(store.dir, { recursive: true });
  return result;
}

async function steps(root, count, report) {
  const times = [];
  const flow = defineFlow("long", async (ctx) => {
    for (let n = 0; n <= count + WINDOW; n++) times[n] = await ctx.step(`step ${n}`, () => performance.now());
  });
  const around = (middle) =>
    Array.from({ length: 2 * WINDOW }, (_, n) => middle - WINDOW + n).map((n) => times[n + 1] - times[n]);
  const [early, late] = [[], []];
  // The first round warms the code up, which would otherwise make the early steps look slow.
  for (let round = 0; round <= ROUNDS; round++) {
    await withWorker(root, [flow], async (store) => (await flow.start(store)).result());
    if (round === 0) continue;
    early.push(...around(100));
    late.push(...around(count - 1));
  }
  report.timed(
    "A step of a long run",
    { [`step ${count}`]: summarise(late), "step 100": summarise(early) },
    { "step 100": 1.5 },
  );
}

async function children(root, count, report) {
  let passes = 0;
  const child = defineFlow("child", (ctx, n) => ctx.step("work", () => n));
  const parent = defineFlow("parent", async (ctx, length) => {
    passes++;
    return (await Promise.all(Array.from({ length }, (_, n) => ctx.child(`child ${n}`, child, n)))).length;
  });
  const time = (length) =>
    withWorker(root, [parent, child], async (store) => {
      passes = 0;
      const began = performance.now();
      assert.equal(await (await parent.start(store, length)).result(), length);
      return performance.now() - began;
    });
  const [few, many] = [[], []];
  await time(count / 10);
  for (let round = 0; round < ROUNDS; round++) {
    few.push(await time(count / 10));
    many.push(await time(count));
  }
  const tenth = `${count / 10} children`;
  report.timed(
    "A parent and its children",
    { [`${count} children`]: summarise(many), [tenth]: summarise(few) },
    { [tenth]: 12 },
  );
  report.figure(`Passes of the parent of ${count}`, passes, "passes");
}

async function suspended(root, count, report) {
  const { heldBytes, indexBytes } = await runChild(
    "suspended-runs",
    [fs.mkdtempSync(path.join(root, "store-")), count],
    ["--expose-gc"],
  );
  report.figure(
    `Heap for each of ${count} suspended runs of 20 KB, in a process that only lists them`,
    indexBytes,
    "bytes",
  );
  report.figure("The same in the worker that suspended them", heldBytes, "bytes", { atMost: 2000 });
}

export async function run({ options, root, report }) {
  await steps(root, options.steps, report);
  await children(root, options.children, report);
  await suspended(root, options.suspended, report);
}
