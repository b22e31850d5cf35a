// A run's outputs on disk, in `.runstore/outputs/<run>/`:
//
//   <name>.out                              an output, exactly as readers get it
//   <name>.<random>.lock                    held by a writer that is streaming a new version in
//   <name>.<random>.lock.<pid>.<token>.tmp  that lock's stage: what has arrived so far
//   ._tally                                 an upper bound on what they all take, if they are many (quota.ts)
//   ._limits                                the limits under which they were cut, but for the default (cut-limits.ts)

import { sep } from "node:path";
import { keyOf, type RunId, runIdOfKey } from "../../core/index.js";
import { byName, type OutputInfo, type OutputName, type OutputUsage } from "../../core/outputs/rules.js";
import { type Context, ensureMetaFolder, listRoot, syncRoot } from "../context.js";
import { ensureFolder, namesIn, notAFolder, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { type LockHandle, readLock, stagePath, steal, verdictOn } from "../lock/index.js";
import { resourcePath } from "../resources.js";
import { type Op, sys } from "../sys/index.js";

/** An output of a run that exists and whose lock we hold. */
export interface HeldOutput {
  readonly store: Context;
  readonly id: RunId;
  readonly name: OutputName;
  readonly folder: string;
  readonly lock: LockHandle;
}

export const TALLY_NAME = "._tally";
export const CUT_LIMITS_NAME = "._limits";
export const PRIVATE_FILE = 0o600;
const PRIVATE_FOLDER = 0o700;

export const outputPath = (folder: string, name: OutputName): string => `${folder}${sep}${keyOf(name)}.out`;

export function* newUploadPath(folder: string, name: OutputName): Op<string> {
  return `${folder}${sep}${keyOf(name)}.${(yield* sys.random()).slice(-12)}.lock`;
}

export const outputNameOf = (file: string): string | undefined => runIdOfKey(/^(.*)\.out$/.exec(file)?.[1] ?? "");
const uploadNameOf = (file: string): string | undefined => runIdOfKey(/^(.*)\.\w{12}\.lock$/.exec(file)?.[1] ?? "");

/** Undefined if the run has no such folder. Throws if the way to it leads through a link. */
export function* findOutputFolder(store: Context, id: RunId): Op<string | undefined> {
  if (!(yield* listRoot(store)).hasMeta) return undefined;
  const folder = resourcePath(store, "outputs", id);
  for (const path of [metaPath(store, "outputs"), folder]) {
    const stat = yield* sys.lstat(path);
    if (!stat) return undefined;
    if (stat.kind !== "folder") throw notAFolder(path);
  }
  return folder;
}

/** Call under the run's lock, having seen that the run exists. */
export function* ensureOutputFolder(store: Context, id: RunId): Op<string> {
  yield* ensureMetaFolder(store, "outputs", PRIVATE_FOLDER);
  yield* ensureFolder(resourcePath(store, "outputs", id), PRIVATE_FOLDER);
  return resourcePath(store, "outputs", id);
}

/** Comes before a file is published, so that whoever finds one there knows that its parent folders are synced. */
export function* syncOutputParents(store: Context): Op<void> {
  if (!store.durable) return;
  yield* syncFolder(metaPath(store, "outputs"));
  yield* syncFolder(metaPath(store));
  yield* syncRoot(store);
}

export function* outputsAmong(folder: string, files: readonly string[]): Op<OutputInfo[]> {
  const outputs = files.filter(outputNameOf);
  const stats = yield* sys.lstatAll(outputs.map((file) => folder + sep + file));
  return stats
    .flatMap((stat, slot) =>
      stat?.kind === "file" ? { name: outputNameOf(outputs[slot] as string) as string, bytes: stat.size } : [],
    )
    .sort(byName);
}

/** What counts against the run's quota, but for the upload at `own`. It clears those whose writers are dead. */
export function* usageOf(store: Context, folder: string, own?: string): Op<OutputUsage> {
  const files = yield* namesIn(folder);
  const pending: OutputInfo[] = [];
  for (const file of files) {
    const name = uploadNameOf(file);
    const path = folder + sep + file;
    const upload = name === undefined || path === own ? undefined : yield* readLock(path);
    if (!upload || name === undefined) continue;
    if ((yield* verdictOn(upload, store.leaseMs)).ownerIsGone) {
      yield* steal(path, upload, store.leaseMs);
      continue;
    }
    const stage = upload.owner && stagePath(path, upload.owner);
    const stat = stage === undefined ? undefined : yield* sys.lstat(stage);
    if (stat) pending.push({ name, bytes: stat.size });
  }
  return { outputs: yield* outputsAmong(folder, files), pending };
}
