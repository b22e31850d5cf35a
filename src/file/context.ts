// One store on disk: its settings, its flow folders, and what must hold before anything is written to it.

import { dirname, sep } from "node:path";
import { FLAT, type FlowDir, isFlowDir, RunStoreError, type WaitOptions } from "../core/index.js";
import { createRoot } from "./create-root.js";
import { type FormatState, isFormatCurrent, upgradeFormat } from "./format.js";
import { cacheStat, ensureFolder, isUnchanged, type StatCache, syncFolder } from "./fs/index.js";
import { ignoreInGit } from "./gitignore.js";
import type { KnownRuns } from "./known-runs.js";
import { META_FOLDER, metaPath } from "./layout.js";
import type { LockWait } from "./lock/index.js";
import { ABSENT, type Op, type Stat, sys, tolerate } from "./sys/index.js";

export interface Context extends FormatState {
  readonly known: KnownRuns;
  /** Set for the drop-in's stores, whose run files people commit. */
  readonly isTaskflows?: boolean;
  listing?: RootListing;
  /** The inode of each folder in `.runstore` whose name is known to be durable. */
  readonly syncedFolders: Map<string, number>;
  /** Whether the folders above the root have been synced since the root was last made. */
  ancestorsSynced?: boolean;
  /** Whether the `.gitignore` files have been seen to since the format file was last made. */
  gitIgnored?: boolean;
  /** Whether the reserve was whole when it was last seen to. */
  hasReserve?: boolean;
}

export interface RootListing extends StatCache {
  readonly exists: boolean;
  /** Real folders only, sorted. */
  readonly flowDirs: readonly FlowDir[];
  /** The same, and the root itself. */
  readonly realDirs: ReadonlySet<FlowDir>;
  /** Whether `.runstore` is a real folder. */
  readonly hasMeta: boolean;
  /** Whether the root is shared with its group. */
  readonly isShared?: boolean;
  synced?: boolean;
}

const NO_ROOT: RootListing = {
  exists: false,
  flowDirs: [],
  realDirs: new Set(),
  hasMeta: false,
  stat: undefined,
  firstSeenAt: 0,
  settled: false,
};

export function lockWait(store: Context, { timeoutMs = store.timeoutMs, signal }: WaitOptions = {}): LockWait {
  return { timeoutMs, signal, leaseMs: store.leaseMs, warn: store.warn };
}

export function* listRoot(store: Context): Op<RootListing> {
  // The dot leads through a root that is a symlink.
  const stat = yield* sys.lstat(`${store.root}${sep}.`);
  if (!stat) return NO_ROOT;
  const known = store.listing;
  if (known && stat.kind === "folder" && isUnchanged(known, stat)) return known;
  const { firstSeenAt, settled } = yield* cacheStat(known, stat);
  const names = yield* tolerate(ABSENT, sys.subfolders(store.root));
  if (!names) return NO_ROOT;
  const flowDirs = names.filter(isFlowDir).sort();
  store.listing = {
    exists: true,
    flowDirs,
    realDirs: new Set([...flowDirs, FLAT]),
    hasMeta: names.includes(META_FOLDER),
    isShared: yield* sys.inheritAccess(store.root, stat),
    stat,
    firstSeenAt,
    settled,
  };
  return store.listing;
}

/** Makes the root and `.runstore`, and refuses a store that must not be written to. `beforeMaking` may refuse too. */
export function* prepareToWrite(store: Context, beforeMaking?: () => Op<void>): Op<RootListing> {
  if (store.readOnly) throw new RunStoreError("READ_ONLY", "the store was opened with readOnly", { path: store.root });
  let listing = yield* listRoot(store);
  if (!listing.hasMeta) {
    if (beforeMaking) yield* beforeMaking();
    store.ancestorsSynced = false;
    store.syncedFolders.clear();
    yield* createRoot(store, listing.exists);
    if (!listing.exists) yield* listRoot(store);
    yield* ensureFolder(metaPath(store));
    listing = yield* listRoot(store);
  }
  if (!(yield* isFormatCurrent(store))) {
    yield* upgradeFormat(store);
    store.gitIgnored = store.hasReserve = false;
  }
  store.gitIgnored ||= yield* ignoreInGit(store);
  return listing;
}

/** Whether this user only visits the store, as root or a container does. Its owner could not write a visitor's files. */
export function* isVisitor(store: Context): Op<boolean> {
  const { uid } = yield* sys.self();
  const { stat, isShared } = yield* listRoot(store);
  return uid !== undefined && !isShared && ((yield* sys.lstat(metaPath(store))) ?? stat)?.uid !== uid;
}

/** Makes a folder in `.runstore`, or checks that it is a real one. Call `prepareToWrite` first. */
export function* ensureMetaFolder(store: Context, name: string, permissions?: number): Op<string> {
  const path = metaPath(store, name);
  yield* ensureFolder(path, permissions);
  return path;
}

/** `ensureMetaFolder`, and in "power" mode a sync of its whole path. Whoever made that may have died first. */
export function* ensureDurableFolder(store: Context, name: string, permissions?: number): Op<Stat | undefined> {
  const stat = yield* sys.lstat(metaPath(store, name));
  if (stat?.kind === "folder" && (!store.durable || store.syncedFolders.get(name) === stat.ino)) return stat;
  yield* ensureMetaFolder(store, name, permissions);
  if (store.durable) {
    yield* syncFolder(metaPath(store));
    yield* syncRoot(store);
  }
  if (stat) store.syncedFolders.set(name, stat.ino);
  return stat;
}

/** Whether a folder in `.runstore` exists and can be reached without following a link. */
export function* hasMetaFolder(store: Context, name: string): Op<boolean> {
  return (yield* listRoot(store)).hasMeta && (yield* sys.lstat(metaPath(store, name)))?.kind === "folder";
}

/** Syncs the root and its ancestors. Whoever made them may have died before doing so. */
export function* syncRoot(store: Context): Op<void> {
  const listing = yield* listRoot(store);
  if (!listing.synced) {
    yield* syncFolder(store.root);
    listing.synced = listing.settled;
  }
  if (store.ancestorsSynced) return;
  for (let dir = store.root; dirname(dir) !== dir; dir = dirname(dir)) {
    // A folder that we may not read, or write to, is not one that a user of this store has just made.
    yield* tolerate(["EACCES", "EPERM", "EROFS"], syncFolder(dirname(dir)));
  }
  store.ancestorsSynced = true;
}
