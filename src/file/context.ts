// One store on disk: its settings, its flow folders, and what must hold before anything is written to it.

import { dirname, sep } from "node:path";
import { parseRecord } from "../core/data/json.js";
import { quote, RunStoreError } from "../core/errors.js";
import { FLAT, type FlowDir, isFlowDir, KIB, type Settings, type WaitOptions } from "../core/index.js";
import {
  cacheStat,
  createFile,
  ensureFolder,
  IN_USE,
  isSameVersion,
  isUnchanged,
  makeFolders,
  readFile,
  replaceFile,
  type StatCache,
  syncFolder,
  syncName,
} from "./fs/index.js";
import { ignoreInGit } from "./gitignore.js";
import type { KnownRuns } from "./known-runs.js";
import { META_FOLDER, metaPath, type Root } from "./layout.js";
import type { LockWait } from "./lock/index.js";
import { ABSENT, failedWith, type Op, type Stat, sys, tolerate } from "./sys/index.js";

/** The newest format that this code writes. A store stays at 1, which older processes can share, until it needs 2. */
const FORMAT_VERSION = 2;
export const formatRecord = (version: number): Buffer => Buffer.from(`${JSON.stringify({ version })}\n`);

export interface Context extends Root, Settings {
  readonly known: KnownRuns;
  listing?: RootListing;
  /** The inode of each folder in `.runstore` whose name is known to be durable. */
  readonly syncedFolders: Map<string, number>;
  /** The format file as it was when last accepted. */
  format?: { readonly stat: Stat; readonly version: number };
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
    yield* makeFolders(store.root);
    if (!listing.exists) yield* listRoot(store);
    yield* ensureFolder(metaPath(store));
    listing = yield* listRoot(store);
  }
  if ((yield* formatOf(store)) === undefined) {
    yield* tolerate("EEXIST", createFile(metaPath(store, "format"), formatRecord(1)));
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

/** Undefined if the store has no format file, and 1 if a crash left it empty. Throws if the format is too new. */
export function* formatOf(store: Context): Op<number | undefined> {
  const path = metaPath(store, "format");
  const stat = yield* sys.lstat(path);
  if (!stat) return undefined;
  if (store.format && isSameVersion(stat, store.format.stat)) return store.format.version;
  const content = yield* readFile(path, 64 * KIB);
  const given = typeof content === "string" ? undefined : parseRecord(content.bytes)?.version;
  if (Number(given) > FORMAT_VERSION) {
    const message = `the store has format ${quote(given)}, and this runstore writes ${FORMAT_VERSION}; upgrade runstore`;
    throw new RunStoreError("FORMAT_TOO_NEW", message, { path });
  }
  store.format = { stat, version: Number(given) || 1 };
  return store.format.version;
}

/** Call after `prepareToWrite`, and before writing anything that a process of format 1 would damage. */
export function* requireFormat2(store: Context): Op<void> {
  if ((yield* formatOf(store)) === 2) return;
  const path = metaPath(store, "format");
  try {
    yield* replaceFile(path, formatRecord(2), { durable: true });
  } catch (error) {
    // On Windows, those who raise it at the same time are in each other's way. One of them is enough.
    if (!failedWith(error, IN_USE) || (yield* formatOf(store)) !== 2) throw error;
    yield* syncName(path);
  }
}

/** Makes a folder in `.runstore`, or checks that it is a real one. Call `prepareToWrite` first. */
export function* ensureMetaFolder(store: Context, name: string, permissions?: number): Op<string> {
  const path = metaPath(store, name);
  yield* ensureFolder(path, permissions);
  return path;
}

/** `ensureMetaFolder`, and in "power" mode a sync of its name. Whoever made it may have died before that. */
export function* ensureDurableFolder(store: Context, name: string, permissions?: number): Op<Stat | undefined> {
  const stat = yield* sys.lstat(metaPath(store, name));
  if (stat?.kind === "folder" && (!store.durable || store.syncedFolders.get(name) === stat.ino)) return stat;
  yield* ensureMetaFolder(store, name, permissions);
  if (store.durable) yield* syncFolder(metaPath(store));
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
