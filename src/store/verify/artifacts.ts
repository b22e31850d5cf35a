// What a pass would clear: leftovers, unfinished deletions, what belongs to no run, and scratch that is due.
import { judge } from "../../artifacts/holdings.js";
import { notePath, runsWithNote } from "../../artifacts/notes.js";
import { snapshotFolder } from "../../artifacts/trash.js";
import { forgetRemoved } from "../../artifacts/workspace.js";
import { describes, type Entry } from "../../catalog/entry.js";
import { namesIn } from "../../disk/folders.js";
import { quote } from "../../model/errors.js";
import { type RunId, runIdOfKey } from "../../model/ids.js";
import { OWN_FOLDER, ownPath, runPath } from "../../model/layout.js";
import { hasRunEnded, SCRATCH, scratchNames, segmentOf, WORKSPACES } from "../../model/spaces.js";
import { pathOf, traceWay, type Way } from "../../retention/belongings.js";
import { findTransients, isLock, judgeTransient } from "../../retention/leftovers.js";
import { ownNames, ownSubfolders, visitAll } from "../../retention/names.js";
import { readTombstone, runIdOfTombstone, tombstonePath } from "../../retention/tombstone.js";
import { type Op, sys } from "../../sys/op.js";
import { isOver, releaseScratch } from "../scratch.js";
import { addSuspect, clearOrphansOf, findSuspects, orphansAmong, type Suspects } from "../sweep/orphans.js";
import { listsRemoved } from "../sweep/spaces.js";
import { finishDeletionOf } from "../sweep/steps.js";
import { type Audit, SETTLE_MS } from "./audit.js";

export function* checkLeftovers(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  function* check(way: Way): Op<void> {
    const leftover = yield* judgeTransient(sweep.store, way, { signal: sweep.signal, quietMs: SETTLE_MS });
    if (leftover) audit.report(leftover.problem, leftover.clear);
  }
  function* checkTemp(way: Way): Op<void> {
    const found = audit.findings.length;
    yield* check(way);
    const stat = audit.findings.length === found ? yield* sys.lstat(pathOf(store, way)) : undefined;
    if (stat && isTaskflowTemp(way)) yield* audit.onceSettled(stat.mtimeMs, check(way));
  }
  const ways = [...(yield* findTransients(store)), ...audit.uploads];
  for (const way of ways) if (!isLock(way)) yield* audit.look(checkTemp(way));
  for (const way of ways) if (isLock(way)) yield* audit.look(check(way));

  for (const runId of (yield* ownNames(store)).flatMap((name) => runIdOfTombstone(name) ?? [])) {
    const path = tombstonePath(store, runId);
    if (!(yield* audit.atRest(runId, [path], readTombstone(store, runId)))) continue;
    const message = `a deletion of the run ${quote(runId)} was cut short; a repair finishes or withdraws it`;
    audit.report({ code: "UNFINISHED_DELETION", message, path, runId }, () => finishDeletionOf(sweep, runId));
  }
}

/** Our own tokens are longer, and say at once whether their pid means anything here. */
const isTaskflowTemp = (way: Way): boolean => !/\.[0-9a-f]{32}\.tmp$/.test(way.at(-1) as string);

function* suspectsOf(audit: Audit): Op<Suspects> {
  const { store, runs } = audit;
  const suspects = yield* findSuspects(store, runs);
  const segments = new Set<string>();
  yield* visitAll(runs.keys(), (id) => {
    if (segmentOf(id) !== id) segments.add(segmentOf(id));
  });
  yield* visitAll(audit.traces, ([dir, id]) => {
    if (!runs.has(id)) addSuspect(suspects, id, traceWay(dir, id));
  });
  yield* visitAll(audit.folders, (way) => {
    const id = way[1] as RunId;
    if (!runs.has(id) && (way[0] !== WORKSPACES || !segments.has(id))) addSuspect(suspects, id, way);
  });
  yield* audit.each(yield* ownSubfolders(store, "holders"), function* (key) {
    for (const name of yield* namesIn(ownPath(store, "holders", key))) {
      const id = runIdOfKey(name);
      // With a note of its workspaces, a run's holders go when the note does.
      if (!id || runs.has(id) || (yield* sys.lstat(notePath(store, "spaces", id)))) continue;
      addSuspect(suspects, id, [OWN_FOLDER, "holders", key, name]);
    }
  });
  return suspects;
}

