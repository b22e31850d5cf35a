// A run's outputs on disk, in `.runstore/outputs/<run>/`:
//
//   <name>.out                              an output, exactly as readers get it
//   <name>.<random>.lock                    held by a writer that is streaming a new version in
//   <name>.<random>.lock.<pid>.<token>.tmp  that lock's stage: what has arrived so far
import { sep } from "node:path";
import { ensureFolder, namesIn, notAFolder, syncFolder } from "../disk/folders.js";
import { verdictOn } from "../lock/judge.js";
import { sight, stagePath } from "../lock/record.js";
import { steal } from "../lock/steal.js";
import { keyOf, type RunId, runIdOfKey } from "../model/ids.js";
import { ownPath } from "../model/layout.js";
import { byName, type OutputInfo, type OutputName, type Usage } from "../model/outputs.js";
import { ensureOwnFolder, listRoot, type Site, syncRoot } from "../runs/site.js";
import { type Op, sys } from "../sys/op.js";

export const PRIVATE_FILE = 0o600;
const PRIVATE_FOLDER = 0o700;

const outputFolder = (site: Site, id: RunId): string => ownPath(site, "outputs", keyOf(id));
export const outputPath = (folder: string, name: OutputName): string => `${folder}${sep}${keyOf(name)}.out`;

export function* newUploadPath(folder: string, name: OutputName): Op<string> {
  return `${folder}${sep}${keyOf(name)}.${(yield* sys.random()).slice(-12)}.lock`;
}

export const outputNameOf = (file: string): string | undefined => runIdOfKey(/^(.*)\.out$/.exec(file)?.[1] ?? "");
const uploadNameOf = (file: string): string | undefined => runIdOfKey(/^(.*)\.\w{12}\.lock$/.exec(file)?.[1] ?? "");

/** Undefined if the run has no such folder. Throws if the way to it leads through a link. */
export function* findOutputFolder(site: Site, id: RunId): Op<string | undefined> {
  if (!(yield* listRoot(site)).hasOwn) return undefined;
  const folder = outputFolder(site, id);
  for (const path of [ownPath(site, "outputs"), folder]) {
    const stat = yield* sys.lstat(path);
    if (!stat) return undefined;
    if (stat.kind !== "folder") throw notAFolder(path);
  }
  return folder;
}

/** Call under the run's lock, having seen that the run exists. */
export function* ensureOutputFolder(site: Site, id: RunId): Op<string> {
  yield* ensureOwnFolder(site, "outputs", PRIVATE_FOLDER);
  yield* ensureFolder(outputFolder(site, id), PRIVATE_FOLDER);
  return outputFolder(site, id);
}

/** Comes before a file is published, so that whoever finds one there knows that the way to it is durable. */
export function* syncWayToOutputs(site: Site): Op<void> {
  if (!site.durable) return;
  yield* syncFolder(ownPath(site, "outputs"));
  yield* syncFolder(ownPath(site));
  yield* syncRoot(site);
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
export function* usageOf(site: Site, folder: string, own?: string): Op<Usage> {
  const files = yield* namesIn(folder);
  const pending: OutputInfo[] = [];
  for (const file of files) {
    const [name, path] = [uploadNameOf(file), folder + sep + file];
    const upload = name === undefined || path === own ? undefined : yield* sight(path);
    if (!upload || name === undefined) continue;
    if ((yield* verdictOn(upload, site.leaseMs)).steal) {
      yield* steal(path, upload, site.leaseMs);
      continue;
    }
    const stage = upload.owner && stagePath(path, upload.owner);
    const stat = stage === undefined ? undefined : yield* sys.lstat(stage);
    if (stat) pending.push({ name, bytes: stat.size });
  }
  return { outputs: yield* outputsAmong(folder, files), pending };
}
