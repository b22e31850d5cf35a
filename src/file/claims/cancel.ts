// Cancel requests. They lie in the store, so that any user in any folder reaches the owner. One stays until it is
// served: by the run's completion, or by an owner that ends the run with its signal aborted. Under the run's lock:
//
// 1. Before a write that stops the run, set the request's `delivered` if the write serves it, and clear it if not.
// 2. Write the run. This is the commit: a request that is `delivered`, on a run that has stopped, has been served.
// 3. Remove a request that is served.

import { isFiniteNumber, parseRecord } from "../../core/data/json.js";
import { KIB, type RunId } from "../../core/index.js";
import { optional, shape } from "../../core/queue/state.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import type { CheckedRun, StoredRun } from "../../core/runs/run.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { textUpTo } from "../../core/runs/summary.js";
import { type Context, ensureDurableFolder, hasMetaFolder } from "../context.js";
import { readFile, removeFile, replaceFile, syncFolder } from "../fs/index.js";
import { controlCancelPath, writeControlCancel } from "../interop/index.js";
import { metaPath } from "../layout.js";
import { assertHeld } from "../lock/index.js";
import { RESOURCES, resourcePath } from "../resources.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { DENIED, faultOf, type Op, sys, tolerate } from "../sys/index.js";

export interface StoredRequest extends CancelRequest {
  readonly delivered?: boolean;
  readonly isDamaged?: true;
}

const MAX_REQUEST_BYTES = 64 * KIB;
const FLAGS = ["final", "expired", "delivered"];

export function isServed({ delivered, final }: StoredRequest, status: unknown): boolean {
  return status === "completed" || (delivered === true && (final ? hasRunEnded(status) : status !== "running"));
}

export function* writeCancel(store: Context, id: RunId, request: StoredRequest): Op<void> {
  yield* ensureDurableFolder(store, RESOURCES.cancel.folder);
  const record = JSON.stringify({ requestedAt: yield* sys.now(), ...request });
  yield* replaceFile(resourcePath(store, "cancel", id), Buffer.from(record), { durable: store.durable });
}

const isRequest = shape({
  requestedAt: optional(isFiniteNumber),
  reason: optional((value) => typeof value === "string"),
  ...Object.fromEntries(FLAGS.map((flag) => [flag, optional((value) => typeof value === "boolean")])),
});

/** Whether this is a whole request of ours. A field that we do not write is one whose name has been damaged. */
const isSoundRequest = (record: Record<string, unknown> | undefined): boolean =>
  isRequest(record) && Object.keys(record ?? {}).every((field) => ["requestedAt", "reason", ...FLAGS].includes(field));

/** A request that is there but cannot be read still means cancel. */
export function* readRequest(path: string): Op<StoredRequest | undefined> {
  if (!(yield* sys.lstat(path))) return undefined;
  const content = yield* tolerate(DENIED, readFile(path, MAX_REQUEST_BYTES));
  if (content === "missing") return undefined;
  const record = typeof content === "object" ? parseRecord(content.bytes) : undefined;
  const { reason, final, expired, requestedAt, delivered } = record ?? {};
  return {
    reason: textUpTo(Infinity, reason),
    final: final === true || undefined,
    expired: expired === true || undefined,
    requestedAt: isFiniteNumber(requestedAt) ? requestedAt : undefined,
    delivered: delivered === true,
    isDamaged: (content !== undefined && !isSoundRequest(record)) || undefined,
  };
}

/** A damaged request may have been a final one, and a run that was cancelled must not go on. It can be retried. */
export function* readCancel(store: Context, id: RunId): Op<StoredRequest | undefined> {
  const request = yield* readRequest(resourcePath(store, "cancel", id));
  if (!request || !(yield* hasMetaFolder(store, RESOURCES.cancel.folder))) return undefined;
  return request.isDamaged ? { reason: "its cancel request is damaged", final: true } : request;
}

/** The request that has yet to be served, for a run with this status. */
function* pendingCancel(store: Context, id: RunId, status: unknown): Op<CancelRequest | undefined> {
  const request = yield* readCancel(store, id);
  return request && !isServed(request, status) ? request : undefined;
}

/** Under the run's lock. A plain request does not take back a final one. */
export function* writeRequests(
  store: Context,
  id: RunId,
  run: StoredRun | undefined,
  request: CancelRequest,
): Op<void> {
  const { reason } = request;
  const { final, expired } = (request.final ? request : yield* pendingCancel(store, id, run?.status)) ?? {};
  yield* writeCancel(store, id, { reason, final, expired });
  const theirs = yield* controlCancelPath(store, id, run);
  if (theirs) yield* writeControlCancel(theirs, reason);
}

export function* removeTreeRecord({ store, id, lock }: LockedRun): Op<void> {
  const path = resourcePath(store, "tree", id);
  if (!(yield* sys.lstat(path))) return;
  yield* assertHeld(lock);
  yield* removeFile(path);
  if (store.durable) yield* syncFolder(metaPath(store, RESOURCES.tree.folder));
}

/** For a run that is started again by id: what was served goes, and of a run that has ended, what `cancelRun` left. */
export function* clearEarlierCancel(held: LockedRun, run: CheckedRun): Op<void> {
  const { store, id } = held;
  const request = held.hasNoRequest ? undefined : yield* readCancel(store, id);
  const hasEnded = hasRunEnded(run.status);
  if (hasEnded) yield* removeTreeRecord(held);
  if (request && (isServed(request, run.status) || (request.final && hasEnded))) yield* consumeCancel(store, run);
}

/** Step 1. Returns whether there may be a request to remove after the write. */
export function* prepareCancel(
  store: Context,
  next: CheckedRun,
  terms: { was: unknown; servesCancel?: boolean },
): Op<boolean> {
  if (next.status === "completed") return true;
  const { was, servesCancel = false } = terms;
  const request = yield* readCancel(store, next.runId);
  if (!request || isServed(request, was)) return servesCancel || request !== undefined;
  // A flag that counts beside the old status would serve the request before the commit.
  const delivered = servesCancel && !isServed({ ...request, delivered: true }, was);
  const flagging = writeCancel(store, next.runId, { ...request, delivered });
  // Without the flag, a crash before step 3 only has the next attempt cancelled too.
  if (request.delivered !== delivered) yield* delivered ? faultOf(flagging) : flagging;
  return servesCancel;
}

/** Ours goes last: while it is there, a later call knows that there is something to clear. */
export function* consumeCancel(store: Context, run: StoredRun, hadOwner = true): Op<void> {
  const ours = yield* readCancel(store, run.runId);
  if (!ours && !hadOwner) return;
  const theirs = yield* controlCancelPath(store, run.runId, run);
  if (theirs && (yield* sys.lstat(theirs))) yield* removeFile(theirs);
  if (!ours) return;
  yield* removeFile(resourcePath(store, "cancel", run.runId));
  if (store.durable) yield* syncFolder(metaPath(store, RESOURCES.cancel.folder));
}
