// Cancel requests. Ours lie in the store, so that any user in any folder reaches the owner. Taskflow's are written too.

import { parseRecord } from "../../core/data/json.js";
import { KIB, type RunId } from "../../core/index.js";
import type { StoredRun } from "../../core/runs/run.js";
import { type Context, ensureMetaFolder, hasMetaFolder } from "../context.js";
import { readFile, removeFile, replaceFile, syncFolder } from "../fs/index.js";
import { controlCancelPath } from "../interop/index.js";
import { metaPath } from "../layout.js";
import { resourcePath } from "../resources.js";
import { DENIED, type Op, sys, tolerate } from "../sys/index.js";

export interface CancelRequest {
  readonly reason?: string;
  /** Whether the run has been running since. If it is not now, the request was served and only a crash left it here. */
  readonly delivered?: boolean;
}

const MAX_REQUEST_BYTES = 64 * KIB;

export function* writeCancel(store: Context, id: RunId, { reason, delivered }: CancelRequest): Op<void> {
  yield* ensureMetaFolder(store, "cancel");
  if (store.durable) yield* syncFolder(metaPath(store));
  const record = JSON.stringify({ requestedAt: yield* sys.now(), reason, delivered });
  yield* replaceFile(resourcePath(store, "cancel", id), Buffer.from(record), { durable: store.durable });
}

/** A request that is there but cannot be read still means cancel. */
export function* readRequest(path: string): Op<CancelRequest | undefined> {
  if (!(yield* sys.lstat(path))) return undefined;
  const content = yield* tolerate(DENIED, readFile(path, MAX_REQUEST_BYTES));
  if (content === "missing") return undefined;
  const record = typeof content === "object" ? parseRecord(content.bytes) : undefined;
  return {
    reason: typeof record?.reason === "string" ? record.reason : undefined,
    delivered: record?.delivered === true,
  };
}

export function* readCancel(store: Context, id: RunId): Op<CancelRequest | undefined> {
  const request = yield* readRequest(resourcePath(store, "cancel", id));
  return request && (yield* hasMetaFolder(store, "cancel")) ? request : undefined;
}

/** Ours goes last: while it is there, a later call knows that there is something to clear. */
export function* consumeCancel(store: Context, run: StoredRun): Op<void> {
  const theirs = yield* controlCancelPath(store, run.runId, run);
  if (theirs && (yield* sys.lstat(theirs))) yield* removeFile(theirs);
  if (yield* readCancel(store, run.runId)) yield* removeFile(resourcePath(store, "cancel", run.runId));
}
