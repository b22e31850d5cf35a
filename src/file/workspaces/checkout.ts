// Making a workspace a git worktree. A checkout can take minutes, so it holds the workspace's checkout lock, and takes
// the run's lock only for short steps. The run can be checkpointed and cancelled meanwhile.
//
// 1. If an earlier checkout was cut short, stop its git and discard what it made.
// 2. Under the run's lock, make the folder, write a private record that says "not ready", and mark it unfinished.
// 3. Run git, as a tracked process of the run.
// 4. Under the run's lock, write the record as ready. This is the commit. Then remove the mark.
//
// A worktree is never handed out before 4. So what a failure or a crash leaves holds nobody's work, and may be removed.

import { checkNotAborted, type RunId, type WaitOptions } from "../../core/index.js";
import { type Refusal, refusal } from "../../core/retention/refusals.js";
import { lockWait } from "../context.js";
import { namesIn } from "../fs/index.js";
import { assertHeld, type HeldLock, underLock } from "../lock/index.js";
import { withExistingRun } from "../run-locks/existing.js";
import type { Store } from "../store.js";
import { type Child, type Exit, faultOf, isFault, type Op, sys } from "../sys/index.js";
import { emptyTrash } from "../trash.js";
import { exitOf } from "./git.js";
import { checkoutLockPath, markUnfinished, markWorktree, workspaceKey } from "./holders.js";
import { identifyExactly } from "./inspect.js";
import { type Workspace, workspaceSegments } from "./names.js";
import { stopTracked } from "./processes.js";
import { readTracked, track } from "./tracked.js";
import { conflict, forgetRemoved, provideWorkspace, trashWorkspace, workspacePath } from "./workspace.js";
import { addWorktree, forgetWorktree, planWorktree, type Repository } from "./worktree.js";
import { isUnfinished, readWorktree, type Worktree, writeWorktree } from "./worktree-record.js";

const CHECKOUT_MS = 30 * 60_000;
const POLL_MS = 200;

interface Request {
  readonly store: Store;
  readonly id: RunId;
  readonly workspace: Workspace;
  /** Without it, a half-made worktree is discarded and nothing is made. */
  readonly repository: Repository | undefined;
  readonly wait: WaitOptions;
}

interface Checkout extends Request {
  readonly lock: HeldLock;
}

/** The workspace may have changed while the lock was waited for, so the caller must look at it again afterwards. */
export function checkOut(request: Request): Op<void> {
  const { store, workspace, repository, wait } = request;
  const timeoutMs = wait.timeoutMs ?? CHECKOUT_MS;
  return underLock(checkoutLockPath(store, workspace), lockWait(store, { ...wait, timeoutMs }), function* (lock) {
    const checkout = { ...request, lock };
    yield* discardUnfinished(checkout, timeoutMs);
    if (repository) yield* makeWorktree(checkout, repository);
  });
}

/** Runs `body` under the run's lock, unless another process has taken the checkout over. */
function step<T>({ store, id, wait, lock }: Checkout, body: () => Op<T>): Op<T> {
  return withExistingRun(store, id, wait, function* () {
    yield* assertHeld(lock);
    return yield* body();
  });
}

function* makeWorktree(checkout: Checkout, repository: Repository): Op<void> {
  const { store, workspace } = checkout;
  const plan = yield* planWorktree(repository);
  try {
    const worktree = yield* step(checkout, () => begin(checkout, plan));
    if (!worktree) return;
    yield* addWorktree(repository, worktree, (args, trusted) => runTracked(checkout, args, trusted));
    yield* step(checkout, function* () {
      yield* writeWorktree(store, workspace, { ...worktree, ready: true });
      yield* markUnfinished(store, workspace, false);
    });
  } catch (error) {
    // Without the caller's signal, which may be why it failed.
    if (isFault(error)) yield* faultOf(discardUnfinished({ ...checkout, wait: {} }, 0));
    throw error;
  }
}

/** Step 2. Undefined if the workspace is no longer missing or empty. */
function* begin({ store, id, workspace }: Checkout, plan: Omit<Worktree, "path">): Op<Worktree | undefined> {
  const provided = yield* provideWorkspace(store, id, workspace.name);
  if (workspaceKey(provided.workspace) !== workspaceKey(workspace)) return undefined;
  const folder = yield* identifyExactly(store, workspaceSegments(workspace));
  if (!folder || (yield* namesIn(folder.path)).length > 0) return undefined;
  const worktree = { ...plan, path: folder.realPath };
  yield* writeWorktree(store, workspace, worktree);
  yield* markUnfinished(store, workspace, true);
  yield* markWorktree(store, workspace, true);
  return worktree;
}

/** Step 3. */
function* runTracked(checkout: Checkout, args: readonly string[], trusted: boolean): Op<Exit> {
  const { store, id, workspace, wait } = checkout;
  let started: Child | undefined;
  try {
    // Started under the lock, so that no wait comes between its start and its record.
    const child = yield* step(checkout, function* () {
      started = yield* sys.startGit(args, trusted);
      if (started.pid !== undefined) yield* track(store, id, started.pid, workspaceKey(workspace));
      return started;
    });
    return yield* exitOf(child, CHECKOUT_MS, wait.signal);
  } finally {
    if (started) {
      const { pid } = started;
      yield* faultOf(
        stopTracked(store, id, { folders: [], selects: (each) => each.via === pid && !!each.checkout }, {}),
      );
      yield* sys.killChild(started);
    }
  }
}

/** Step 1. Waits up to `timeoutMs` for processes that use the folder and cannot be stopped. */
function* discardUnfinished(checkout: Checkout, timeoutMs: number): Op<void> {
  const { store, id, workspace, wait, lock } = checkout;
  if (!(yield* isUnfinished(store, workspace))) return;
  const deadline = (yield* sys.monotonic()) + timeoutMs;
  for (;;) {
    yield* assertHeld(lock);
    yield* stopTracked(store, id, { folders: [], selects: (each) => each.checkout === workspaceKey(workspace) }, wait);
    const outcome = yield* step(checkout, () => trashUnfinished(checkout));
    if (Array.isArray(outcome)) return void (yield* emptyTrash(store, outcome));
    if (outcome.reason !== "in-use" || (yield* sys.monotonic()) >= deadline) {
      throw conflict(
        workspacePath(store, workspace),
        `was left half made, and cannot be removed, as ${outcome.detail}`,
      );
    }
    yield* sys.sleep(POLL_MS, wait.signal);
    checkNotAborted(wait.signal);
  }
}

function* trashUnfinished({ store, id, workspace, repository }: Checkout): Op<Refusal | string[]> {
  // When a git fails it deletes its worktree by path, which by then could be the next one.
  const git = (yield* readTracked(store, id)).own?.members.find((each) => each.checkout === workspaceKey(workspace));
  if (git) return refusal("in-use", `its git, pid ${git.pid}, is still running`);
  const folder = yield* identifyExactly(store, workspaceSegments(workspace));
  const outcome = yield* trashWorkspace(store, id, workspace.name, { force: true, holdsCheckoutLock: true });
  if (!Array.isArray(outcome)) return outcome;
  // Another user or machine began it. Git's entry for it is found through a record, and would block the next checkout.
  if (folder && repository && !(yield* readWorktree(store, workspace))) {
    const { commonDir } = repository;
    yield* writeWorktree(store, workspace, { commonDir, path: folder.realPath, base: "", ready: false });
  }
  yield* forgetWorktree(store, workspace);
  yield* forgetRemoved(store, id, workspace.name);
  return outcome;
}
