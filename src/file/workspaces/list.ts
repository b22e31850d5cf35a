// The workspaces that one run has.

import type { WorkspaceInfo } from "../../api/types.js";
import { type RunId, runNotFound } from "../../core/index.js";
import { locate } from "../runs/locate.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { asCandidate, workspacesOf } from "./inspect.js";
import { isUnfinished } from "./worktree-record.js";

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
