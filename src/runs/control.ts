// Where taskflow keeps a detached run's cancel request and heartbeat: in the user's agent folder, not in the store.
import { dirname, isAbsolute, resolve, sep } from "node:path";
import { digest } from "../model/hash.js";
import type { RunId } from "../model/ids.js";
import type { StoredRun } from "../model/run.js";
import type { Folder, Stat } from "../sys/calls.js";
import { tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { OUT_OF_REACH, runsFolder } from "./project.js";
import type { Site } from "./site.js";

/** Taskflow's `detachedControlDir`. */
export function* controlFolder(cwd: string): Op<string> {
  const real = yield* tolerate(OUT_OF_REACH, sys.realpath(resolve(cwd)));
  const folder = real === undefined ? undefined : yield* tolerate(OUT_OF_REACH, identify(real));
  const key = folder ? digest(real as string, folder.dev, folder.ino) : digest(resolve(cwd));
  return resolve(yield* sys.agentDir(), "taskflow-control", key);
}

/** Opens the folder only for numbers that `lstat` has rounded: opening needs a descriptor, and the right to read. */
function* identify(path: string): Op<Stat | Folder | undefined> {
  const stat = yield* sys.lstat(path);
  if (stat?.kind !== "folder") return undefined;
  if (Number.isSafeInteger(stat.dev) && Number.isSafeInteger(stat.ino)) return stat;
  const folder = yield* sys.openFolder(path);
  yield* sys.closeFolder(folder);
  return folder;
}

/** A run file can name any `cwd`. It is believed only if it leads to this store, so it cannot aim at another's records. */
export function* controlFolderOf(site: Site, run: StoredRun | undefined): Op<string> {
  const cwd = run?.cwd;
  if (typeof cwd === "string" && isAbsolute(cwd) && !cwd.includes("\0")) {
    const theirs = yield* tolerate(OUT_OF_REACH, sys.realpath(yield* runsFolder(cwd)));
    if (theirs !== undefined && theirs === (yield* tolerate(OUT_OF_REACH, sys.realpath(site.root)))) {
      return yield* controlFolder(cwd);
    }
  }
  return yield* controlFolder(dirname(dirname(dirname(site.root))));
}

/** Whether taskflow could have anything to do with this run. */
export function concernsTaskflow(site: Site, run: StoredRun | undefined): boolean {
  return typeof run?.cwd === "string" || site.root.endsWith(`${sep}taskflows${sep}runs`);
}

export const cancelRecordPath = (folder: string, id: RunId): string => `${folder}${sep}${id}.cancel.json`;
export const processesRecordPath = (folder: string, id: RunId): string => `${folder}${sep}${id}.processes.json`;
