// The folders of a run that belong to its machine, and that no copy carries.

import { quote, type RunId } from "../../core/index.js";
import type { LeftOut } from "../../core/left-out.js";
import type { Refusal } from "../../core/retention/refusals.js";
import { refusal } from "../../core/retention/refusals.js";
import { namesIn, withFolder } from "../fs/index.js";
import { contextSegments } from "../interop/index.js";
import { pathOf } from "../layout.js";
import { resourcePath } from "../resources.js";
import type { FolderSnapshot } from "../retention/trash.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { collidingRun, listedWorkspaces, type Sharing, sharingOf } from "../workspaces/holders.js";
import { asCandidate, snapshotExactly } from "../workspaces/inspect.js";
import { WORKSPACES, type Workspace, workspaceFolderOf, workspaceSegments } from "../workspaces/names.js";
import { readWorktree } from "../workspaces/worktree-record.js";

interface Owned {
  readonly workspace: Workspace;
  readonly folder: FolderSnapshot;
  readonly sharing: Sharing;
}

function* workspacesOf(store: Store, id: RunId): Op<Owned[]> {
  const segments = [WORKSPACES, workspaceFolderOf(id)];
  // Most runs have none, and an `lstat` costs far less than opening each parent.
  if (!(yield* sys.lstatAll([pathOf(store, segments), resourcePath(store, "spaces", id)])).some(Boolean)) return [];
  const names = (yield* withFolder(store.root, segments, (folder) => namesIn(folder.path))) ?? [];
  const joined = (yield* listedWorkspaces(store, id)).filter(({ maker }) => workspaceFolderOf(maker) !== segments[1]);
  const collision = yield* collidingRun(store, id);
  const owned: Owned[] = [];
  for (const workspace of [...names.sort().map((name) => ({ maker: id, name })), ...joined]) {
    const folder = yield* snapshotExactly(store, workspaceSegments(workspace));
    if (folder) owned.push({ workspace, folder, sharing: yield* sharingOf(store, workspace, id, collision) });
  }
  return owned;
}

export function* leftOut(store: Store, runId: RunId): Op<LeftOut[]> {
  const found: LeftOut[] = [];
  for (const { workspace, folder, sharing } of yield* workspacesOf(store, runId)) {
    // A copy lacks the work whether or not another run shares it.
    const { work } = yield* asCandidate(store, workspace, folder, { ...sharing, other: undefined }, { lookOnly: true });
    found.push({
      runId,
      kind: "workspace",
      name: workspace.name,
      path: folder.path,
      ...(work && { unsavedWork: work.detail }),
    });
  }
  for (const path of contextSegments(runId).map((segments) => pathOf(store, segments))) {
    if ((yield* sys.lstat(path))?.kind === "folder") found.push({ runId, kind: "context", path });
  }
  return found;
}

/** Deletion itself asks git about a worktree. What any other workspace holds is nowhere else. */
export function* whyNotMovable(store: Store, id: RunId): Op<Refusal | undefined> {
  for (const { workspace, folder, sharing } of yield* workspacesOf(store, id)) {
    if (sharing.other !== undefined || sharing.isMarkedWorktree || (yield* readWorktree(store, workspace))) continue;
    return refusal(
      "uncommitted",
      `its workspace ${quote(folder.path)} would be lost, since no copy carries it; remove it first`,
    );
  }
  return undefined;
}
