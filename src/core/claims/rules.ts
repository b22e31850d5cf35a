// The rules of a claimed run's life, whatever stores it.

import { capture, type OnLoss } from "../data/encode.js";
import { isRecord } from "../data/json.js";
import { invalid, quote, RunStoreError } from "../errors.js";
import type { RunId } from "../ids.js";
import { MIB } from "../limits.js";
import type { WaitOptions } from "../options.js";
import { CLAIMED_RUN, GIVEN_RUN } from "../runs/encode.js";
import {
  asData,
  type CheckedRun,
  type Run,
  type RunInput,
  type SaveRequest,
  type Status,
  type StoredRun,
  saveRequest,
} from "../runs/run.js";

export interface ClaimOptions<R extends Run = Run> extends WaitOptions {
  /** The run's first state, used if there is no such run yet. Its status is always saved as `running`. */
  create?: { [K in keyof RunInput<R> as K extends "status" ? never : K]: RunInput<R>[K] } & { status?: Status };
}

export interface RecoverOptions extends WaitOptions {
  /** Only says which runs would be recovered. */
  dryRun?: boolean;
}

/** The process that has claimed a run. */
export interface RunOwner {
  pid: number;
  /** Missing, like `claimedAt`, for one of taskflow's detached workers. */
  host?: string;
  claimedAt?: number;
  /** False once it is proven dead or its lease has run out. */
  alive: boolean;
}

const MAX_REASON_LENGTH = 4096;

export interface ClaimRequest {
  /** The run to make if there is none. It shares nothing with the caller's objects. */
  readonly create?: SaveRequest;
}

export function claimRequest(id: RunId, options: { create?: unknown }, onLoss?: OnLoss): ClaimRequest {
  if (options.create === undefined) return {};
  const create = asData(options.create);
  if (!isRecord(create)) throw invalid("create", "an object", create);
  if (create.runId !== undefined && create.runId !== id) throw invalid("create.runId", quote(id), create.runId);
  const request = saveRequest(Object.assign({ runId: id, ...create }, { runId: id, status: "running" }), {});
  return { create: { ...request, run: capture(request.run, GIVEN_RUN, onLoss).data as CheckedRun } };
}

/** The state that a claim starts from. An `error` belongs to the attempt that has ended. */
export function resumed(run: CheckedRun, now: number): CheckedRun {
  if (run.status === "completed") {
    const message = `the run ${quote(run.runId)} is completed; to run it again, save it with another status first`;
    throw new RunStoreError("RUN_COMPLETED", message, { runId: run.runId });
  }
  const next: CheckedRun = { ...run, status: "running", updatedAt: now };
  if (run.status !== "running") delete next.error;
  return next;
}

/**
 * Whether patches of this size may wait beside the run. They are folded in once they outgrow both it and 1 MiB, which
 * keeps the bytes written linear. Near the size limit every checkpoint folds, so that the limit refuses it in time.
 * `runBytes` is the run's indented size, and `padding` what indenting adds to the patches.
 */
export function logHasRoom(logBytes: number, padding: number, runBytes: number): boolean {
  return logBytes <= Math.max(MIB, runBytes) && runBytes + logBytes + padding <= CLAIMED_RUN.maxBytes;
}

export function recovered(run: CheckedRun, owner: string, now: number): CheckedRun {
  return { ...run, status: "failed", error: `recovered after its owner died: ${owner}`, updatedAt: now };
}

export function checkFinalStatus(status: unknown): Status {
  if (status === "completed" || status === "failed" || status === "paused" || status === "blocked") return status;
  throw invalid("the final status", "completed, failed, paused or blocked", status);
}

export function checkReason(reason: unknown): string | undefined {
  if (reason === undefined || (typeof reason === "string" && reason.length <= MAX_REASON_LENGTH)) return reason;
  throw invalid("reason", `a string of up to ${MAX_REASON_LENGTH} characters`, reason);
}

/** A request waits for the next claim, if the run can have one. */
export function canBeCancelled(run: StoredRun | undefined): boolean {
  return run?.status !== "completed";
}
