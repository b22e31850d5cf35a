// Reading the events of every run.
import { closing, type OpenFile, openPlain, readWith } from "../../disk/plain.js";
import { readAt } from "../../disk/read.js";
import { checkNotAborted, quote } from "../../model/errors.js";
import { EventReader } from "../../model/events.js";
import { FLAT, type FlowDir, type RunId } from "../../model/ids.js";
import { runPath, tracePath } from "../../model/layout.js";
import { NEWLINE } from "../../model/reads.js";
import { locate } from "../../runs/locate.js";
import { type Op, sys } from "../../sys/op.js";
import type { Audit } from "./audit.js";
import { reportStray } from "./layout.js";

export function* checkTraces(audit: Audit): Op<void> {
  yield* audit.each(audit.traces, ([dir, id]) => audit.look(checkTrace(audit, dir, id), id));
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
  if (!dirs.includes(dir) && (yield* audit.atRest(runId, paths, isLeftBehind(audit, dir, runId)))) {
    const message = `the events in ${quote(path)} lie apart from their run; add them to its trace, or delete them`;
    audit.report({ code: "STRAY_FILE", message, path, runId });
  }
  const opened = yield* openPlain(path, "read");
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
  const follow = !isEnded && !(yield* audit.areLeftAs(id, [{ path: file.path, stat }]));
  const reader = new EventReader({ follow }, (detail) => {
    torn.count++;
    torn.first ||= detail;
  });
  do {
    checkNotAborted(audit.options.signal);
    yield* readWith(file, reader.page(stat.size));
  } while (!reader.caughtUp);
  return torn;
}
