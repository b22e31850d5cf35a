// Reading every run file, and the events beside it.

import { NEWLINE } from "../../core/data/range-reads.js";
import { checkNotAborted, FLAT, type FlowDir, quote, type RunId } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import { whyInvalid } from "../../core/runs/run.js";
import { EventReader } from "../../core/trace/reader.js";
import { closing, type OpenFile, openRegular, readAt, readWith } from "../fs/index.js";
import { entryOf } from "../index/entry.js";
import { runPath, tracePath } from "../layout.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { locate, noteMove } from "../runs/locate.js";
import { quarantine } from "../runs/quarantine.js";
import { beats, describeDamage, type Found, readCopy } from "../runs/read.js";
import { removeOldCopy } from "../state/write.js";
import { type Op, sys } from "../sys/index.js";
import type { Audit } from "./audit.js";
import { reportStray } from "./layout.js";

const bestOf = (copies: readonly Found[]): Found => copies.reduce((best, copy) => (beats(copy, best) ? copy : best));

export function* checkRuns(audit: Audit): Op<void> {
  const { runs, options } = audit;
  const onBatch = (done: number) => options.onProgress?.({ done, total: runs.size });
  yield* audit.eachRun(runs.keys(), (id) => checkRun(audit, id), onBatch);
}

function* checkRun(audit: Audit, id: RunId): Op<void> {
  const copies: Found[] = [];
  for (const dir of audit.runs.get(id) as FlowDir[]) {
    const path = runPath(audit.store, dir, id);
    const reading = yield* readCopy(id, { dir, path });
    if (reading.state === "missing") continue;
    if (reading.state === "found") copies.push(reading);
    else if (reading.cause === "not-a-file" && (yield* sys.lstat(path))?.kind === "folder") {
      // In the root it is the folder of a flow whose name ends in ".json".
      if (dir !== FLAT) yield* reportStray(audit, path);
      continue;
    }
    const detail = reading.state === "found" ? whyInvalid(reading.run) : reading.detail;
    if (detail === undefined) continue;
    const advice = "correct it, restore it from a backup, or delete the run by force, which sets the file aside";
    audit.report({ code: "DAMAGED_RUN", message: `${describeDamage({ path, detail })}; ${advice}`, path, runId: id });
  }
  if (copies.length === 0) return;
  const best = bestOf(copies);
  const entry = entryOf(best.run, best.dir, best.stat);
  if (entry) audit.entries.set(id, entry);
  const key = keyHashOf(best.run);
  if (key) audit.keys.set(key, id);
  if (copies.length === 1 || !(yield* audit.areUnchanged(id, copies))) return;
  for (const { path } of copies.filter((copy) => copy !== best)) {
    const message = `the run ${quote(id)} is in ${quote(best.path)}, and has a second copy in ${quote(path)}`;
    const mend = () => audit.sweep.locked(id, keepOneCopy);
    audit.report({ code: "DUPLICATE_RUN", message: `${message}; a repair clears the second`, path, runId: id }, mend);
  }
}

/** A copy that loses although it is not the older one may hold what the winner lacks, so it is set aside. */
function* keepOneCopy(held: LockedRun): Op<boolean> {
  const { store, id } = held;
  const copies: Found[] = [];
  for (const copy of (yield* locate(store, id)).copies) {
    const reading = yield* readCopy(id, copy);
    if (reading.state === "found") copies.push(reading);
  }
  if (!copies.every(({ dir }) => held.locks.has(dir))) return false;
  const best = copies.length > 0 ? bestOf(copies) : undefined;
  for (const copy of copies) {
    if (!best || copy === best) continue;
    if (Number(copy.run.updatedAt) < Number(best.run.updatedAt) || copy.bytes.equals(best.bytes)) {
      yield* removeOldCopy(held, copy, best.dir);
    } else {
      yield* noteMove(store);
      const message = `the run ${quote(id)} had a second copy with other content`;
      yield* quarantine(store, { code: "DUPLICATE_RUN", message, path: copy.path, runId: id });
    }
  }
  return true;
}

export function* checkTraces(audit: Audit): Op<void> {
  yield* audit.each(
    audit.traces,
    ([dir, id]) => checkTrace(audit, dir, id),
    ([, id]) => id,
  );
}

/** Whether the run lies in other folders only, so that no reader finds this trace. A flat run's may lie in any. */
function* isLeftBehind({ store }: Audit, dir: FlowDir, id: RunId): Op<boolean> {
  const { copies } = yield* locate(store, id);
  const isElsewhere = copies.length > 0 && copies.every((copy) => copy.dir !== dir && copy.dir !== FLAT);
  return isElsewhere && (yield* sys.lstat(tracePath(store, dir, id))) !== undefined;
}

function* checkTrace(audit: Audit, dir: FlowDir, runId: RunId): Op<void> {
  const path = tracePath(audit.store, dir, runId);
  const kind = (yield* sys.lstat(path))?.kind;
  if (kind === "folder" && dir === FLAT) return;
  if (kind && kind !== "file") return yield* reportStray(audit, path, runId);
  const dirs = audit.runs.get(runId);
  if (!dirs) return;
  const paths = [path, runPath(audit.store, dir, runId)];
  if (!dirs.includes(dir) && (yield* audit.ifUnchanged(runId, paths, isLeftBehind(audit, dir, runId)))) {
    const message = `the events in ${quote(path)} lie apart from their run; add them to its trace, or delete them`;
    audit.report({ code: "STRAY_FILE", message, path, runId });
  }
  const opened = yield* openRegular(path, "read");
  const torn = opened && (yield* closing(opened.file, tornLines(audit, runId, opened)));
  if (!torn?.count) return;
  const lines = torn.count === 1 ? "a line that is" : `${torn.count} lines that are`;
  const message = `${quote(path)} has ${lines} no event (${torn.first}); readers go on past it, or delete it by hand`;
  audit.report({ code: "TORN_EVENT", message, path, runId });
}

function* tornLines(audit: Audit, id: RunId, { file, stat }: OpenFile): Op<{ count: number; first: string }> {
  const torn = { count: 0, first: "" };
  const isEnded = stat.size === 0 || (yield* readAt(file, stat.size - 1, 1))[0] === NEWLINE;
  // A reader that follows takes an unfinished last line for one that is being written.
  const follow = !isEnded && !(yield* audit.areUnchanged(id, [{ path: file.path, stat }]));
  const reader = new EventReader({ follow });
  function onTorn(detail: string): void {
    torn.count++;
    torn.first ||= detail;
  }
  do {
    checkNotAborted(audit.options.signal);
    yield* readWith(file, reader.page(stat.size, onTorn));
  } while (!reader.caughtUp);
  return torn;
}
