// What deleting a run needs to know of its scratch folder, its workspaces and its processes.

import { basename } from "node:path";
import { quote, type RunId } from "../../core/index.js";
import type { Refusal } from "../../core/retention/refusals.js";
import type { Context } from "../context.js";
import { inside, namesIn, withFolder } from "../fs/index.js";
import { pathOf } from "../layout.js";
import { isHeld } from "../lock/index.js";
import type { ProcessCache } from "../process/listing.js";
import { resourcePath, resourceSegments } from "../resources.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { atParent, type FolderIdentity, identifyFolder } from "../trash.js";
import { type Candidate, canRemove } from "./can-remove.js";
import {
  checkoutLockPath,
  collidingRun,
  firstExisting,
  listedWorkspaces,
  removeHolder,
  type Sharing,
  saveListed,
  sharingOf,
} from "./holders.js";
import { WORKSPACES, type Workspace, workspaceFolderOf, workspaceSegments } from "./names.js";
import { type Located, locateWorktree, RELINK_ADVICE, relink } from "./relink.js";
import { removeIfEmpty } from "./sidecars.js";
import { checkTracked, forgetTracked, readTracked } from "./tracked.js";
import { unknownWork, workIn } from "./unsaved-work.js";
import { forgetWorktree } from "./worktree.js";
import { isUnfinished, readWorktree } from "./worktree-record.js";

export type WorkspaceCheck =
  { readonly refusal: Refusal } | { readonly refusal?: undefined; folders: FolderIdentity[] };

export interface Inspection {
  /** For a dry run, which holds no lock: nothing is written. */
  readonly lookOnly?: boolean;
  /** Gives up uncommitted work, and processes whose record is lost. */
  readonly force?: boolean;
  readonly holdsCheckoutLock?: boolean;
}

/** Undefined also if a case-insensitive disk finds the folder under another spelling, since it is then another run's. */
export function* identifyExactly(store: Context, names: readonly string[]): Op<FolderIdentity | undefined> {
  const folder = yield* identifyFolder(store, names);
  const spelling = folder?.realPath.split(/[\\/]/).slice(1 - names.length);
  return spelling?.join("/").normalize() === names.slice(1).join("/").normalize() ? folder : undefined;
}

interface Owned {
  readonly workspace: Workspace;
  readonly folder: FolderIdentity;
  readonly sharing: Sharing;
}

export function* workspacesOf(store: Context, id: RunId): Op<Owned[]> {
  const segments = [WORKSPACES, workspaceFolderOf(id)];
  // Most runs have none, and an `lstat` costs far less than opening each parent.
  if (!(yield* sys.lstatAll([pathOf(store, segments), resourcePath(store, "spaces", id)])).some(Boolean)) return [];
  const names = (yield* withFolder(store.root, segments, (folder) => namesIn(folder.path))) ?? [];
  const joined = (yield* listedWorkspaces(store, id)).filter(({ maker }) => workspaceFolderOf(maker) !== segments[1]);
  const collision = yield* collidingRun(store, id);
  const owned: Owned[] = [];
  for (const workspace of [...names.sort().map((name) => ({ maker: id, name })), ...joined]) {
    const folder = yield* identifyExactly(store, workspaceSegments(workspace));
    if (folder) owned.push({ workspace, folder, sharing: yield* sharingOf(store, workspace, id, collision) });
  }
  return owned;
}

