// What deleting a run needs to know of its scratch folder, its workspaces and its processes.
import type { RunId } from "../model/ids.js";
import type { Refusal } from "../model/retention.js";
import { scratchNames, segmentOf, WORKSPACES } from "../model/spaces.js";
import type { Census } from "../process/census.js";
import type { Site } from "../runs/site.js";
import { ABSENT, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { gate, NO_REMAINS } from "./gate.js";
import { atParent, type FolderSnapshot, snapshotFolder } from "./trash.js";

export { Census } from "../process/census.js";

export type Holdings = { readonly refusal: Refusal } | { readonly refusal?: undefined; folders: FolderSnapshot[] };

export interface Inspection {
  /** For a dry run, which holds no lock: nothing is written. */
  readonly lookOnly?: boolean;
  /** Gives up uncommitted work, and processes whose record is lost. */
  readonly force?: boolean;
}

/**
 * The folders that go with the run, snapshotted before they were judged, or why the run must stay. A workspace that
 * another run still has is left out. Call it under the run's lock; the run's file may be gone already.
 */
export function* inspectHoldings(site: Site, id: RunId, census: Census, { force }: Inspection = {}): Op<Holdings> {
  const folders: FolderSnapshot[] = [];
  for (const names of [[WORKSPACES, segmentOf(id)], scratchNames(id)]) {
    const folder = yield* snapshotFolder(site, names);
    if (folder) folders.push(folder);
  }
  if (folders.length === 0) return { folders };
  const listing = yield* census.take(true);
  const refusal = folders.map((folder) => gate(folder, listing, NO_REMAINS, force)).find(Boolean);
  return refusal ? { refusal } : { folders };
}

/**
 * Clears what is kept about a deleted run's folders and processes. Call it under the run's lock, once the folders are
 * in the trash. It may be repeated.
 */
export function* forgetHoldings(site: Site, id: RunId): Op<void> {
  const notEmpty = [...ABSENT, "ENOTEMPTY", "EEXIST"];
  yield* atParent(site, [WORKSPACES, segmentOf(id)], (ws, name) => tolerate(notEmpty, sys.rmdir(`${ws.path}/${name}`)));
}
