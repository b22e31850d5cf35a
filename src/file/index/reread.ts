// Correcting single entries from their run files.

import type { Problem, RunId } from "../../core/index.js";
import { whyInvalid } from "../../core/runs/run.js";
import { type Context, listRoot } from "../context.js";
import { stampOf } from "../fs/index.js";
import { runLockPath } from "../layout.js";
import { isHeld } from "../lock/index.js";
import { resourcePath } from "../resources.js";
import { type Copy, locate } from "../runs/locate.js";
import { checkpointsAfter } from "../runs/log.js";
import { describeDamage, findRun, type Reading } from "../runs/read.js";
import { failedWith, type Op, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { describes, type Entry, entryOf, relisted } from "./entry.js";
import type { PendingWrite, View } from "./view.js";

/** What a process remembers of runs that are damaged, unreadable or stored twice, so as to read and warn only once. */
export type DamageCache = Map<RunId, { files: string; entry: Entry | undefined }>;

export interface IndexState {
  readonly store: Context;
  readonly view: View;
  readonly damage: DamageCache;
}

export const filesOf = (copies: readonly Copy[]): string =>
  copies.map(({ dir, stat }) => `${dir}/${stampOf(stat)}`).join();

function entryFrom(reading: Reading): Entry | undefined {
  if (reading.state !== "found") return undefined;
  const { run, dir, stat, log } = reading;
  return entryOf(run, dir, stat, log?.state === "applied" ? log.bytes : undefined);
}

/** Sets a run's entry from what `read` finds in `copies`. False if they could not be read: the old entry then stays. */
export function* reread(state: IndexState, id: RunId, copies: readonly Copy[], read: Op<Reading>): Op<boolean> {
  const { store, view, damage } = state;
  const files = filesOf(copies);
  const report = (problem: Omit<Problem, "runId">, seen: string): void => {
    if (damage.get(id)?.files !== seen) store.warn({ ...problem, runId: id });
    damage.set(id, { files: seen, entry: undefined });
  };
  let reading: Reading;
  try {
    reading = yield* read;
  } catch (error) {
    if (!failedWith(error, UNREADABLE)) throw error;
    report({ code: "UNREADABLE", message: error.message, path: error.path }, error.code);
    return false;
  }
  const entry = entryFrom(reading);
  view.set(id, entry);
  if (!entry && reading.state !== "missing") {
    const detail = reading.state === "damaged" ? reading.detail : (whyInvalid(reading.run) as string);
    report({ code: "DAMAGED_RUN", message: describeDamage({ path: reading.path, detail }), path: reading.path }, files);
  } else if (copies.length > 1 && entry?.logBytes === undefined) damage.set(id, { files, entry });
  else damage.delete(id);
  return true;
}

/** Looks a run up afresh. Its body is read only if the entry does not already describe it. */
export function* refreshEntry(state: IndexState, id: RunId, mustRead = false): Op<boolean> {
  const { store, view } = state;
  const copies = (yield* tolerate(UNREADABLE, locate(store, id)))?.copies ?? [];
  const [copy] = copies;
  const entry = view.table.entries.get(id);
  const current = copies.length === 1 && copy && describes(entry, copy.dir, copy.stat) && entry.logBytes === undefined;
  if (current && !mustRead && !(yield* sys.lstat(resourcePath(store, "log", id)))) return true;
  return yield* reread(state, id, copies, findRun(store, id));
}

/** An announced write holds its run lock until it has ended, and one that lost the lock can no longer commit. */
function* writeHasEnded(store: Context, id: RunId, { dir }: PendingWrite): Op<boolean> {
  if (dir !== "" && !(yield* listRoot(store)).flowDirs.includes(dir)) return true;
  // A lease that has run out proves nothing until somebody steals the lock.
  return !(yield* isHeld(runLockPath(store, dir, id), 0));
}

/** Brings up to date the entries whose writes the journal has not confirmed. */
export function* resolvePending(state: IndexState): Op<void> {
  const { store, view } = state;
  for (const [id, write] of view.pending) {
    const ended = yield* tolerate(UNREADABLE, writeHasEnded(store, id, write));
    if ((yield* refreshEntry(state, id, write.mustRead)) && ended) view.pending.delete(id);
  }
}

/** Checkpoints do not go through the journal, so the logs of claimed runs are looked at directly. */
export function* followLogs(state: IndexState): Op<void> {
  const { store, view } = state;
  const ids = [...view.table.live];
  const logs = (yield* tolerate(UNREADABLE, sys.lstatAll(ids.map((id) => resourcePath(store, "log", id))))) ?? [];
  for (const [slot, id] of ids.entries()) {
    const entry = view.table.entries.get(id) as Entry;
    if (logs[slot]?.size === entry.logBytes) continue;
    const added = logs[slot] && (yield* tolerate(UNREADABLE, checkpointsAfter(store, id, entry.logBytes ?? 0)));
    if (added)
      view.set(id, {
        ...(added.listed ? relisted(entry, added.listed) : entry),
        updatedAt: added.updatedAt,
        logBytes: added.bytes,
      });
    else yield* refreshEntry(state, id);
  }
}
