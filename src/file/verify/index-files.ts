// Comparing what the files of the index say with the runs that were read.

import { quote, type RunId } from "../../core/index.js";
import { type Context, listRoot, lockWait, prepareToWrite } from "../context.js";
import { stampOf, withFile } from "../fs/index.js";
import { compact } from "../index/compact.js";
import { describes, type Entry, optionalText } from "../index/entry.js";
import { closedPath, closingPath, journalPath } from "../index/journal.js";
import { RunIndex } from "../index/run-index.js";
import { hasMore, newReader, readEntries } from "../index/snapshot.js";
import { openView, type View } from "../index/view.js";
import { indexPath, runPath } from "../layout.js";
import { manifestPath, readManifest } from "../manifest.js";
import { visitAll } from "../names.js";
import { resourcePath } from "../resources.js";
import { hasRunFile } from "../runs/locate.js";
import { quarantine } from "../runs/quarantine.js";
import { type Fault, faultOf, type Op, sys } from "../sys/index.js";
import type { Audit, Mend } from "./audit.js";

/** The index as it lies on the disk, with no entry corrected. */
interface Stored {
  /** The journals' entries and pending writes. */
  readonly view: View;
  readonly snapshot: Map<RunId, Entry>;
  /** What is wrong with each file, and the version of it that is. */
  readonly flaws: Map<string, { detail: string; stamp: string }>;
}

function* readStored(store: Context): Op<Stored> {
  const own = [journalPath(store), closingPath(store), closedPath(store), manifestPath(store)];
  const paths = [indexPath(store), ...((yield* listRoot(store)).hasMeta ? own : [])];
  const stats = yield* sys.lstatAll(paths);
  const [index, journal, , , seal] = stats;
  const stored: Stored = { view: yield* openView(store), snapshot: new Map(), flaws: new Map() };
  const { view, snapshot, flaws } = stored;
  const flaw = (path: string, detail: string) =>
    flaws.set(path, { detail, stamp: stampOf(stats[paths.indexOf(path)]) });
  if (view.unsaved || (journal && journal.size > view.cursor.offset)) flaw(journalPath(store), "has a torn record");
  if (seal && !(yield* readManifest(store))) flaw(manifestPath(store), "cannot be understood");
  if (seal && !index) flaw(indexPath(store), "is missing");
  yield* withFile(indexPath(store), function* (file, { size }) {
    const reader = newReader();
    while (hasMore(reader)) yield* readEntries(file, size, reader, (entry) => snapshot.set(entry.runId, entry));
    if (reader.state === "damaged") flaw(indexPath(store), "is torn, or has an entry that is not valid");
  });
  for (const [slot, stat] of stats.entries()) {
    if (stat && stat.kind !== "file") flaw(paths[slot] as string, "is not a regular file");
  }
  return stored;
}

/** Once taskflow has rewritten the snapshot, it cannot be told whether that or our journal is more recent. */
function entriesFor({ view, snapshot }: Stored, id: RunId): (Entry | undefined)[] {
  const journalled = view.table.entries.get(id);
  const folded = snapshot.get(id);
  if (!view.knows(id)) return [folded];
  return view.manifest || !view.snapshot ? [journalled] : [journalled, folded];
}

const FIELDS = ["dir", "flowName", "status", "createdAt", "updatedAt"] as const;

function agrees(entry: Entry | undefined, run: Entry | undefined, isTrusted: boolean): boolean {
  if (!entry || !run) return entry === run;
  if (!FIELDS.every((field) => entry[field] === run[field])) return false;
  // The entries of taskflow and of earlier releases lack optional fields. Readers check those against the files.
  return !isTrusted || entry.check === run.check || optionalText(entry) === optionalText(run);
}

function disagrees(audit: Audit, stored: Stored, id: RunId): boolean {
  const run = audit.entries.get(id);
  // A damaged run has a finding of its own, and readers reread one with a pending write.
  if ((!run && audit.runs.has(id)) || stored.view.pending.has(id)) return false;
  return !entriesFor(stored, id).some((entry) => agrees(entry, run, !stored.view.suspect));
}

function* disagreements(audit: Audit, stored: Stored): Op<Map<RunId, Entry | undefined>> {
  const found = new Map<RunId, Entry | undefined>();
  for (const known of [audit.entries, stored.snapshot, stored.view.table.entries]) {
    yield* visitAll(known.keys(), (id) => {
      if (disagrees(audit, stored, id)) found.set(id, entriesFor(stored, id)[0]);
    });
  }
  return found;
}

/** Whether the run is still as it was read, and nobody is writing it. One that is claimed is listed from its log. */
function* isUnchangedRun(audit: Audit, id: RunId): Op<boolean> {
  const { store } = audit;
  const run = audit.entries.get(id);
  if (yield* audit.isBusy(id)) return false;
  if (!run) return !(yield* hasRunFile(store, id));
  const [file, log] = yield* sys.lstatAll([runPath(store, run.dir, id), resourcePath(store, "log", id)]);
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
    if ((yield* sys.lstat(path))?.kind === "folder") yield* quarantine(store, problem);
    // What is wrong with single runs has been reported already.
    const index = new RunIndex({ ...store, warn: () => undefined });
    index.distrustAll();
    yield* compact(store, index, lockWait(store, options));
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
    if (yield* isUnchangedRun(audit, id)) still.push(id);
  }
  yield* audit.eachRun(suspects.keys(), confirm);
  if (first.flaws.size + still.length === 0) return;

  const second = yield* readStored(audit.store);
  for (const [path, { detail, stamp }] of second.flaws) {
    // Report a file that has not changed between the readings, or a torn record in the middle of a growing journal.
    if (first.flaws.get(path)?.stamp !== stamp && !(first.view.unsaved && path === journalPath(audit.store))) continue;
    audit.report(
      { code: "INDEX_DAMAGED", message: `${quote(path)} ${detail}; a repair rebuilds the index`, path },
      mend,
    );
  }
  function* conclude(id: RunId): Op<void> {
    const [entry] = entriesFor(second, id);
    if (!disagrees(audit, second, id) || entry?.check !== suspects.get(id)?.check) return;
    if (yield* isUnchangedRun(audit, id)) reportEntry(audit, id, entry, mend);
  }
  yield* audit.eachRun(still, conclude);
}
