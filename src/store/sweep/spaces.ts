// The steps that look after the scratch folders, processes and workspaces of runs that stay.
import { listedWorkspaces } from "../../artifacts/holders.js";
import { snapshotExactly } from "../../artifacts/holdings.js";
import { readNote, runsWithNote } from "../../artifacts/notes.js";
import { checkTracked, readTracked } from "../../artifacts/tracked.js";
import { forgetRemoved } from "../../artifacts/workspace.js";
import { type RunId, runIdOfKey } from "../../model/ids.js";
import { SCRATCH, workspaceNames } from "../../model/spaces.js";
import { ownNames } from "../../retention/names.js";
import type { Op } from "../../sys/op.js";
import { isOver, releaseScratch } from "../scratch.js";
import type { Store } from "../store.js";
import type { Sweep } from "./sweep.js";

export function* releaseEndedScratch(sweep: Sweep): Op<void> {
  const { store } = sweep;
  function* release(id: RunId): Op<void> {
    if (!(yield* isOver(store, id)) || !sweep.mayDelete()) return;
    yield* sweep.locked(id, function* () {
      const items = yield* releaseScratch(store, id, sweep.census);
      sweep.trash.push(...items);
      sweep.deletionsLeft -= items.length;
    });
  }
  for (const key of yield* ownNames(store, SCRATCH)) {
    const id = runIdOfKey(key);
    if (id && !sweep.ranOut) yield* sweep.tidy(release(id), id);
  }
}

/** Records descendants while their parents still show whose they are, and forgets the processes that have ended. */
export function* followProcesses(sweep: Sweep): Op<void> {
  const { store } = sweep;
  function* check(id: RunId): Op<void> {
    yield* checkTracked(store, id, yield* readTracked(store, id), yield* sweep.census.take(false));
  }
  function* follow(id: RunId): Op<void> {
    if ((yield* readTracked(store, id)).own) yield* sweep.locked(id, () => check(id));
  }
  for (const id of yield* sweep.share(yield* runsWithNote(store, "tracked"))) yield* sweep.tidy(follow(id), id);
}

/** Whether the run's note is empty, or lists a workspace whose folder is gone. One that cannot be understood stays. */
export function* listsRemoved(store: Store, id: RunId): Op<boolean> {
  const note = yield* readNote(store, "spaces", id);
  if (note && !Array.isArray(note.workspaces)) return false;
  const listed = yield* listedWorkspaces(store, id);
  for (const workspace of listed) if (!(yield* snapshotExactly(store, workspaceNames(workspace)))) return true;
  return listed.length === 0;
}

export function* forgetRemovedWorkspaces(sweep: Sweep): Op<void> {
  const { store } = sweep;
  function* forget(id: RunId): Op<void> {
    if (yield* listsRemoved(store, id)) yield* sweep.locked(id, () => forgetRemoved(store, id));
  }
  for (const id of yield* sweep.share(yield* runsWithNote(store, "spaces"))) yield* sweep.tidy(forget(id), id);
}
