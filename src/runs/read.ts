// Reading a run: choosing among its copies, and applying its checkpoints.

import { type Content, type NoContent, readFile } from "../disk/read.js";
import { quote, RunStoreError } from "../model/errors.js";
import { FLAT, type FlowDir, type RunId } from "../model/ids.js";
import { isFiniteNumber, isRecord, parseJson } from "../model/json.js";
import { logPath } from "../model/layout.js";
import { MAX_RUN_BYTES, MIB } from "../model/limits.js";
import type { Problem } from "../model/problems.js";
import { type CheckedRun, flawOf, type StoredRun } from "../model/run.js";
import type { Stat } from "../sys/calls.js";
import type { Op } from "../sys/op.js";
import { type Copy, countMoves, locate } from "./locate.js";
import { applyLog, type Log, type LogState, readLog } from "./log.js";
import type { Site } from "./site.js";

export interface Found {
  readonly state: "found";
  readonly run: StoredRun;
  readonly dir: FlowDir;
  readonly path: string;
  readonly stat: Stat;
  readonly bytes: Buffer;
  readonly log?: { readonly state: LogState; readonly bytes: number };
}

export interface Damaged {
  readonly state: "damaged";
  readonly cause: "content" | "not-a-file" | "too-large" | "other-id";
  readonly path: string;
  /** Completes the sentence "The file cannot be used: ...". */
  readonly detail: string;
  readonly otherId?: string;
}

export type Reading = Found | Damaged | { readonly state: "missing" };
const MISSING: Reading = { state: "missing" };

type Place = Pick<Copy, "dir" | "path">;

function interpret(id: RunId, { dir, path }: Place, content: Content | NoContent): Reading {
  if (content === "missing") return MISSING;
  if (typeof content === "string") {
    const detail = content === "too-large" ? `it is over ${MAX_RUN_BYTES / MIB} MiB` : "it is not a regular file";
    return { state: "damaged", cause: content, path, detail };
  }
  const parsed = parseJson(content.bytes);
  if (!parsed.ok) return { state: "damaged", cause: "content", path, detail: parsed.detail };
  const runId = isRecord(parsed.value) ? parsed.value.runId : undefined;
  if (typeof runId !== "string") return { state: "damaged", cause: "content", path, detail: "it has no runId" };
  if (runId === id) {
    return { state: "found", run: parsed.value as StoredRun, dir, path, stat: content.stat, bytes: content.bytes };
  }
  return { state: "damaged", cause: "other-id", path, detail: `it holds the run ${quote(runId)}`, otherId: runId };
}

/** Reads one file, without its checkpoints. */
export function* readCopy(id: RunId, place: Place): Op<Reading> {
  return interpret(id, place, yield* readFile(place.path, MAX_RUN_BYTES));
}

/** A flow folder's copy wins over a flat one, and otherwise the newer wins. */
export function beats(a: Found, b: Found): boolean {
  if ((a.dir === FLAT) !== (b.dir === FLAT)) return b.dir === FLAT;
  const timeOf = ({ run }: Found): number => (isFiniteNumber(run.updatedAt) ? run.updatedAt : -Infinity);
  return timeOf(a) > timeOf(b);
}

/** `log` must have been read before the files: a file is then never older than the log's base. */
export function* readBest(site: Site, id: RunId, places: readonly Place[], log: Log | undefined): Op<Reading> {
  let best: Found | undefined;
  let damaged: Damaged | undefined;
  for (const place of places) {
    const reading = yield* readCopy(id, place);
    if (reading.state === "found" && (!best || beats(reading, best))) best = reading;
    // On a case-blind disk the file of "job" answers to "Job" too. That is no damage.
    if (reading.state === "damaged" && reading.otherId?.toLowerCase() !== id.toLowerCase()) damaged ??= reading;
  }
  if (!best) return damaged ?? MISSING;
  if (damaged) site.warn({ code: "DAMAGED_RUN", message: describeDamage(damaged), path: damaged.path, runId: id });
  if (!log) return best;
  const { run, state } = applyLog(best.run, best.bytes, log);
  return { ...best, run, log: { state, bytes: log.bytes } };
}

/** The run's latest acknowledged state. Takes no lock and writes nothing. */
export function* findRun(site: Site, id: RunId): Op<Reading> {
  for (let movesBefore: number | undefined; ; ) {
    const log = yield* readLog(site, id);
    const { copies, denied } = yield* locate(site, id);
    const reading = yield* readBest(site, id, copies, log);
    if (reading.state !== "missing") return reading;
    if (denied) throw denied;
    const moves = yield* countMoves(site);
    if (moves === (movesBefore ?? 0)) return reading;
    movesBefore = moves;
  }
}

/** `findRun` for a load, which must not pass over checkpoints in silence. */
export function* findAndReport(site: Site, id: RunId): Op<Reading> {
  const first = yield* findRun(site, id);
  if (first.state !== "found" || first.log?.state !== "mismatched") return first;
  // A fold between the reading of the log and of the file looks the same, but not twice for one file.
  const again = yield* findRun(site, id);
  if (again.state === "found" && again.log?.state === "mismatched" && again.bytes.equals(first.bytes)) {
    site.warn(logMismatch(site, id));
  }
  return again;
}

export function logMismatch(site: Site, id: RunId): Problem & { path: string } {
  const message = `the run ${quote(id)} has checkpoints for a file that another program has since changed or removed`;
  return { code: "LOG_MISMATCH", message, path: logPath(site, id), runId: id };
}

export function describeDamage({ path, detail }: Pick<Damaged, "path" | "detail">): string {
  return `the run file ${quote(path)} cannot be used: ${detail}`;
}

/** The run as the typed API gives it out. A damaged one throws. */
export function checkedRun(id: RunId, reading: Reading): CheckedRun | undefined {
  if (reading.state === "missing") return undefined;
  const detail = reading.state === "damaged" ? reading.detail : flawOf(reading.run);
  if (detail === undefined) return (reading as Found).run as CheckedRun;
  const code = reading.state === "damaged" && reading.cause === "too-large" ? "LIMIT_EXCEEDED" : "RUN_DAMAGED";
  throw new RunStoreError(code, describeDamage({ path: reading.path, detail }), { path: reading.path, runId: id });
}
