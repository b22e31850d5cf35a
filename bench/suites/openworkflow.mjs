// The worker beside OpenWorkflow on SQLite, at the same durability. It needs Node 22.13 or later.
//
// Each engine does a piece of work again and again in a process of its own, on one store. The later half of those
// rounds shows a worker that has been running for a while, and has the targets. The first shows a new store in a new
// process, where V8 has yet to compile the code. The idle worker has done `runsBefore` runs instead.
import fs from "node:fs";
import path from "node:path";
import { runChild, settle, summarise } from "../lib/measure.mjs";

export const defaults = { turns: 3 };

/** Each with the largest ratio that we aim for, by durability. */
const WORK = {
  many: [
    "200 runs of 10 steps in 10 slots",
    { runs: 200, steps: 10, slots: 10, rounds: 12 },
    { power: 0.8, process: 0.9 },
  ],
  long: ["One run of 500 steps", { runs: 1, steps: 500, slots: 1, rounds: 20 }, { power: 0.6, process: 0.7 }],
  idle: [
    "One run of 3 steps on an idle worker",
    { runs: 1, steps: 3, slots: 10, rounds: 30, idleMs: 1000, runsBefore: 1000 },
    { power: 0.05 },
  ],
  // OpenWorkflow drops a signal that comes before its wait, so it cannot run this as it stands.
  example: [
    "200 runs of the README's example",
    { runs: 200, isExample: true, slots: 4, rounds: 6 },
    { power: undefined },
  ],
};

export async function run({ options, root, report, only }) {
  for (const [, [title, work, targets]] of only(WORK)) {
    const engines = work.isExample ? ["runstore"] : ["runstore", "OpenWorkflow"];
    for (const [durability, atMost] of Object.entries(targets)) {
      const turns = Object.fromEntries(engines.map((engine) => [engine, []]));
      // Each has a process to itself, since the worker's promise hooks would slow the other down.
      for (let turn = 0; turn < options.turns; turn++) {
        for (const engine of engines) {
          const dir = fs.mkdtempSync(path.join(root, "stores-"));
          settle(root);
          turns[engine].push(await runChild("engine", [engine, dir, durability, JSON.stringify(work)]));
        }
      }
      const resultsOf = (pick) =>
        Object.fromEntries(engines.map((name) => [name, summarise(turns[name].flatMap(pick))]));
      const later = resultsOf((rounds) => rounds.slice(work.runsBefore ? 0 : work.rounds / 2));
      report.timed(`${title}, "${durability}"`, later, atMost ? { OpenWorkflow: atMost } : {});
      if (!work.runsBefore)
        report.timed(
          "The same, as a new process's first work",
          resultsOf(([first]) => first),
        );
    }
  }
}
