// What deleting a run needs to know of its scratch folder, its workspaces and its processes.
import { basename } from "node:path";
import { namesIn } from "../disk/folders.js";
import { inside, withPinned } from "../disk/pin.js";
import type { RunId } from "../model/ids.js";
import type { Refusal } from "../model/retention.js";
import { scratchNames, segmentOf, WORKSPACES, type Workspace, workspaceNames } from "../model/spaces.js";
import type { Census } from "../process/census.js";
import type { Site } from "../runs/site.js";
import type { Op } from "../sys/op.js";
import { type Candidate, gate } from "./gate.js";
import {
  firstExisting,
  listedWorkspaces,
  removeHolder,
  rivalOf,
  type Standing,
  saveListed,
  standingOf,
} from "./holders.js";
import { removeIfEmpty } from "./notes.js";
import { checkTracked, forgetTracked, readTracked } from "./tracked.js";
import { atParent, type FolderSnapshot, snapshotFolder } from "./trash.js";
import { forgetWorktree, readWorktree, workIn } from "./worktree.js";

export type Holdings = { readonly refusal: Refusal } | { readonly refusal?: undefined; folders: FolderSnapshot[] };

export interface Inspection {
  /** For a dry run, which holds no lock: nothing is written. */
  readonly lookOnly?: boolean;
  /** Gives up uncommitted work, and processes whose record is lost. */
  readonly force?: boolean;
}

/** Undefined too for a folder that a case-blind disk finds under another spelling, and that is therefore another's. */
export function* snapshotExactly(site: Site, names: readonly string[]): Op<FolderSnapshot | undefined> {
  const folder = yield* snapshotFolder(site, names);
  const spelling = folder?.realPath.split(/[\\/]/).slice(1 - names.length);
  return spelling?.join("/").normalize() === names.slice(1).join("/").normalize() ? folder : undefined;
}

export function* asCandidate(
  site: Site,
  workspace: Workspace,
  folder: FolderSnapshot,
  { other, isMarkedWorktree }: Standing,
  force?: boolean,
): Op<Candidate> {
  if (other !== undefined || force) return { ...folder, sharedWith: other };
  const worktree = yield* readWorktree(site, workspace);
  return worktree || isMarkedWorktree ? { ...folder, work: yield* workIn(worktree, folder.path) } : folder;
}

/** Asks the gate about each. Processes are listed last, because asking git takes time. */
export function* judge(
  site: Site,
  id: RunId,
  folders: readonly Candidate[],
  census: Census,
  { lookOnly, force }: Inspection = {},
): Op<Refusal | undefined> {
  if (folders.length === 0) return undefined;
  const tracked = yield* readTracked(site, id);
  const listing = yield* census.take(true);
  const { remains } = yield* checkTracked(site, id, tracked, listing, { folders, lookOnly });
  const refusals = folders.flatMap((folder) => gate(folder, listing, remains, force) ?? []);
  return refusals.find(({ reason }) => reason === "in-use") ?? refusals[0];
}

/**
 * The folders that go with the run, snapshotted before they were judged, or why the run must stay. A workspace that
 * another run still has is left out. Call it under the run's lock; the run's file may be gone already.
 */
export function* inspectHoldings(site: Site, id: RunId, census: Census, inspection: Inspection = {}): Op<Holdings> {
  const segment = yield* snapshotExactly(site, [WORKSPACES, segmentOf(id)]);
  const names = segment && (yield* withPinned(site.root, segment.names, (folder) => namesIn(folder.path)));
  const joined = (yield* listedWorkspaces(site, id)).filter(({ maker }) => segmentOf(maker) !== segmentOf(id));
  const rival = segment && (yield* rivalOf(site, id));

  let takesSegment = segment !== undefined && rival === undefined;
  const candidates: Candidate[] = [];
  let folders: FolderSnapshot[] = [];
  for (const workspace of [...(names ?? []).map((name) => ({ maker: id, name })), ...joined]) {
    const folder = yield* snapshotExactly(site, workspaceNames(workspace));
    if (!folder) continue;
    const standing = yield* standingOf(site, workspace, id, rival);
    if (standing.other === undefined) {
      candidates.push(yield* asCandidate(site, workspace, folder, standing, inspection.force));
      folders.push(folder);
    } else if (workspace.maker === id) takesSegment = false;
  }
  if (segment && takesSegment) {
    candidates.push(segment);
    folders = [segment, ...folders.filter((folder) => folder.names[1] !== basename(segment.path))];
  }
  const scratch = yield* snapshotFolder(site, scratchNames(id));
  if (scratch) {
    candidates.push({ ...scratch, needsQuiet: true });
    folders.push(scratch);
  }
  const refusal = yield* judge(site, id, candidates, census, inspection);
  return refusal ? { refusal } : { folders };
}

/**
 * Clears what is kept about a deleted run's folders and processes. Call it under the run's lock, once the folders are
 * in the trash. It may be repeated.
 */
export function* forgetHoldings(site: Site, id: RunId): Op<void> {
  const orphans: Workspace[] = [];
  for (const workspace of yield* listedWorkspaces(site, id)) {
    const names = workspaceNames(workspace);
    if (!(yield* snapshotExactly(site, names))) yield* forgetWorktree(site, workspace);
    else if ((yield* standingOf(site, workspace, id, undefined)).other === undefined) {
      // Its last two runs were deleted at once, and each left it to the other. The note brings a later pass back.
      orphans.push(workspace);
      continue;
    }
    yield* removeHolder(site, workspace, id);
    if (workspace.maker !== id && (yield* firstExisting(site, [workspace.maker]))) continue;
    yield* atParent(site, names.slice(0, -1), (ws, segment) => removeIfEmpty(inside(ws, segment)));
  }
  yield* forgetTracked(site, id);
  yield* saveListed(site, id, orphans);
}
