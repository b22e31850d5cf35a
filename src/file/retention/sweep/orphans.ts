// Clearing what belongs to runs that are gone, once they have stayed away. A run's file may only be away for a while,
// as during a `git stash` or a restore. So the first sweep that misses it just creates an empty file in
// `.runstore/absent`, whose time starts the grace period. A sweep that finds the run again removes that file.

import type { RunId } from "../../../core/index.js";
import { DAY_MS } from "../../../core/retention/policy.js";
import { ensureMetaFolder } from "../../context.js";
import { createFile, removeFile } from "../../fs/index.js";
import type { PathSegments } from "../../layout.js";
import { visitAll } from "../../names.js";
import { RESOURCES, resourcePath, runsWith } from "../../resources.js";
import { type Op, sys, tolerate } from "../../sys/index.js";
import { countOf, findSuspects, orphansAmong, removeOrphans } from "../orphans.js";
import type { Sweep } from "./sweep.js";

const ABSENCE_GRACE_MS = 7 * DAY_MS;

/** Whether all that was due has gone. */
export function clearOrphansOf(sweep: Sweep, id: RunId, found: readonly PathSegments[]): Op<boolean> {
  return sweep.locked(id, function* (held) {
    const { count, isWhole } = yield* removeOrphans(held, found, sweep);
    if (count > 0) sweep.deletionsLeft--;
    return isWhole;
  });
}

export function* clearOrphans(sweep: Sweep): Op<void> {
  const { store } = sweep;
  const listed = new Set<RunId>();
  yield* visitAll((yield* sweep.runs()).concat(sweep.pending), ({ runId }) => listed.add(runId));
  for (const id of yield* runsWith(store, "absence"))
    if (listed.has(id)) yield* sweep.tidy(removeFile(resourcePath(store, "absence", id)), id);

  function* clear(id: RunId, found: PathSegments[]): Op<void> {
    const path = resourcePath(store, "absence", id);
    const absence = yield* sys.lstat(path);
    if (absence && (yield* sys.realNow()) - absence.mtimeMs < ABSENCE_GRACE_MS) return;
    const orphans = yield* orphansAmong(store, id, found, sweep, true);
    if (!orphans || countOf(orphans) === 0) return;
    // A cancel request has a grace period of its own, and may never have had a run.
    if (absence || found.every(([, folder]) => folder === RESOURCES.cancel.folder)) {
      if (sweep.mayDelete()) yield* clearOrphansOf(sweep, id, found);
    } else {
      yield* ensureMetaFolder(store, RESOURCES.absence.folder);
      yield* tolerate("EEXIST", createFile(path, Buffer.alloc(0)));
    }
  }
  for (const [id, found] of yield* findSuspects(store, listed))
    if (!sweep.ranOut) yield* sweep.tidy(clear(id, found), id);
}
