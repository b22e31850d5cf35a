// The store's format version. This release reads formats 1 to 3, and writes only format 3. Each format includes the
// earlier ones, so an upgrade rewrites no run. The first write to a store does this:
//
// 1. Refuse if a living process of an earlier release has claimed a run: it could no longer finish that run.
// 2. Replace the `format` file by a rename. This is the commit. Earlier releases check that file before each write.
//
// A crash leaves the old file or the new one. A file that is missing or unreadable is replaced in the same way, and
// nothing else depends on what it said. A claim that an earlier release takes between 1 and 2 is respected like any
// other, and its checkpoints are kept.

import { KIB, quote, RunStoreError, type Settings } from "../core/index.js";
import { IN_USE, isSameVersion, namesIn, readRecord, replaceFile } from "./fs/index.js";
import { metaPath, type Root } from "./layout.js";
import { describeOwner, judgeClaim, readLock } from "./lock/index.js";
import { failedWith, type Op, type Stat, sys } from "./sys/index.js";

export const FORMAT_VERSION = 3;

export interface FormatState extends Root, Settings {
  /** The `format` file when it was last seen to name the current version. */
  currentFormat?: Stat;
}

/** Whether the `format` file names the current version. Throws FORMAT_TOO_NEW if it names a later one. */
export function* isFormatCurrent(store: FormatState): Op<boolean> {
  const path = metaPath(store, "format");
  const stat = yield* sys.lstat(path);
  if (!stat) return false;
  if (store.currentFormat && isSameVersion(stat, store.currentFormat)) return true;
  const version = (yield* readRecord(path, 64 * KIB))?.version;
  if (Number(version) > FORMAT_VERSION) {
    const message = `the store has format ${quote(version)}, and this runstore writes ${FORMAT_VERSION}; upgrade runstore`;
    throw new RunStoreError("FORMAT_TOO_NEW", message, { path });
  }
  store.currentFormat = version === FORMAT_VERSION ? stat : undefined;
  return store.currentFormat !== undefined;
}

export function* upgradeFormat(store: FormatState): Op<void> {
  yield* refuseEarlierOwners(store);
  const path = metaPath(store, "format");
  const old = yield* sys.lstat(path);
  if (old?.kind === "folder") throw new RunStoreError("UNSAFE_PATH", `${quote(path)} is a folder; remove it`, { path });
  const record = Buffer.from(`${JSON.stringify({ version: FORMAT_VERSION })}\n`);
  // If a power cut brought an earlier version back, earlier releases could write again.
  const durable = store.durable || old !== undefined;
  try {
    yield* replaceFile(path, record, { durable });
  } catch (error) {
    // On Windows, processes that upgrade at the same time block each other's rename. One success is enough.
    if (!failedWith(error, IN_USE) || !(yield* isFormatCurrent(store))) throw error;
  }
}

function* refuseEarlierOwners(store: FormatState): Op<void> {
  if ((yield* sys.lstat(metaPath(store, "live")))?.kind !== "folder") return;
  for (const name of yield* namesIn(metaPath(store, "live"))) {
    const path = metaPath(store, "live", name);
    const claim = name.endsWith(".claim") ? yield* readLock(path) : undefined;
    // Claims name their format from format 3 on.
    if (claim?.record?.format !== undefined) continue;
    const { owner, verdict } = yield* judgeClaim(store, claim);
    if (verdict.ownerIsGone) continue;
    const message =
      `the store cannot be upgraded to format ${FORMAT_VERSION} while ${describeOwner(owner)} has claimed a run ` +
      "with an earlier runstore; stop that process, or let it finish";
    throw new RunStoreError("UPGRADE_BLOCKED", message, { path });
  }
}
