// Cancel requests. Ours lie in the store, so that any user in any folder reaches the owner. Taskflow's are written too.
import { dirname } from "node:path";
import { makeFolders, syncFolder } from "../disk/folders.js";
import { readFile } from "../disk/read.js";
import { replaceFile } from "../disk/replace.js";
import { removeFile } from "../disk/write.js";
import type { RunId } from "../model/ids.js";
import { parseRecord } from "../model/json.js";
import { cancelPath, ownPath } from "../model/layout.js";
import { KIB } from "../model/limits.js";
import type { StoredRun } from "../model/run.js";
import { cancelRecordPath, concernsTaskflow, controlFolderOf } from "../runs/control.js";
import { ensureOwnFolder, hasOwnFolder, type Site } from "../runs/site.js";
import { tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

export interface CancelRequest {
  readonly reason?: string;
  /** Whether the run has been running since. If it is not now, the request was served and only a crash left it here. */
  readonly delivered?: boolean;
}

const MAX_REQUEST_BYTES = 64 * KIB;

export function* taskflowCancelPath(site: Site, id: RunId, run: StoredRun | undefined): Op<string | undefined> {
  return concernsTaskflow(site, run) ? cancelRecordPath(yield* controlFolderOf(site, run), id) : undefined;
}

export function* writeCancel(site: Site, id: RunId, { reason, delivered }: CancelRequest): Op<void> {
  yield* ensureOwnFolder(site, "cancel");
  if (site.durable) yield* syncFolder(ownPath(site));
  const record = JSON.stringify({ requestedAt: yield* sys.now(), reason, delivered });
  yield* replaceFile(cancelPath(site, id), Buffer.from(record), { durable: site.durable });
}

export function* writeTaskflowCancel(path: string, reason: string | undefined): Op<void> {
  yield* makeFolders(dirname(path), 0o700);
  const record = JSON.stringify({ requestedAt: yield* sys.now(), reason });
  yield* replaceFile(path, Buffer.from(record), { permissions: 0o600 });
}

/** A request that is there but cannot be read still means cancel. */
export function* readRequest(path: string): Op<CancelRequest | undefined> {
  if (!(yield* sys.lstat(path))) return undefined;
  const content = yield* tolerate(["EACCES", "EPERM"], readFile(path, MAX_REQUEST_BYTES));
  if (content === "missing") return undefined;
  const record = typeof content === "object" ? parseRecord(content.bytes) : undefined;
  return {
    reason: typeof record?.reason === "string" ? record.reason : undefined,
    delivered: record?.delivered === true,
  };
}

export function* readCancel(site: Site, id: RunId): Op<CancelRequest | undefined> {
  const request = yield* readRequest(cancelPath(site, id));
  return request && (yield* hasOwnFolder(site, "cancel")) ? request : undefined;
}

/** Ours goes last: while it is there, a later call knows that there is something to clear. */
export function* consumeCancel(site: Site, run: StoredRun): Op<void> {
  const theirs = yield* taskflowCancelPath(site, run.runId, run);
  if (theirs && (yield* sys.lstat(theirs))) yield* removeFile(theirs);
  if (yield* readCancel(site, run.runId)) yield* removeFile(cancelPath(site, run.runId));
}