/** Gathers what `canRemove` needs to know of a workspace, apart from the processes. */
export function* asCandidate(
  store: Context,
  workspace: Workspace,
  folder: FolderIdentity,
  { other, isMarkedWorktree }: Sharing,
  { force, lookOnly, holdsCheckoutLock }: Inspection,
): Op<Candidate> {
  if (other !== undefined) return { ...folder, sharedWith: other };
  const record = yield* readWorktree(store, workspace);
  if (!record && !isMarkedWorktree) return folder;
  let located: Located | undefined;
  function* locate(): Op<void> {
    located = yield* locateWorktree(store, workspace, folder.realPath);
    // Once the folder is gone, only an up-to-date record leads to git's entry and the commits in it.
    if (located?.moved && !lookOnly) yield* relink(store, workspace, located);
  }
  const fault = yield* faultOf(locate());
  if (yield* isUnfinished(store, workspace)) {
    const lock = checkoutLockPath(store, workspace);
    return { ...folder, isBeingMade: !holdsCheckoutLock && (yield* isHeld(lock, store.leaseMs)) };
  }
  if (force) return folder;
  if (located && !fault) return { ...folder, work: yield* workIn(located, folder.path) };
  const cause = record
    ? `the repository ${quote(record.commonDir)} no longer lists it`
    : "this user has no record of its repository";
  return { ...folder, work: unknownWork(folder.path, fault?.message ?? `${cause}; ${RELINK_ADVICE}`) };
}

/** Asks `canRemove` about each. Processes are listed last, because asking git takes time. */
export function* whyFoldersStay(
  store: Context,
  id: RunId,
  folders: readonly Candidate[],
  processes: ProcessCache,
  { lookOnly, force }: Inspection = {},
): Op<Refusal | undefined> {
  if (folders.length === 0) return undefined;
  const tracked = yield* readTracked(store, id);
  const listing = yield* processes.take(true);
  const { remains } = yield* checkTracked(store, id, tracked, listing, { folders, lookOnly });
  const refusals = folders.flatMap((folder) => canRemove(folder, listing, remains, force) ?? []);
  return refusals.find(({ reason }) => reason === "in-use") ?? refusals[0];
}

/**
 * The folders that go with the run, identified before they were judged, or why the run must stay. A workspace that
 * another run still has is left out. Call it under the run's lock; the run's file may be gone already.
 */
export function* checkWorkspaces(
  store: Context,
  id: RunId,
  processes: ProcessCache,
  inspection: Inspection = {},
): Op<WorkspaceCheck> {
  const segment = yield* identifyExactly(store, [WORKSPACES, workspaceFolderOf(id)]);

  let takesSegment = segment !== undefined && (yield* collidingRun(store, id)) === undefined;
  const candidates: Candidate[] = [];
  let folders: FolderIdentity[] = [];
  for (const { workspace, folder, sharing } of yield* workspacesOf(store, id)) {
    if (sharing.other === undefined) {
      candidates.push(yield* asCandidate(store, workspace, folder, sharing, inspection));
      folders.push(folder);
    } else if (workspace.maker === id) takesSegment = false;
  }
  if (segment && takesSegment) {
    candidates.push(segment);
    folders = [segment, ...folders.filter((folder) => folder.segments[1] !== basename(segment.path))];
  }
  const scratch = yield* identifyFolder(store, resourceSegments("scratch", id));
  if (scratch) {
    candidates.push({ ...scratch, needsQuiet: true });
    folders.push(scratch);
  }
  const refusal = yield* whyFoldersStay(store, id, candidates, processes, inspection);
  return refusal ? { refusal } : { folders };
}

/**
 * Clears what is kept about a deleted run's folders and processes. Call it under the run's lock, once the folders are
 * in the trash. It may be repeated.
 */
export function* removeSidecars(store: Context, id: RunId): Op<void> {
  const orphans: Workspace[] = [];
  for (const workspace of yield* listedWorkspaces(store, id)) {
    const names = workspaceSegments(workspace);
    if (!(yield* identifyExactly(store, names))) yield* forgetWorktree(store, workspace);
    else if ((yield* sharingOf(store, workspace, id, undefined)).other === undefined) {
      // Its last two runs were deleted at once, and each left it to the other. Keep the sidecar, so that a sweep finds it.
      orphans.push(workspace);
      continue;
    }
    yield* removeHolder(store, workspace, id);
    if (workspace.maker !== id && (yield* firstExisting(store, [workspace.maker]))) continue;
    yield* atParent(store, names.slice(0, -1), (ws, segment) => removeIfEmpty(inside(ws, segment)));
  }
  yield* forgetTracked(store, id);
  yield* saveListed(store, id, orphans);
}
