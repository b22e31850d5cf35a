// The records of the trees that are being cancelled: one file for each root. `cancel-tree.ts` has the protocol.

import { parseRecord } from "../../core/data/json.js";
import { isRunId, KIB, type RunId } from "../../core/index.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import { textUpTo } from "../../core/runs/summary.js";
import { type Context, ensureDurableFolder } from "../context.js";
import { readFile, syncFolder } from "../fs/index.js";
import { FolderCache } from "../index/view.js";
import { metaPath } from "../layout.js";
import { commit } from "../lock/index.js";
import { parseResource, RESOURCES, resourcePath } from "../resources.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { findHead } from "../runs/read.js";
import { type Op, type Stat, sys } from "../sys/index.js";

const { folder } = RESOURCES.tree;
const NO_ROOTS: ReadonlySet<RunId> = new Set();

interface Listing {
  readonly cache: FolderCache;
  names?: object;
  roots: ReadonlySet<RunId>;
}

const listings = new WeakMap<Context, Listing>();

/** The folder is listed again only when it has changed. */
export function* cancelledRoots(store: Context): Op<ReadonlySet<RunId>> {
  const path = metaPath(store, folder);
  if ((yield* sys.lstat(path))?.kind !== "folder") return NO_ROOTS;
  const listing = listings.get(store) ?? { cache: new FolderCache(), roots: NO_ROOTS };
  listings.set(store, listing);
  const names = yield* listing.cache.in(path);
  if (names !== listing.names) listing.roots = new Set(names.flatMap((name) => parseResource(folder, name)?.id ?? []));
  listing.names = names;
  return listing.roots;
}

export function* readTreeRecord(store: Context, root: RunId): Op<(CancelRequest & { stat: Stat }) | undefined> {
  const content = yield* readFile(resourcePath(store, "tree", root), 64 * KIB);
  if (typeof content === "string") return undefined;
  const { reason, expired } = parseRecord(content.bytes) ?? {};
  return { reason: textUpTo(Infinity, reason), expired: expired === true, stat: content.stat };
}

export function* writeTreeRecord({ store, id, lock }: LockedRun, { reason, expired }: CancelRequest): Op<void> {
  yield* ensureDurableFolder(store, folder);
  const record = Buffer.from(JSON.stringify({ reason, expired }));
  yield* commit(lock, resourcePath(store, "tree", id), record, { durable: store.durable });
  yield* syncTreeRecords(store);
}

/** Also for whoever cancels a run on the word of a record, whose writer may have died before its sync. */
export function* syncTreeRecords(store: Context): Op<void> {
  if (store.durable) yield* syncFolder(metaPath(store, folder));
}

/** The run and its ancestors by the runs' own files, nearest first. It ends early with one that is in `stopAt`. */
export function* lineageOf(store: Context, id: RunId, stopAt = NO_ROOTS): Op<RunId[]> {
  const lineage = new Set<RunId>();
  for (let next: unknown = id; isRunId(next) && !lineage.has(next); ) {
    lineage.add(next);
    if (stopAt.has(next)) break;
    next = (yield* findHead(store, next))?.parentRunId;
  }
  return [...lineage];
}

/** The roots of the cancelled trees that take the run in, nearest first. */
export function* cancelledRootsAbove(store: Context, id: RunId): Op<RunId[]> {
  const roots = yield* cancelledRoots(store);
  return roots.size === 0 ? [] : (yield* lineageOf(store, id)).filter((each) => roots.has(each));
}
