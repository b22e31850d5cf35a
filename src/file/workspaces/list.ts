// The workspaces that one run has.

import type { WorkspaceInfo } from "../../api/types.js";
import { type RunId, runNotFound } from "../../core/index.js";
import { namesIn, withFolder } from "../fs/index.js";
import { pathOf } from "../layout.js";
import { resourcePath } from "../resources.js";
import { locate } from "../runs/locate.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import type { FolderIdentity } from "../trash.js";
import { collidingRun, listedWorkspaces, type Sharing, sharingOf } from "./holders.js";
import { asCandidate, identifyExactly } from "./inspect.js";
import { WORKSPACES, type Workspace, workspaceFolderOf, workspaceSegments } from "./names.js";
import { isUnfinished } from "./worktree-record.js";

interface Owned {
  readonly workspace: Workspace;
  readonly folder: FolderIdentity;
  readonly sharing: Sharing;
}

export function* workspacesOf(store: Store, id: RunId): Op<Owned[]> {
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

export function* describeWorkspaces(store: Store, id: RunId): Op<WorkspaceInfo[]> {
  const found: WorkspaceInfo[] = [];
  for (const { workspace, folder, sharing } of yield* workspacesOf(store, id)) {
    if (yield* isUnfinished(store, workspace)) continue;
    // Work is unsaved whether or not another run shares it.
    const { work } = yield* asCandidate(store, workspace, folder, { ...sharing, other: undefined }, { lookOnly: true });
    found.push({ name: workspace.name, path: folder.path, ...(work && { unsavedWork: work.detail }) });
  }
  return found;
}

export function* listWorkspaces(store: Store, id: RunId): Op<WorkspaceInfo[]> {
  if ((yield* locate(store, id)).copies.length === 0) throw runNotFound(id);
  return yield* describeWorkspaces(store, id);
}
