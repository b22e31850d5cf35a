// The file store beside SQLite, LMDB and the bare file system, in a small store and a large one.
// With --dir the stores are kept and used again. `pauses` prunes the largest, so empty that folder after running it.
import { checkpoints, events } from "../files/checkpoints.mjs";
import { flows } from "../files/flows.mjs";
import { bytes, waiting } from "../files/live.mjs";
import { locks, memory, pauses, startUp, writers } from "../files/processes.mjs";
import { growth, loads, pages, saves } from "../files/runs.mjs";
import { closeStores, storesOf } from "../files/stores.mjs";

const PARTS = {
  checkpoints,
  events,
  pages,
  startUp,
  loads,
  saves,
  growth,
  flows,
  locks,
  writers,
  memory,
  bytes,
  waiting,
  pauses,
};

export const defaults = { small: 100, runs: 20_000 };

export async function run({ options, root, report, only }) {
  const parts = only(PARTS);
  const stores = [await storesOf(root, options.small), await storesOf(root, options.runs)];
  for (const [, measure] of parts) await measure({ root, stores, large: stores.at(-1), report });
  for (const each of stores) await closeStores(each);
}
