// The worker beside OpenWorkflow on SQLite, at the same durability. It needs Node 22.13 or later.
import fs from "node:fs";
import path from "node:path";
import { runChild, settle, summarise } from "../lib/measure.mjs";

export const defaults = { turns: 3 };

/** Each with the largest ratio that we aim for, by durability. */
const WORK = {
  many: [
    "200 runs of 10 steps in 10 slots",
    { runs: 200, steps: 10, slots: 10, rounds: 2 },
    { power: 0.8, process: 0.9 },
  ],
  long: ["One run of 500 steps", { runs: 1, steps: 500, slots: 1, rounds: 5 }, { power: 0.6, process: 0.7 }],
  idle: [
    "One run of 3 steps on an idle worker",
    { runs: 1, steps: 3, slots: 1, rounds: 5, idleMs: 1000 },
    { power: 0.05 },
  ],
};

export async function run({ options, root, report, only }) {
  for (const [, [title, work, targets]] of only(WORK)) {
    for (const [durability, atMost] of Object.entries(targets)) {
      const samples = { runstore: [], OpenWorkflow: [] };
      // Each has a process to itself, since the worker's promise hooks would slow the other down.
      for (let turn = 0; turn < options.turns; turn++) {
        for (const engine of Object.keys(samples)) {
          const dir = fs.mkdtempSync(path.join(root, "store-"));
          settle(root);
          samples[engine].push(...(await runChild("engine", [engine, dir, durability, JSON.stringify(work)])));
        }
      }
      const results = Object.fromEntries(Object.entries(samples).map(([engine, times]) => [engine, summarise(times)]));
      report.timed(`${title}, "${durability}"`, results, { OpenWorkflow: atMost });
    }
  }
}
