// What a sweep would clear: leftovers, unfinished deletions, what belongs to no run, and scratch that is due.

import { quote, type RunId, runIdOfKey } from "../../core/index.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { namesIn, onWindows } from "../fs/index.js";
import { describes, type Entry } from "../index/entry.js";
import { META_FOLDER, metaPath, type PathSegments, pathOf, runPath, traceSegments } from "../layout.js";
import { metaNames, metaSubfolders, visitAll } from "../names.js";
import { RESOURCES, resourcePath, resourceSegments } from "../resources.js";
import { checkTransient, findTransients, isLock } from "../retention/leftovers.js";
import { addSuspect, findSuspects, orphansAmong, type Suspects } from "../retention/orphans.js";
import { clearOrphansOf } from "../retention/sweep/orphans.js";
import { listsRemoved } from "../retention/sweep/steps.js";
import { readTombstone, runIdOfTombstone, tombstonePath } from "../retention/tombstone.js";
import { type Op, sys } from "../sys/index.js";
import { identifyFolder } from "../trash.js";
import { whyFoldersStay } from "../workspaces/inspect.js";
import { WORKSPACES, workspaceFolderOf } from "../workspaces/names.js";
import { isOver, releaseScratch } from "../workspaces/scratch.js";
import { forgetRemoved } from "../workspaces/workspace.js";
import { type Audit, SETTLE_MS } from "./audit.js";

export function* checkLeftovers(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  function* check(segments: PathSegments): Op<void> {
    const leftover = yield* checkTransient(sweep.store, segments, { signal: sweep.signal, quietMs: SETTLE_MS });
    if (leftover) audit.report(leftover.problem, leftover.clear);
  }
  function* checkTemp(segments: PathSegments): Op<void> {
    const found = audit.findings.length;
    yield* check(segments);
    const stat = audit.findings.length === found ? yield* sys.lstat(pathOf(store, segments)) : undefined;
    if (stat && isForeignTemp(segments)) yield* audit.onceSettled(stat.mtimeMs, check(segments));
  }
  const found = [...(yield* findTransients(store)), ...audit.uploads];
  for (const segments of found) if (!isLock(segments)) yield* audit.check(checkTemp(segments));
  for (const segments of found) if (isLock(segments)) yield* audit.check(check(segments));

  for (const runId of (yield* metaNames(store)).flatMap((name) => runIdOfTombstone(name) ?? [])) {
    const path = tombstonePath(store, runId);
    if (!(yield* audit.ifUnchanged(runId, [path], readTombstone(store, runId)))) continue;
    const message = `a deletion of the run ${quote(runId)} was cut short; a repair finishes or withdraws it`;
    audit.report({ code: "UNFINISHED_DELETION", message, path, runId }, () => sweep.finishDeletion(runId));
  }
}

/** Taskflow's temp names have shorter tokens. Ours also name the machine, so their pid can be judged at once. */
const isForeignTemp = (segments: PathSegments): boolean => !/\.[0-9a-f]{32}\.tmp$/.test(segments.at(-1) as string);

function* suspectsOf(audit: Audit): Op<Suspects> {
  const { store, runs } = audit;
  const suspects = yield* findSuspects(store, runs);
  const renamed = new Set<string>();
  yield* visitAll(runs.keys(), (id) => {
    if (workspaceFolderOf(id) !== id) renamed.add(workspaceFolderOf(id));
  });
  yield* visitAll(audit.traces, ([dir, id]) => {
    if (!runs.has(id)) addSuspect(suspects, id, traceSegments(dir, id));
  });
  yield* visitAll(audit.folders, (segments) => {
    const id = segments[1] as RunId;
    if (!runs.has(id) && (segments[0] !== WORKSPACES || !renamed.has(id))) addSuspect(suspects, id, segments);
  });
  yield* audit.each(yield* metaSubfolders(store, "holders"), function* (key) {
    for (const name of yield* namesIn(metaPath(store, "holders", key))) {
      const id = runIdOfKey(name);
      // With a sidecar of its workspaces, a run's holders go when the sidecar does.
      if (!id || runs.has(id) || (yield* sys.lstat(resourcePath(store, "spaces", id)))) continue;
      addSuspect(suspects, id, [META_FOLDER, "holders", key, name]);
    }
  });
  return suspects;
}