export function* checkOrphans(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  function* check(runId: RunId, ways: Way[], paths: string[]): Op<void> {
    if (yield* readTombstone(store, runId)) return;
    const orphans = yield* audit.atRest(runId, paths, orphansAmong(store, runId, ways, sweep, true));
    if (!orphans) return;
    const gone = `belongs to the run ${quote(runId)}, which is gone`;
    const due = [...orphans.files, ...orphans.notes, ...orphans.folders.map(({ names }) => names)];
    for (const way of due) {
      const path = pathOf(store, way);
      function* mend(): Op<boolean> {
        if (yield* sys.lstat(path)) yield* clearOrphansOf(sweep, runId, ways);
        return !(yield* sys.lstat(path));
      }
      audit.report({ code: "ORPHAN", message: `${quote(path)} ${gone}; a repair removes it`, path, runId }, mend);
    }
    if (!orphans.refusal) return;
    const path = pathOf(store, ways.find(([top]) => top === WORKSPACES) ?? (ways[0] as Way));
    const message = `a folder that ${gone}, has to stay: ${orphans.refusal.detail}; see to that, and repair again`;
    audit.report({ code: "ORPHAN", message, path, runId });
  }
  function* schedule(id: RunId, ways: Way[]): Op<void> {
    const paths = ways.map((way) => pathOf(store, way));
    const theirs = yield* sys.lstatAll(paths.filter((_, slot) => ways[slot]?.[0] !== OWN_FOLDER));
    yield* audit.onceSettled(Math.max(0, ...theirs.map((stat) => stat?.mtimeMs ?? 0)), check(id, ways, paths));
  }
  for (const [id, ways] of yield* suspectsOf(audit)) yield* audit.look(schedule(id, ways), id);
}

function* checkScratch(audit: Audit, run: Entry): Op<void> {
  const { store, sweep } = audit;
  const { runId, dir } = run;
  const folder = (yield* isOver(store, runId)) ? yield* snapshotFolder(store, scratchNames(runId)) : undefined;
  if (!folder) return;
  const refusal = yield* judge(store, runId, [{ ...folder, needsQuiet: true }], sweep.census, { lookOnly: true });
  const { path } = folder;
  if (refusal?.reason === "in-use" || (yield* audit.isBusy(runId)) || !(yield* sys.lstat(path))) return;
  const file = yield* sys.lstat(runPath(store, dir, runId));
  if (!file || !describes(run, dir, file)) return;
  const message = `the run ${quote(runId)} has ended, and still has the scratch folder ${quote(path)}`;
  if (refusal) {
    const advice = "it goes when the run is deleted by force";
    return audit.report({ code: "LEFTOVER", message: `${message}: ${refusal.detail}; ${advice}`, path, runId });
  }
  function* release(): Op<boolean> {
    sweep.trash.push(...(yield* releaseScratch(sweep.store, runId, sweep.census)));
    return !(yield* sys.lstat(path));
  }
  const problem = { code: "LEFTOVER", message: `${message}; a repair removes it`, path, runId } as const;
  audit.report(problem, () => sweep.locked(runId, release));
}

export function* checkSpaces(audit: Audit): Op<void> {
  const { store, sweep, entries } = audit;
  // On Windows scratch stays until its run is deleted.
  for (const key of (yield* sys.self()).platform === "win32" ? [] : yield* ownSubfolders(store, SCRATCH)) {
    const run = entries.get(runIdOfKey(key) as RunId);
    // The write that ends a run lets go of the lock before it releases the scratch folder.
    if (run && hasRunEnded(run.status)) yield* audit.onceSettled(run.updatedAt, checkScratch(audit, run));
  }
  function* checkListed(runId: RunId): Op<void> {
    const path = notePath(store, "spaces", runId);
    if (!(yield* audit.atRest(runId, [path], listsRemoved(store, runId))) || !(yield* sys.lstat(path))) return;
    const message = `${quote(path)} lists a workspace that is gone; a repair clears it, and git's entry for a worktree`;
    const mend = () => sweep.locked(runId, () => forgetRemoved(sweep.store, runId));
    audit.report({ code: "LEFTOVER", message, path, runId }, mend);
  }
  const ids = (yield* runsWithNote(store, "spaces")).filter((id) => audit.runs.has(id));
  yield* audit.each(ids, (id) => audit.look(checkListed(id), id));
}
