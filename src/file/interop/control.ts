// Where taskflow keeps a detached run's cancel request and heartbeat: in the user's agent folder, not in the store.

import { dirname, isAbsolute, resolve, sep } from "node:path";
import { digest } from "../../core/data/hash.js";
import type { RunId } from "../../core/index.js";
import type { StoredRun } from "../../core/runs/run.js";
import type { Context } from "../context.js";
import { makeFolders, removeFile, replaceFile } from "../fs/index.js";
import { assertHeld, type LockHandle } from "../lock/index.js";
import { hasRunFile } from "../runs/locate.js";
import { faultOf, type Op, OUT_OF_REACH, sys, tolerate } from "../sys/index.js";
import { folderIdentity } from "./folder-identity.js";
import { realPathIfThere, runsFolder } from "./project.js";

/** Taskflow's `detachedControlDir`. */
export function* controlFolder(cwd: string): Op<string> {
  const folder = yield* tolerate(OUT_OF_REACH, folderIdentity(resolve(cwd)));
  const key = folder ? digest(folder.canonicalPath, folder.device, folder.inode) : digest(resolve(cwd));
  return resolve(yield* sys.agentDir(), "taskflow-control", key);
}

/** A run file can name any `cwd`. It is believed only if it leads to this store, so it cannot aim at another's records. */
export function* controlFolderOf(store: Context, run: StoredRun | undefined): Op<string> {
  const cwd = run?.cwd;
  const project = dirname(dirname(dirname(store.root)));
  if (typeof cwd === "string" && cwd !== project && isAbsolute(cwd) && !cwd.includes("\0")) {
    const theirs = yield* realPathIfThere(yield* runsFolder(cwd));
    if (theirs !== undefined && theirs === (yield* tolerate(OUT_OF_REACH, sys.realpath(store.root)))) {
      return yield* controlFolder(cwd);
    }
  }
  return yield* controlFolder(project);
}

/** Whether taskflow could have anything to do with this run. */
function concernsTaskflow(store: Context, run: StoredRun | undefined): boolean {
  return typeof run?.cwd === "string" || store.root.endsWith(`${sep}taskflows${sep}runs`);
}

const cancelRecordPath = (folder: string, id: RunId): string => `${folder}${sep}${id}.cancel.json`;
export const processesRecordPath = (folder: string, id: RunId): string => `${folder}${sep}${id}.processes.json`;

export function* removeControlRecords(
  store: Context,
  id: RunId,
  idLock: LockHandle,
  cwd: string | undefined,
): Op<void> {
  const run = { runId: id, cwd };
  if (!concernsTaskflow(store, run)) return;
  const folder = yield* controlFolderOf(store, run);
  if ((yield* tolerate(OUT_OF_REACH, sys.lstat(folder)))?.kind !== "folder" || (yield* hasRunFile(store, id))) return;
  for (const path of [cancelRecordPath(folder, id), processesRecordPath(folder, id)]) {
    if (((yield* sys.lstat(path))?.kind ?? "folder") === "folder") continue;
    yield* assertHeld(idLock);
    yield* removeFile(path);
  }
  yield* faultOf(sys.rmdir(folder));
}

export function* controlCancelPath(store: Context, id: RunId, run: StoredRun | undefined): Op<string | undefined> {
  return concernsTaskflow(store, run) ? cancelRecordPath(yield* controlFolderOf(store, run), id) : undefined;
}

export function* writeControlCancel(path: string, reason: string | undefined): Op<void> {
  yield* makeFolders(dirname(path), 0o700);
  const record = JSON.stringify({ requestedAt: yield* sys.now(), reason });
  yield* replaceFile(path, Buffer.from(record), { permissions: 0o600 });
}