export function* checkOrphans(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  function* check(runId: RunId, found: PathSegments[], paths: string[]): Op<void> {
    if (yield* readTombstone(store, runId)) return;
    const orphans = yield* audit.ifUnchanged(runId, paths, orphansAmong(store, runId, found, sweep, true));
    if (!orphans) return;
    const gone = `belongs to the run ${quote(runId)}, which is gone`;
    const due = [...orphans.files, ...orphans.sidecars, ...orphans.folders.map(({ segments }) => segments)];
    // The record of the absence goes with the rest, and is worth a finding only by itself.
    const notable = due.length === 1 ? due : due.filter(([, folder]) => folder !== RESOURCES.absence.folder);
    for (const segments of notable) {
      const path = pathOf(store, segments);
      function* mend(): Op<boolean> {
        if (yield* sys.lstat(path)) yield* clearOrphansOf(sweep, runId, found);
        return !(yield* sys.lstat(path));
      }
      audit.report(
        { code: "ORPHAN", message: `${quote(path)} ${gone}; put its file back, or a repair removes this`, path, runId },
        mend,
      );
    }
    if (!orphans.refusal) return;
    const path = pathOf(store, found.find(([top]) => top === WORKSPACES) ?? (found[0] as PathSegments));
    const message = `a folder that ${gone}, has to stay: ${orphans.refusal.detail}; see to that, and repair again`;
    audit.report({ code: "ORPHAN", message, path, runId });
  }
  function* schedule(id: RunId, found: PathSegments[]): Op<void> {
    const paths = found.map((segments) => pathOf(store, segments));
    const theirs = yield* sys.lstatAll(paths.filter((_, slot) => found[slot]?.[0] !== META_FOLDER));
    yield* audit.onceSettled(Math.max(0, ...theirs.map((stat) => stat?.mtimeMs ?? 0)), check(id, found, paths));
  }
  for (const [id, found] of yield* suspectsOf(audit)) yield* audit.check(schedule(id, found), id);
}

function* checkScratch(audit: Audit, run: Entry): Op<void> {
  const { store, sweep } = audit;
  const { runId, dir } = run;
  const folder = (yield* isOver(store, runId))
    ? yield* identifyFolder(store, resourceSegments("scratch", runId))
    : undefined;
  if (!folder) return;
  const refusal = yield* whyFoldersStay(store, runId, [{ ...folder, needsQuiet: true }], sweep.processes, {
    lookOnly: true,
  });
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
    sweep.trash.push(...(yield* releaseScratch(sweep.store, runId, sweep.processes)));
    return !(yield* sys.lstat(path));
  }
  const problem = { code: "LEFTOVER", message: `${message}; a repair removes it`, path, runId } as const;
  audit.report(problem, () => sweep.locked(runId, release));
}

export function* checkScratchFolders(audit: Audit): Op<void> {
  const { store, entries } = audit;
  // On Windows scratch stays for a day as a matter of course.
  if (yield* onWindows()) return;
  for (const key of yield* metaSubfolders(store, RESOURCES.scratch.folder)) {
    const run = entries.get(runIdOfKey(key) as RunId);
    // The write that ends a run lets go of the lock before it releases the scratch folder.
    if (run && hasRunEnded(run.status)) yield* audit.onceSettled(run.updatedAt, checkScratch(audit, run));
  }
}

export function* checkListed(audit: Audit, runId: RunId): Op<void> {
  const { store, sweep } = audit;
  const path = resourcePath(store, "spaces", runId);
  if (!(yield* audit.ifUnchanged(runId, [path], listsRemoved(store, runId))) || !(yield* sys.lstat(path))) return;
  const message = `${quote(path)} lists a workspace that is gone; a repair clears it, and git's entry for a worktree`;
  const mend = () => sweep.locked(runId, () => forgetRemoved(sweep.store, runId));
  audit.report({ code: "LEFTOVER", message, path, runId }, mend);
}
