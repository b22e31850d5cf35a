// Worktrees in which git no longer works, as after the project was moved.

import { join } from "node:path";
import { quote, type RunId } from "../../core/index.js";
import { type Op, sys } from "../sys/index.js";
import { isLinked } from "../workspaces/git-links.js";
import { listedWorkspaces, sharingOf } from "../workspaces/holders.js";
import { identifyExactly } from "../workspaces/inspect.js";
import { type Workspace, workspaceSegments } from "../workspaces/names.js";
import { describeUnlinked, ensureLinked, locateWorktree } from "../workspaces/relink.js";
import { readWorktree } from "../workspaces/worktree-record.js";
import type { Audit } from "./audit.js";
import { ofRunsWith } from "./audit.js";

export function* checkWorktrees(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  const seen = new Set<string>();

  function* check(runId: RunId, workspace: Workspace): Op<void> {
    const folder = yield* identifyExactly(store, workspaceSegments(workspace));
    if (!folder || !(yield* sharingOf(store, workspace, runId, undefined)).isMarkedWorktree) return;
    const { path, realPath } = folder;
    function* isBroken(): Op<boolean> {
      return (yield* readWorktree(store, workspace))?.ready !== false && !(yield* isLinked(realPath));
    }
    if (!(yield* audit.ifUnchanged(runId, [path, join(path, ".git")], isBroken())) || !(yield* sys.lstat(path))) return;
    if (seen.has(path)) return;
    seen.add(path);
    const problem = { code: "BROKEN_WORKTREE", message: describeUnlinked(path), path, runId } as const;
    if (!(yield* locateWorktree(store, workspace, realPath))) return audit.report(problem);
    const message = `git does not work in ${quote(path)}, as happens when a project is moved; a repair links it again`;
    audit.report({ ...problem, message }, () =>
      sweep.locked(runId, () => ensureLinked(sweep.store, workspace, realPath)),
    );
  }

  function* checkRun(_: Audit, runId: RunId): Op<void> {
    for (const workspace of yield* listedWorkspaces(store, runId)) yield* check(runId, workspace);
  }
  yield* ofRunsWith(["spaces"], checkRun)(audit);
}
