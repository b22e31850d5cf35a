// One store on disk: its settings, its flow folders, and what must hold before anything is written to it.

import { dirname, sep } from "node:path";
import { parseRecord } from "../core/data/json.js";
import { type FlowDir, isFlowDir, KIB, quote, RunStoreError, type Settings, type WaitOptions } from "../core/index.js";
import {
  cacheStat,
  createFile,
  ensureFolder,
  isSameVersion,
  isUnchanged,
  makeFolders,
  readFile,
  type StatCache,
  syncFolder,
} from "./fs/index.js";
import { META_FOLDER, metaPath, type Root } from "./layout.js";
import type { LockWait } from "./lock/index.js";
import { ABSENT, type Op, type Stat, sys, tolerate } from "./sys/index.js";

export const FORMAT_VERSION = 1;
export const FORMAT_RECORD = Buffer.from(`${JSON.stringify({ version: FORMAT_VERSION })}\n`);

export interface Context extends Root, Settings {
  listing?: RootListing;
  /** The format file as it was when last accepted. */
  format?: Stat;
  /** Whether the folders above the root have been synced since the root was last made. */
  ancestorsSynced?: boolean;
}

export interface RootListing extends StatCache {
  readonly exists: boolean;
  /** Real folders only, sorted. */
  readonly flowDirs: readonly FlowDir[];
  /** Whether `.runstore` is a real folder. */
  readonly hasMeta: boolean;
  synced?: boolean;
}

const NO_ROOT: RootListing = {
  exists: false,
  flowDirs: [],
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
  store.listing = {
    exists: true,
    flowDirs: names.filter(isFlowDir).sort(),
    hasMeta: names.includes(META_FOLDER),
    stat,
    firstSeenAt,
    settled,
  };
  return store.listing;
}

/** Makes the root and `.runstore`, and refuses a store that must not be written to. */
export function* prepareToWrite(store: Context): Op<RootListing> {
  if (store.readOnly) throw new RunStoreError("READ_ONLY", "the store was opened with readOnly", { path: store.root });
  let listing = yield* listRoot(store);
  if (!listing.hasMeta) {
    store.ancestorsSynced = false;
    yield* makeFolders(store.root);
    yield* ensureFolder(metaPath(store));
    listing = yield* listRoot(store);
  }
  const path = metaPath(store, "format");
  const stat = yield* sys.lstat(path);
  if (!stat) {
    yield* tolerate("EEXIST", createFile(path, FORMAT_RECORD));
  } else if (!isSameVersion(stat, store.format)) {
    yield* checkFormat(path);
    store.format = stat;
  }
  return listing;
}

/** A format file that a crash left empty stands for the first version. */
export function* checkFormat(path: string): Op<void> {
  const content = yield* readFile(path, 64 * KIB);
  const version = typeof content === "string" ? undefined : parseRecord(content.bytes)?.version;
  if (Number(version) > FORMAT_VERSION) {
    const message = `the store has format ${quote(version)}, and this runstore writes ${FORMAT_VERSION}; upgrade runstore`;
    throw new RunStoreError("FORMAT_TOO_NEW", message, { path });
  }
}

/** Makes a folder in `.runstore`, or checks that it is a real one. Call `prepareToWrite` first. */
export function* ensureMetaFolder(store: Context, name: string, permissions?: number): Op<string> {
  const path = metaPath(store, name);
  yield* ensureFolder(path, permissions);
  return path;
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
