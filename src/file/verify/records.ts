// The small files in `.runstore`: settings, claims and their logs, cancel requests and sidecars.

import { parseRecord } from "../../core/data/json.js";
import { isStoreError, KIB, quote, type RunId } from "../../core/index.js";
import { readRequest } from "../claims/cancel.js";
import { claimOn } from "../claims/claim-file.js";
import { listRoot } from "../context.js";
import { isFormatCurrent } from "../format.js";
import { readFile } from "../fs/index.js";
import { metaPath, runPath } from "../layout.js";
import { readLimits } from "../queue/groups.js";
import { inspectOwner, recoverRun } from "../queue/recover.js";
import { resourcePath } from "../resources.js";
import { getRetention } from "../retention/config.js";
import { clearServedCancel, withServedCancel } from "../retention/sweep/steps.js";
import { quarantineLog } from "../runs/quarantine.js";
import { findRun } from "../runs/read.js";
import type { Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { readSidecar } from "../workspaces/sidecars.js";
import type { Audit } from "./audit.js";

const MAX_RECORD_BYTES = 64 * KIB;

/** The files of a newer format would only be misjudged. */
export function* isFormatKnown(audit: Audit): Op<boolean> {
  if (!(yield* listRoot(audit.store)).hasMeta) return true;
  const path = metaPath(audit.store, "format");
  const fault = yield* faultOf(isFormatCurrent(audit.store));
  if (fault?.code === "FORMAT_TOO_NEW") {
    audit.report({ code: "FORMAT_TOO_NEW", message: fault.message, path });
    return false;
  }
  yield* audit.check(checkFormatFile(audit, path));
  return true;
}

/** An empty file is not damage: a crash can leave one, and readers handle it. */
function* checkFormatFile(audit: Audit, path: string): Op<void> {
  const content = yield* readFile(path, MAX_RECORD_BYTES);
  if (content === "missing") return;
  if (typeof content === "string" || (content.bytes.length > 0 && !parseRecord(content.bytes))) {
    reportRecord(audit, path, "the next write replaces it");
  }
}

function reportRecord(audit: Audit, path: string, advice: string, runId?: RunId): void {
  audit.report({ code: "DAMAGED_RECORD", message: `${quote(path)} cannot be understood; ${advice}`, path, runId });
}

export function* checkSetting(audit: Audit, reading: Op<unknown>): Op<void> {
  const fault = yield* faultOf(reading);
  if (isStoreError(fault, "CONFIG_INVALID"))
    audit.report({ code: "CONFIG_INVALID", message: fault.message, path: fault.path });
  else if (fault) throw fault;
}

export function* checkConfig(audit: Audit): Op<void> {
  yield* checkSetting(audit, getRetention(audit.store));
  yield* checkSetting(audit, readLimits(audit.store));
}

function* hasMismatchedLog(store: Store, id: RunId): Op<boolean> {
  const claim = yield* claimOn(store, id);
  const reading = claim?.verdict.ownerIsGone ? yield* findRun(store, id) : undefined;
  return reading?.state === "found" && reading.log?.state === "mismatched";
}

export function* checkClaim(audit: Audit, runId: RunId): Op<void> {
  if (!audit.entries.has(runId)) return;
  const { store, sweep } = audit;
  const claim = resourcePath(store, "claim", runId);
  const log = resourcePath(store, "log", runId);
  const files = (audit.runs.get(runId) ?? []).map((dir) => runPath(store, dir, runId));
  const paths = [claim, log, ...files];
  const name = `the run ${quote(runId)}`;
  if (yield* audit.ifUnchanged(runId, paths, hasMismatchedLog(store, runId))) {
    const message = `${name} has checkpoints in ${quote(log)} for a file that another program has since changed`;
    const problem = { code: "LOG_MISMATCH", message, path: log, runId } as const;
    function* keep(): Op<void> {
      if (yield* hasMismatchedLog(store, runId)) yield* quarantineLog(sweep.store, problem);
    }
    audit.report({ ...problem, message: `${message}; a repair sets them aside` }, () => sweep.locked(runId, keep));
  }
  const finding = yield* audit.ifUnchanged(runId, paths, unlessDamaged(inspectOwner(store, runId)));
  if (finding?.isInAttempt) {
    const message = `${name} is running, but ${finding.fate ?? "has no living owner"}; claim it to resume it, or recover it to mark it failed`;
    audit.report({ code: "ABANDONED_RUN", message, path: files[0], runId });
  } else if (finding?.run) {
    const message = `${name} has stopped, but still has the claim of an owner that is gone; a repair clears it`;
    audit.report({ code: "STALE_CLAIM", message, path: claim, runId }, () => clearClaim(audit, runId));
  }
}

/** The run's file has a finding of its own. */
export function* unlessDamaged<T>(op: Op<T>): Op<T | undefined> {
  try {
    return yield* op;
  } catch (error) {
    if (isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED")) return undefined;
    throw error;
  }
}

function* clearClaim({ sweep, options }: Audit, id: RunId): Op<void> {
  yield* recoverRun(sweep.store, id, { signal: sweep.signal, timeoutMs: options.timeoutMs }, { onlyStale: true });
}

export function* checkCancel(audit: Audit, runId: RunId): Op<void> {
  if (!audit.entries.has(runId)) return;
  const { store, sweep } = audit;
  const path = resourcePath(store, "cancel", runId);
  if ((yield* readRequest(path))?.isDamaged)
    reportRecord(audit, path, "the run will end as cancelled, so delete the file if it is no request", runId);
  if (!(yield* audit.ifUnchanged(runId, [path], withServedCancel(store, runId)))) return;
  const message = `the cancel request ${quote(path)} has been served; a repair removes it`;
  audit.report({ code: "LEFTOVER", message, path, runId }, () =>
    sweep.locked(runId, () => clearServedCancel(sweep, runId)),
  );
}

const SIDECARS = [
  ["tracked", "keepers", "the run's folders stay until you delete it, so do that once the run's processes have ended"],
  ["spaces", "workspaces", "ask for each shared workspace of the run again, which writes it anew"],
] as const;

export function* checkSidecars(audit: Audit, id: RunId): Op<void> {
  for (const [kind, field, advice] of SIDECARS) {
    const sidecar = yield* readSidecar(audit.store, kind, id);
    if (sidecar && !Array.isArray(sidecar[field])) reportRecord(audit, resourcePath(audit.store, kind, id), advice, id);
  }
}
