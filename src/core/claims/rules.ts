// The rules of a claimed run's life, whatever stores it.

import { clone } from "../data/encode.js";
import { isRecord } from "../data/json.js";
import { invalid, quote, RunStoreError } from "../errors.js";
import type { RunId } from "../ids.js";
import { MIB } from "../limits.js";
import type { WaitOptions } from "../options.js";
import { checkAmount, checkFlag, checkFunction, checkWait, isThenable } from "../options.js";
import { STATE_KEY } from "../queue/state.js";
import { CLAIMED_RUN, GIVEN_RUN, STORED_RUN } from "../runs/encode.js";
import {
  asData,
  type CheckedRun,
  type NewRun,
  type Run,
  type RunInput,
  type SaveRequest,
  type Status,
  type StoredRun,
  saveRequest,
} from "../runs/run.js";

/** Of a union of runs, the fields that all its members have. Programs that pass no more than these still compile. */
type SharedFields<R extends Run> = { [K in keyof RunInput<R> as K extends "status" ? never : K]: RunInput<R>[K] } & {
  status?: Status;
};

export interface ClaimOptions<R extends Run = Run> extends WaitOptions {
  /** The run's first state, used if there is no such run yet. Its status is always saved as `running`. */
  create?: NewRun<R> | SharedFields<R>;
  /** Sees the stored run under its lock. Unless it returns true, the call fails with CONDITION_FAILED and changes nothing. */
  if?(run: R): boolean;
}

export interface RecoverOptions extends WaitOptions {
  /** Only says which runs would be recovered. */
  dryRun?: boolean;
  /** Also fails the running runs that nobody has claimed, as after a restore. A program that only saves has such runs. */
  unowned?: boolean;
  /** With `unowned`, how long a run must have gone without a write. The default is an hour. */
  olderThanMs?: number;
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
  readonly condition?: Condition;
}

export interface RecoverRequest extends WaitOptions {
  readonly dryRun?: boolean;
  /** Set if unowned runs of this age are to be failed. */
  readonly unownedForMs?: number;
}

const DEFAULT_UNOWNED_MS = 3_600_000;
export const NO_OWNER = "nobody had claimed it";

export function recoverRequest(options: RecoverOptions = {}): RecoverRequest {
  const wait = checkWait(options, ["dryRun", "unowned", "olderThanMs"]);
  const unowned = checkFlag("unowned", options.unowned);
  const olderThanMs = checkAmount("olderThanMs", options.olderThanMs);
  if (!unowned && olderThanMs !== undefined)
    throw invalid("unowned", "true where olderThanMs is given", options.unowned);
  const unownedForMs = unowned ? (olderThanMs ?? DEFAULT_UNOWNED_MS) : undefined;
  return { ...wait, dryRun: checkFlag("dryRun", options.dryRun), unownedForMs };
}

/** A caller's `if`. */
export type Condition = (run: CheckedRun | undefined) => unknown;

export function checkConditionOption(given: unknown): Condition | undefined {
  if (given !== undefined) checkFunction("if", given);
  return given as Condition | undefined;
}

/** The caller's function gets a copy, since it may change what it is given. */
export function checkCondition(condition: Condition | undefined, run: CheckedRun | undefined): void {
  const holds = !condition || condition(run && (clone(run, STORED_RUN) as CheckedRun));
  if (isThenable(holds)) throw new RunStoreError("INVALID_ARGUMENT", "if must return true or false, not a promise");
  if (!holds) throw new RunStoreError("CONDITION_FAILED", "the run does not meet the condition, and was left as it is");
}

/** A copy that shares nothing with the caller's objects. */
export function detached(request: SaveRequest): SaveRequest {
  return { ...request, run: clone(request.run, GIVEN_RUN) as CheckedRun };
}

export function claimRequest(id: RunId, options: { create?: unknown; if?: unknown }): ClaimRequest {
  const condition = checkConditionOption(options.if);
  if (options.create === undefined) return { condition };
  const create = asData(options.create);
  if (!isRecord(create)) throw invalid("create", "an object", create);
  if (create.runId !== undefined && create.runId !== id) throw invalid("create.runId", quote(id), create.runId);
  // A new run has no history, even if it is made from a loaded one.
  const { [STATE_KEY]: _, ...fields } = create;
  const request = saveRequest(Object.assign({ runId: id, ...fields }, { runId: id, status: "running" }), {});
  return { create: detached(request), condition };
}

/**
 * Whether patches of this size may wait beside the run. They are folded in once they outgrow both it and 1 MiB, which
 * keeps the bytes written linear. Near the size limit every checkpoint folds, so that the limit refuses it in time.
 * `runBytes` is the run's indented size, and `padding` what indenting adds to the patches.
 */
export function logHasRoom(logBytes: number, padding: number, runBytes: number): boolean {
  return logBytes <= Math.max(MIB, runBytes) && runBytes + logBytes + padding <= CLAIMED_RUN.maxBytes;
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
