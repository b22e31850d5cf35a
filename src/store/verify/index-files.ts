// Comparing what the files of the index say with the runs that were read.

import { Catalog } from "../../catalog/catalog.js";
import { hasMore, newReader, readEntries } from "../../catalog/checkpoint.js";
import { describes, type Entry } from "../../catalog/entry.js";
import { closedPath, closingPath, journalPath } from "../../catalog/journal.js";
import { readSeal, sealPath } from "../../catalog/seal.js";
import { openView, type View } from "../../catalog/view.js";
import { stampOf, withFile } from "../../disk/read.js";
import { quote } from "../../model/errors.js";
import type { RunId } from "../../model/ids.js";
import { indexPath, logPath, runPath } from "../../model/layout.js";
import { visitAll } from "../../retention/names.js";
import { setAside } from "../../runs/aside.js";
import { answersTo } from "../../runs/locate.js";
import { listRoot, prepareToWrite, type Site, waitFor } from "../../runs/site.js";
import { type Fault, faultOf } from "../../sys/failure.js";
import { type Op, sys } from "../../sys/op.js";
import type { Audit, Mend } from "./audit.js";

/** The index as it lies on the disk, with no entry corrected. */
interface Stored {
  /** The journals' entries and doubts. */
  readonly view: View;
  readonly checkpoint: Map<RunId, Entry>;
  /** What is wrong with each file, and the version of it that is. */
  readonly flaws: Map<string, { detail: string; stamp: string }>;
}

function* readStored(site: Site): Op<Stored> {
  const own = [journalPath(site), closingPath(site), closedPath(site), sealPath(site)];
  const paths = [indexPath(site), ...((yield* listRoot(site)).hasOwn ? own : [])];
  const stats = yield* sys.lstatAll(paths);
  const [index, journal, , , seal] = stats;
  const stored: Stored = { view: yield* openView(site), checkpoint: new Map(), flaws: new Map() };
  const { view, checkpoint, flaws } = stored;
  const flaw = (path: string, detail: string) =>
    flaws.set(path, { detail, stamp: stampOf(stats[paths.indexOf(path)]) });
  if (view.unsaved || (journal && journal.size > view.cursor.offset)) flaw(journalPath(site), "has a torn record");
  if (seal && !(yield* readSeal(site))) flaw(sealPath(site), "cannot be understood");
  if (seal && !index) flaw(indexPath(site), "is missing");
  yield* withFile(indexPath(site), function* (file, { size }) {
    const reader = newReader();
    while (hasMore(reader)) yield* readEntries(file, size, reader, (entry) => checkpoint.set(entry.runId, entry));
    if (reader.state === "damaged") flaw(indexPath(site), "is torn, or has an entry that is not valid");
  });
  for (const [slot, stat] of stats.entries()) {
    if (stat && stat.kind !== "file") flaw(paths[slot] as string, "is not a regular file");
  }
  return stored;
}

/** Once taskflow has rewritten the checkpoint, it cannot be told whether that or our journal has the later word. */
function entriesFor({ view, checkpoint }: Stored, id: RunId): (Entry | undefined)[] {
  const [journalled, folded] = [view.table.entries.get(id), checkpoint.get(id)];
  if (!view.knows(id)) return [folded];
  return view.seal || !view.index ? [journalled] : [journalled, folded];
}

const FIELDS = ["dir", "flowName", "status", "createdAt", "updatedAt"] as const;

function agrees(entry: Entry | undefined, run: Entry | undefined): boolean {
  if (!entry || !run) return entry === run;
  if (!FIELDS.every((field) => entry[field] === run[field])) return false;
  // Taskflow's entries have no room for the rest.
  const rest = ({ parentRunId, pinned, labels }: Entry) => JSON.stringify([parentRunId, pinned, labels]);
  return entry.check === undefined || entry.check === run.check || rest(entry) === rest(run);
}

function disagrees(audit: Audit, stored: Stored, id: RunId): boolean {
  const run = audit.entries.get(id);
  // A damaged run has a finding of its own, and readers look at one that is in doubt.
  if ((!run && audit.runs.has(id)) || stored.view.doubts.has(id)) return false;
  return !entriesFor(stored, id).some((entry) => agrees(entry, run));
}

