// A write shows before it is synced, and its writer may die in between. Whoever acknowledges or removes something on the
// strength of what it has read must therefore sync that itself.

import type { RunId } from "../../core/index.js";
import { type Context, syncRoot } from "../context.js";
import { syncContent, syncFolder, syncName } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { RESOURCES, resourcePath } from "../resources.js";
import { type Op, OUT_OF_REACH, tolerate } from "../sys/index.js";
import { locate } from "./locate.js";

/** Makes what has been read of the run, its checkpoints included, survive a power cut. */
export function* syncRun(store: Context, id: RunId): Op<void> {
  if (!store.durable) return;
  if (yield* syncContent(resourcePath(store, "log", id))) yield* syncFolder(metaPath(store, RESOURCES.log.folder));
  yield* syncRunFile(store, id);
}

/** The same without its checkpoints, which never hold a status. A reader that may not sync does without. */
export function* syncStatus(store: Context, id: RunId): Op<void> {
  if (store.durable) yield* tolerate([...OUT_OF_REACH, "EROFS", "EBUSY"], syncRunFile(store, id));
}

function* syncRunFile(store: Context, id: RunId): Op<void> {
  for (const { path } of (yield* locate(store, id)).copies) yield* syncName(path);
  yield* syncRoot(store);
}
