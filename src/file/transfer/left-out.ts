// The folders of a run that belong to its machine, and that no copy carries.

import { quote, type RunId } from "../../core/index.js";
import type { LeftOut } from "../../core/left-out.js";
import type { Refusal } from "../../core/retention/refusals.js";
import { refusal } from "../../core/retention/refusals.js";
import { contextSegments } from "../interop/index.js";
import { pathOf } from "../layout.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { workspacesOf } from "../workspaces/inspect.js";
import { describeWorkspaces } from "../workspaces/list.js";
import { readWorktree } from "../workspaces/worktree-record.js";

export function* leftOut(store: Store, runId: RunId): Op<LeftOut[]> {
  const found = (yield* describeWorkspaces(store, runId)).map(
    (each): LeftOut => ({ runId, kind: "workspace", ...each }),
  );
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
