// The folders that a worker looks into at each poll. One is listed again only when it has changed.

import type { RunId } from "../../core/index.js";
import { FolderCache } from "../index/view.js";
import { metaPath } from "../layout.js";
import { parseResource, RESOURCES } from "../resources.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";

const caches = new WeakMap<Store, FolderCache>();

function* runsThatHave(store: Store, name: "tree" | "claim"): Op<RunId[]> {
  const resource = RESOURCES[name];
  const path = metaPath(store, resource.folder);
  if ((yield* sys.lstat(path))?.kind !== "folder") return [];
  const cache = caches.get(store) ?? new FolderCache();
  caches.set(store, cache);
  const found = (yield* cache.in(path)).map((entry) => parseResource(resource.folder, entry));
  return found.flatMap((each) => (each?.resource === resource ? each.id : []));
}

/** The roots of the trees that are being cancelled. */
export const cancelledTrees = (store: Store): Op<RunId[]> => runsThatHave(store, "tree");

export const claimedRuns = (store: Store): Op<RunId[]> => runsThatHave(store, "claim");
