// One store on disk: its settings, its flow folders, and what must hold before anything is written to it.
import { dirname, sep } from "node:path";
import { ensureFolder, makeFolders, syncFolder } from "../disk/folders.js";
import { isAtRest, isSameVersion, type Look, lookAfter, readFile } from "../disk/read.js";
import { createFile } from "../disk/write.js";
import type { Wait } from "../lock/take.js";
import { quote, RunStoreError } from "../model/errors.js";
import { type FlowDir, isFlowDir } from "../model/ids.js";
import { parseRecord } from "../model/json.js";
import { OWN_FOLDER, ownPath, type Root } from "../model/layout.js";
import { KIB } from "../model/limits.js";
import type { WaitOptions } from "../model/options.js";
import type { Warn } from "../model/problems.js";
import type { Stat } from "../sys/calls.js";
import { ABSENT, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

export const FORMAT_VERSION = 1;
export const FORMAT_RECORD = Buffer.from(`${JSON.stringify({ version: FORMAT_VERSION })}\n`);

export interface Site extends Root {
  /** Whether a write must survive a power cut. */
  readonly durable: boolean;
  readonly readOnly: boolean;
  readonly warn: Warn;
  readonly timeoutMs: number;
  readonly leaseMs: number;
  listing?: RootListing;
  /** The format file as it was when last accepted. */
  format?: Stat;
  /** Whether the folders above the root have been synced since the root was last made. */
  anchored?: boolean;
}

export interface RootListing extends Look {
  readonly exists: boolean;
  /** Real folders only, sorted. */
  readonly flowDirs: readonly FlowDir[];
  /** Whether `.runstore` is a real folder. */
  readonly hasOwn: boolean;
  synced?: boolean;
}

const NO_ROOT: RootListing = {
  exists: false,
  flowDirs: [],
  hasOwn: false,
  stat: undefined,
  firstSeenAt: 0,
  settled: false,
};

export function waitFor(site: Site, { timeoutMs = site.timeoutMs, signal }: WaitOptions = {}): Wait {
  return { timeoutMs, signal, leaseMs: site.leaseMs, warn: site.warn };
}

export function* listRoot(site: Site): Op<RootListing> {
  // The dot leads through a root that is a symlink.
  const stat = yield* sys.lstat(`${site.root}${sep}.`);
  if (!stat) return NO_ROOT;
  const known = site.listing;
  if (known && stat.kind === "folder" && isAtRest(known, stat)) return known;
  const { firstSeenAt, settled } = yield* lookAfter(known, stat);
  const names = yield* tolerate(ABSENT, sys.subfolders(site.root));
  if (!names) return NO_ROOT;
  site.listing = {
    exists: true,
    flowDirs: names.filter(isFlowDir).sort(),
    hasOwn: names.includes(OWN_FOLDER),
    stat,
    firstSeenAt,
    settled,
  };
  return site.listing;
}

/** Makes the root and `.runstore`, and refuses a store that must not be written to. */
export function* prepareToWrite(site: Site): Op<RootListing> {
  if (site.readOnly) throw new RunStoreError("READ_ONLY", "the store was opened with readOnly", { path: site.root });
  let listing = yield* listRoot(site);
  if (!listing.hasOwn) {
    site.anchored = false;
    yield* makeFolders(site.root);
    yield* ensureFolder(ownPath(site));
    listing = yield* listRoot(site);
  }
  const path = ownPath(site, "format");
  const stat = yield* sys.lstat(path);
  if (!stat) {
    yield* tolerate("EEXIST", createFile(path, FORMAT_RECORD));
  } else if (!isSameVersion(stat, site.format)) {
    yield* checkFormat(path);
    site.format = stat;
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
export function* ensureOwnFolder(site: Site, name: string, permissions?: number): Op<string> {
  const path = ownPath(site, name);
  yield* ensureFolder(path, permissions);
  return path;
}

/** Whether a folder in `.runstore` exists and can be reached without following a link. */
export function* hasOwnFolder(site: Site, name: string): Op<boolean> {
  return (yield* listRoot(site)).hasOwn && (yield* sys.lstat(ownPath(site, name)))?.kind === "folder";
}

/** Makes the way to the root's folders durable. Whoever made them may have died before doing so. */
export function* syncRoot(site: Site): Op<void> {
  const listing = yield* listRoot(site);
  if (!listing.synced) {
    yield* syncFolder(site.root);
    listing.synced = listing.settled;
  }
  if (site.anchored) return;
  for (let dir = site.root; dirname(dir) !== dir; dir = dirname(dir)) {
    // A folder that we may not read, or write to, is not one that a user of this store has just made.
    yield* tolerate(["EACCES", "EPERM", "EROFS"], syncFolder(dirname(dir)));
  }
  site.anchored = true;
}
