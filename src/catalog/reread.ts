// Correcting single entries from their run files.
import { stampOf } from "../disk/read.js";
import { verdictOn } from "../lock/judge.js";
import { sight } from "../lock/record.js";
import type { RunId } from "../model/ids.js";
import { logPath, runLockPath } from "../model/layout.js";
import type { Problem } from "../model/problems.js";
import { flawOf } from "../model/run.js";
import { type Copy, locate } from "../runs/locate.js";
import { lastCheckpoint } from "../runs/log.js";
import { describeDamage, findRun, type Reading } from "../runs/read.js";
import { listRoot, type Site } from "../runs/site.js";
import { failedWith, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { describes, type Entry, entryOf } from "./entry.js";
import { type Doubt, UNREADABLE, type View } from "./view.js";

/** What a process remembers of runs that are damaged, unreadable or stored twice, so as to read and warn only once. */
export type Oddities = Map<RunId, { files: string; entry: Entry | undefined }>;

export interface Pass {
  readonly site: Site;
  readonly view: View;
  readonly oddities: Oddities;
}

export const filesOf = (copies: readonly Copy[]): string =>
  copies.map(({ dir, stat }) => `${dir}/${stampOf(stat)}`).join();

function entryFrom(reading: Reading): Entry | undefined {
  if (reading.state !== "found") return undefined;
  const { run, dir, stat, log } = reading;
  return entryOf(run, dir, stat, log?.state === "applied" ? log.bytes : undefined);
}

/** Sets a run's entry from what `read` finds in `copies`. False if they could not be read: the old entry then stays. */
export function* reread(pass: Pass, id: RunId, copies: readonly Copy[], read: Op<Reading>): Op<boolean> {
  const { site, view, oddities } = pass;
  const files = filesOf(copies);
  const report = (problem: Omit<Problem, "runId">, seen: string): void => {
    if (oddities.get(id)?.files !== seen) site.warn({ ...problem, runId: id });
    oddities.set(id, { files: seen, entry: undefined });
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
    const detail = reading.state === "damaged" ? reading.detail : (flawOf(reading.run) as string);
    report({ code: "DAMAGED_RUN", message: describeDamage({ path: reading.path, detail }), path: reading.path }, files);
  } else if (copies.length > 1 && entry?.logBytes === undefined) oddities.set(id, { files, entry });
  else oddities.delete(id);
  return true;
}

/** Looks a run up afresh. Its body is read only if the entry does not already describe it. */
export function* lookAgain(pass: Pass, id: RunId): Op<boolean> {
  const { site, view } = pass;
  const copies = (yield* tolerate(UNREADABLE, locate(site, id)))?.copies ?? [];
  const [copy] = copies;
  const entry = view.table.entries.get(id);
  const current = copies.length === 1 && copy && describes(entry, copy.dir, copy.stat) && entry.logBytes === undefined;
  if (current && !(yield* sys.lstat(logPath(site, id)))) return true;
  return yield* reread(pass, id, copies, findRun(site, id));
}

/** An announced write holds its run lock until it has ended, and one that lost the lock can no longer commit. */
function* writeHasEnded(site: Site, id: RunId, { dir }: Doubt): Op<boolean> {
  if (dir !== "" && !(yield* listRoot(site)).flowDirs.includes(dir)) return true;
  const lock = yield* sight(runLockPath(site, dir, id));
  // A lease that has run out proves nothing until somebody steals the lock.
  return !lock || (yield* verdictOn(lock, 0)).steal;
}

/** Brings up to date the entries that the journal does not vouch for. */
export function* settleDoubts(pass: Pass): Op<void> {
  const { site, view } = pass;
  for (const [id, doubt] of view.doubts) {
    const ended = yield* tolerate(UNREADABLE, writeHasEnded(site, id, doubt));
    if ((yield* lookAgain(pass, id)) && ended) view.doubts.delete(id);
  }
}

/** Checkpoints do not go through the journal, so the logs of claimed runs are looked at directly. */
export function* followLogs(pass: Pass): Op<void> {
  const { site, view } = pass;
  const ids = [...view.table.live];
  const logs = (yield* tolerate(UNREADABLE, sys.lstatAll(ids.map((id) => logPath(site, id))))) ?? [];
  for (const [slot, id] of ids.entries()) {
    const entry = view.table.entries.get(id) as Entry;
    if (logs[slot]?.size === entry.logBytes) continue;
    const last = logs[slot] && (yield* tolerate(UNREADABLE, lastCheckpoint(site, id)));
    if (last) view.set(id, { ...entry, updatedAt: last.updatedAt, logBytes: last.bytes });
    else yield* lookAgain(pass, id);
  }
}
