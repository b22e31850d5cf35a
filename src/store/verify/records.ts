// The small files in `.runstore`: settings, claims and their logs, cancel requests and notes.
import { notePath, readNote, runsWithNote } from "../../artifacts/notes.js";
import { readFile } from "../../disk/read.js";
import { claimOn } from "../../live/claim.js";
import { isStoreError, quote } from "../../model/errors.js";
import type { RunId } from "../../model/ids.js";
import { parseRecord } from "../../model/json.js";
import { cancelPath, claimPath, logPath, ownPath, runPath } from "../../model/layout.js";
import { KIB } from "../../model/limits.js";
import { getRetention } from "../../retention/config.js";
import { ownNames } from "../../retention/names.js";
import { setAside } from "../../runs/aside.js";
import { findRun } from "../../runs/read.js";
import { checkFormat, FORMAT_RECORD, listRoot } from "../../runs/site.js";
import { faultOf } from "../../sys/failure.js";
import type { Op } from "../../sys/op.js";
import type { HeldRun } from "../locking.js";
import { examine, finalise } from "../recover.js";
import type { Store } from "../store.js";
import { runIdIn } from "../sweep/orphans.js";
import { clearServedCancel, withServedCancel } from "../sweep/steps.js";
import type { Audit } from "./audit.js";

const MAX_RECORD_BYTES = 64 * KIB;

/** The files of a newer format would only be misjudged. */
export function* isFormatKnown(audit: Audit): Op<boolean> {
  if (!(yield* listRoot(audit.store)).hasOwn) return true;
  const path = ownPath(audit.store, "format");
  const fault = yield* faultOf(checkFormat(path));
  if (fault?.code === "FORMAT_TOO_NEW") {
    audit.report({ code: "FORMAT_TOO_NEW", message: fault.message, path });
    return false;
  }
  yield* audit.look(checkFormatRecord(audit, path));
  return true;
}

/** The file is never synced, and the part of it that a power cut leaves stands for the first version. */
function* checkFormatRecord(audit: Audit, path: string): Op<void> {
  const content = yield* readFile(path, MAX_RECORD_BYTES);
  const isPart =
    typeof content !== "string" && content.bytes.every((byte, at) => byte === 0 || byte === FORMAT_RECORD[at]);
  if (!isPart) yield* checkRecord(audit, path, "delete it, and the next write makes it again");
}

/** An empty one is what a crash leaves, and has a meaning. */
function* checkRecord(audit: Audit, path: string, advice: string, runId?: RunId): Op<void> {
  const content = yield* readFile(path, MAX_RECORD_BYTES);
  if (content === "missing") return;
  if (typeof content === "string" || (content.bytes.length > 0 && !parseRecord(content.bytes))) {
    reportRecord(audit, path, advice, runId);
  }
}

function reportRecord(audit: Audit, path: string, advice: string, runId?: RunId): void {
  audit.report({ code: "DAMAGED_RECORD", message: `${quote(path)} cannot be understood; ${advice}`, path, runId });
}

export function* checkConfig(audit: Audit): Op<void> {
  const fault = yield* faultOf(getRetention(audit.store));
  if (isStoreError(fault, "CONFIG_INVALID")) {
    audit.report({ code: "CONFIG_INVALID", message: fault.message, path: fault.path });
  } else if (fault) throw fault;
}

function* idsIn(audit: Audit, folder: string): Op<Set<RunId>> {
  const ids = (yield* ownNames(audit.store, folder)).flatMap((name) => runIdIn(folder, name) ?? []);
  return new Set(ids.filter((id) => audit.entries.has(id)));
}

export function* checkClaims(audit: Audit): Op<void> {
  yield* audit.each(yield* idsIn(audit, "live"), (id) => audit.look(checkClaim(audit, id), id));
}

function* hasMismatchedLog(store: Store, id: RunId): Op<boolean> {
  const claim = yield* claimOn(store, id);
  const reading = claim?.verdict.steal ? yield* findRun(store, id) : undefined;
  return reading?.state === "found" && reading.log?.state === "mismatched";
}

function* checkClaim(audit: Audit, runId: RunId): Op<void> {
  const { store, sweep } = audit;
  const [claim, log] = [claimPath(store, runId), logPath(store, runId)];
  const files = (audit.runs.get(runId) ?? []).map((dir) => runPath(store, dir, runId));
  const paths = [claim, log, ...files];
  const name = `the run ${quote(runId)}`;
  if (yield* audit.atRest(runId, paths, hasMismatchedLog(store, runId))) {
    const message = `${name} has checkpoints in ${quote(log)} for a file that another program has since changed`;
    const problem = { code: "LOG_MISMATCH", message, path: log, runId } as const;
    function* keep(): Op<void> {
      if (yield* hasMismatchedLog(store, runId)) yield* setAside(sweep.store, problem);
    }
    audit.report({ ...problem, message: `${message}; a repair sets them aside` }, () => sweep.locked(runId, keep));
  }
  const finding = yield* audit.atRest(runId, paths, unlessDamaged(examine(store, runId)));
  if (finding?.act === "fail") {
    const message = `${name} is running, but ${finding.owner}; claim it to resume it, or recover it to mark it failed`;
    audit.report({ code: "ABANDONED_RUN", message, path: files[0], runId });
  } else if (finding?.run) {
    const message = `${name} has stopped, but still has the claim of an owner that is gone; a repair clears it`;
    audit.report({ code: "STALE_CLAIM", message, path: claim, runId }, () => sweep.locked(runId, clearClaim));
  }
}

/** The run's file has a finding of its own. */
function* unlessDamaged<T>(op: Op<T>): Op<T | undefined> {
  try {
    return yield* op;
  } catch (error) {
    if (isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED")) return undefined;
    throw error;
  }
}

function* clearClaim(held: HeldRun): Op<void> {
  if ((yield* examine(held.store, held.id))?.act === "tidy") yield* finalise(held);
}

export function* checkCancels(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  function* check(runId: RunId): Op<void> {
    const path = cancelPath(store, runId);
    yield* checkRecord(
      audit,
      path,
      "it still counts as a request to cancel the run, so delete it if it is none",
      runId,
    );
    if (!(yield* audit.atRest(runId, [path], withServedCancel(store, runId)))) return;
    const message = `the cancel request ${quote(path)} has been served; a repair removes it`;
    audit.report({ code: "LEFTOVER", message, path, runId }, () => clearServedCancel(sweep, runId));
  }
  yield* audit.each(yield* idsIn(audit, "cancel"), (id) => audit.look(check(id), id));
}

const NOTES = [
  ["tracked", "keepers", "the run's folders stay until you delete it, so do that once the run's processes have ended"],
  ["spaces", "workspaces", "ask for each shared workspace of the run again, which writes it anew"],
] as const;

export function* checkNotes(audit: Audit): Op<void> {
  for (const [kind, field, advice] of NOTES) {
    function* check(id: RunId): Op<void> {
      const note = yield* readNote(audit.store, kind, id);
      if (note && !Array.isArray(note[field])) reportRecord(audit, notePath(audit.store, kind, id), advice, id);
    }
    const ids = (yield* runsWithNote(audit.store, kind)).filter((id) => audit.runs.has(id));
    yield* audit.each(ids, (id) => audit.look(check(id), id));
  }
}
