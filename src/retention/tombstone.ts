// A tombstone says that a run's deletion has begun. Where the run is gone, all that belonged to it is to go too.
import { syncFolder } from "../disk/folders.js";
import { readFile } from "../disk/read.js";
import { commit } from "../lock/fence.js";
import type { Holding } from "../lock/hold.js";
import { FLAT, type FlowDir, isFlowDir, keyOf, type RunId, runIdOfKey } from "../model/ids.js";
import { parseRecord } from "../model/json.js";
import { ownPath, type Root } from "../model/layout.js";
import { MIB } from "../model/limits.js";
import type { Site } from "../runs/site.js";
import { type Op, sys } from "../sys/op.js";

/** What it takes to find a run's belongings without its file. */
export interface Tombstone {
  readonly dirs: readonly FlowDir[];
  readonly cwd?: string;
}

export const tombstonePath = (at: Root, id: RunId): string => ownPath(at, `id.${keyOf(id)}.tombstone`);

export function runIdOfTombstone(name: string): RunId | undefined {
  return runIdOfKey(/^id\.(.+)\.tombstone$/.exec(name)?.[1] ?? "");
}

export function* writeTombstone(site: Site, id: RunId, idLock: Holding, tombstone: Tombstone): Op<void> {
  yield* commit(idLock, tombstonePath(site, id), Buffer.from(JSON.stringify(tombstone)), { durable: site.durable });
  if (site.durable) yield* syncFolder(ownPath(site));
}

/** Anyone may have written it, so it can name only flow folders. One that cannot be parsed names none. */
export function* readTombstone(site: Site, id: RunId): Op<Tombstone | undefined> {
  const path = tombstonePath(site, id);
  if ((yield* sys.lstat(path))?.kind !== "file") return undefined;
  const content = yield* readFile(path, MIB);
  if (content === "missing") return undefined;
  const { dirs, cwd } = (typeof content === "string" ? undefined : parseRecord(content.bytes)) ?? {};
  const isDir = (dir: unknown): dir is FlowDir => typeof dir === "string" && (dir === FLAT || isFlowDir(dir));
  return { dirs: Array.isArray(dirs) ? dirs.filter(isDir) : [], cwd: typeof cwd === "string" ? cwd : undefined };
}
