// A run's workspaces. Sharing one takes one run's lock at a time:
//
// 1. Under the lock of the run that has it, or is to make it, provide the workspace.
// 2. Under each other run's lock, list it in that run's sidecar.
// 3. Under the first lock again, add the others to its holders. This is the commit, which no deletion can overtake.

import type { RemoveWorkspaceOptions, WorkspaceOptions } from "../../api/types.js";
import { checkFlag, checkOptions, quote, type RunId, type WaitOptions } from "../../core/index.js";
import { type Removal, refusal } from "../../core/retention/refusals.js";
import { requireRun, withExistingRun } from "../run-locks/existing.js";
import type { Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { emptyTrash } from "../trash.js";
import { checkOut } from "./checkout.js";
import { addHolder, addToListed, collidingRun, sharingOf, workspaceCalled } from "./holders.js";
import { identifyExactly } from "./inspect.js";
import { checkShareWith, checkWorkspaceName, type Workspace, workspaceSegments } from "./names.js";
import { stopTracked } from "./processes.js";
import { conflict, forgetRemoved, provideWorkspace, trashWorkspace, workspacePath } from "./workspace.js";
import { checkWorktreeRequest, findRepository, type Repository } from "./worktree.js";

/** The path of the run's workspace of this name, if it has one. */
function* existingPath(store: Store, id: RunId, name: string): Op<string | undefined> {
  return (yield* identifyExactly(store, workspaceSegments(yield* workspaceCalled(store, id, name))))?.path;
}

function* checkMayJoin(store: Store, id: RunId, name: string, path: string): Op<void> {
  const own = yield* existingPath(store, id, name);
  if (own !== undefined && own !== path) {
    throw conflict(path, `cannot be shared with the run ${quote(id)}, which has another of that name`);
  }
}

function* readyWorkspace(
  store: Store,
  id: RunId,
  name: string,
  repository: Repository | undefined,
  wait: WaitOptions,
): Op<Workspace> {
  for (;;) {
    const found = yield* withExistingRun(store, id, wait, () => provideWorkspace(store, id, name, repository));
    if (found.isReady) return found.workspace;
    yield* checkOut({ store, id, workspace: found.workspace, repository, wait });
  }
}

export function* workspaceDir(store: Store, id: RunId, given: unknown, options: WorkspaceOptions = {}): Op<string> {
  const name = checkWorkspaceName(given);
  checkOptions(options, ["worktreeOf", "ref", "branch", "trusted", "shareWith"]);
  const source = checkWorktreeRequest(options);
  const runs = [...new Set([id, ...checkShareWith(options.shareWith)])];

  let host = id;
  for (const each of runs.length > 1 ? runs : []) {
    yield* requireRun(store, each);
    if (yield* existingPath(store, each, name)) host = each;
  }
  const guests = runs.filter((each) => each !== host);
  const repository = source && (yield* withExistingRun(store, host, options, () => findRepository(store, source)));
  const workspace = yield* readyWorkspace(store, host, name, repository, options);
  const path = workspacePath(store, workspace);
  if (guests.length === 0) return path;

  for (const guest of guests) yield* checkMayJoin(store, guest, name, path);
  for (const guest of guests) {
    yield* withExistingRun(store, guest, options, function* () {
      yield* checkMayJoin(store, guest, name, path);
      yield* forgetRemoved(store, guest, name);
      yield* addToListed(store, guest, workspace);
    });
  }
  yield* withExistingRun(store, host, options, function* () {
    if ((yield* existingPath(store, host, name)) !== path)
      throw conflict(path, "was removed while it was being shared");
    for (const guest of guests) yield* addHolder(store, workspace, guest);
  });
  return path;
}

function* stopFor(store: Store, id: RunId, name: string, options: RemoveWorkspaceOptions): Op<Removal | undefined> {
  const workspace = yield* workspaceCalled(store, id, name);
  const folder = yield* identifyExactly(store, workspaceSegments(workspace));
  // Stop nothing for a shared folder, which will stay anyway. `canRemove` gives the reason.
  if (folder && (yield* sharingOf(store, workspace, id, yield* collidingRun(store, id))).other) return undefined;
  const left = yield* stopTracked(store, id, { folders: folder ? [folder] : [] }, options);
  return left?.survived && folder ? refusal("in-use", `${left.detail}, and may use ${quote(folder.path)}`) : undefined;
}

export function* removeWorkspace(
  store: Store,
  id: RunId,
  given: unknown,
  options: RemoveWorkspaceOptions = {},
): Op<Removal> {
  const name = checkWorkspaceName(given);
  checkOptions(options, ["stopProcesses", "force"]);
  const settings = { retry: true, signal: options.signal, force: checkFlag("force", options.force) };
  const survivor = checkFlag("stopProcesses", options.stopProcesses) && (yield* stopFor(store, id, name, options));
  if (survivor) return survivor;

  const [outcome, untidy] = yield* withExistingRun(store, id, options, function* () {
    const trashed = yield* trashWorkspace(store, id, name, settings);
    return [trashed, Array.isArray(trashed) ? yield* faultOf(forgetRemoved(store, id, name)) : undefined] as const;
  });
  if (!Array.isArray(outcome)) return outcome;
  if (untidy) {
    const message = `the workspace ${quote(name)} was removed, but its records are left to a later sweep: ${untidy.message}`;
    store.warn({ code: "LEFTOVER", message, path: untidy.path, runId: id });
  }
  yield* emptyTrash(store, outcome, settings);
  return { removed: true };
}
