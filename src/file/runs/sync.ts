// A write shows before it is synced, and its writer may die in between. Whoever acknowledges or removes something on the
// strength of what it has read must therefore sync that itself.

import type { RunId } from "../../core/index.js";
import { syncLog } from "../claims/claim-file.js";
import { syncRoot } from "../context.js";
import { syncName } from "../fs/index.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { locate } from "./locate.js";

/** Makes what has been read of the run, its checkpoints included, survive a power cut. */
export function* syncRun(store: Store, id: RunId): Op<void> {
  if (!store.durable) return;
  yield* syncLog(store, id);
  for (const { path } of (yield* locate(store, id)).copies) yield* syncName(path);
  yield* syncRoot(store);
}