function* disagreements(audit: Audit, stored: Stored): Op<Map<RunId, Entry | undefined>> {
  const found = new Map<RunId, Entry | undefined>();
  for (const known of [audit.entries, stored.checkpoint, stored.view.table.entries]) {
    yield* visitAll(known.keys(), (id) => {
      if (disagrees(audit, stored, id)) found.set(id, entriesFor(stored, id)[0]);
    });
  }
  return found;
}

/** Whether the run is still as it was read, and nobody is writing it. One that is claimed is listed from its log. */
function* standsStill(audit: Audit, id: RunId): Op<boolean> {
  const { store } = audit;
  const run = audit.entries.get(id);
  if (yield* audit.isBusy(id)) return false;
  if (!run) return !(yield* answersTo(store, id));
  const [file, log] = yield* sys.lstatAll([runPath(store, run.dir, id), logPath(store, id)]);
  return file !== undefined && describes(run, run.dir, file) && !log;
}

function reportEntry(audit: Audit, runId: RunId, entry: Entry | undefined, mend: Mend): void {
  const run = audit.entries.get(runId);
  const path = run ? runPath(audit.store, run.dir, runId) : indexPath(audit.store);
  const name = `the run ${quote(runId)}`;
  const stale = run ? `the index has an outdated entry for ${name}` : `the index lists ${name}, which is gone`;
  const message = `${entry ? stale : `${name} is not in the index`}; a repair corrects the index`;
  audit.report({ code: entry ? "INDEX_STALE" : "UNINDEXED_RUN", message, path, runId }, mend);
}

/** Checks every entry against its file, and writes the index anew. However often it is called, it does that once. */
function rebuilding({ sweep: { store }, options }: Audit): Mend {
  let outcome: Fault | "done" | undefined;
  function* rebuild(): Op<void> {
    yield* prepareToWrite(store);
    const path = indexPath(store);
    const problem = { code: "INDEX_DAMAGED", message: "the index is a folder", path } as const;
    if ((yield* sys.lstat(path))?.kind === "folder") yield* setAside(store, problem);
    // What is wrong with single runs has been reported already.
    const catalog = new Catalog({ ...store, warn: () => undefined });
    yield* catalog.compact({ read: "all", reconcile: true }, waitFor(store, options));
  }
  return function* () {
    outcome ??= (yield* faultOf(rebuild())) ?? "done";
    if (outcome !== "done") throw outcome;
  };
}

/** Writers go on meanwhile, so only what two readings of the index agree on counts. */
export function* checkIndex(audit: Audit): Op<void> {
  const mend = rebuilding(audit);
  // Other repairs change runs, and the entry of a damaged run must go too.
  if (audit.runs.size > 0) audit.lastly = mend;
  const first = yield* readStored(audit.store);
  const suspects = first.flaws.has(indexPath(audit.store))
    ? new Map<RunId, Entry>()
    : yield* disagreements(audit, first);
  const still: RunId[] = [];
  function* confirm(id: RunId): Op<void> {
    if (yield* standsStill(audit, id)) still.push(id);
  }
  yield* audit.each(suspects.keys(), (id) => audit.look(confirm(id), id));
  if (first.flaws.size + still.length === 0) return;

  const second = yield* readStored(audit.store);
  for (const [path, { detail, stamp }] of second.flaws) {
    // A journal that is being appended to keeps an older flaw, and its last record is soon whole.
    if (first.flaws.get(path)?.stamp !== stamp && !(first.view.unsaved && path === journalPath(audit.store))) continue;
    audit.report(
      { code: "INDEX_DAMAGED", message: `${quote(path)} ${detail}; a repair rebuilds the index`, path },
      mend,
    );
  }
  function* conclude(id: RunId): Op<void> {
    const [entry] = entriesFor(second, id);
    if (!disagrees(audit, second, id) || entry?.check !== suspects.get(id)?.check) return;
    if (yield* standsStill(audit, id)) reportEntry(audit, id, entry, mend);
  }
  yield* audit.each(still, (id) => audit.look(conclude(id), id));
}
