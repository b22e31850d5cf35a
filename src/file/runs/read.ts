// Reading a run: choosing among its copies, and applying its checkpoints.

import { isFiniteNumber, isRecord, parseJson } from "../../core/data/json.js";
import { quote, RunStoreError } from "../../core/errors.js";
import { FLAT, type FlowDir, MAX_RUN_BYTES, MIB, type Problem, type RunId } from "../../core/index.js";
import { hasTypes, reviveRun } from "../../core/runs/encode.js";
import { type CheckedRun, type StoredRun, whyInvalid } from "../../core/runs/run.js";
import { type Context, listRoot } from "../context.js";
import { type Content, type NoContent, readFile } from "../fs/index.js";
import { runPath } from "../layout.js";
import { resourcePath } from "../resources.js";
import type { Op, Stat } from "../sys/index.js";
import { type Copy, countMoves, currentLocations, lookUp, rememberedDir, search } from "./locate.js";
import { applyLog, type Log, type LogState, readLog } from "./log.js";

export interface Found {
  readonly state: "found";
  readonly run: StoredRun;
  /** Whether the file holds typed values. */
  readonly isTyped: boolean;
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

type RunLocation = Pick<Copy, "dir" | "path">;

function interpret(id: RunId, { dir, path }: RunLocation, content: Content | NoContent): Reading {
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
    const json = parsed.value as StoredRun;
    const isTyped = hasTypes(json);
    return { state: "found", run: reviveRun(json), isTyped, dir, path, stat: content.stat, bytes: content.bytes };
  }
  return { state: "damaged", cause: "other-id", path, detail: `it holds the run ${quote(runId)}`, otherId: runId };
}

/** Reads one file, without its checkpoints. */
export function* readCopy(id: RunId, location: RunLocation): Op<Reading> {
  return interpret(id, location, yield* readFile(location.path, MAX_RUN_BYTES));
}

/** A flow folder's copy wins over a flat one, and otherwise the newer wins. */
export function beats(a: Found, b: Found): boolean {
  if ((a.dir === FLAT) !== (b.dir === FLAT)) return b.dir === FLAT;
  const timeOf = ({ run }: Found): number => (isFiniteNumber(run.updatedAt) ? run.updatedAt : -Infinity);
  return timeOf(a) > timeOf(b);
}

/** `log` must have been read before the files: a file is then never older than the log's base. */
export function* readBest(
  store: Context,
  id: RunId,
  locations: readonly RunLocation[],
  log: Log | undefined,
): Op<Reading> {
  let best: Found | undefined;
  let damaged: Damaged | undefined;
  for (const location of locations) {
    const reading = yield* readCopy(id, location);
    if (reading.state === "found" && (!best || beats(reading, best))) best = reading;
    // On a case-blind disk the file of "job" answers to "Job" too. That is no damage.
    if (reading.state === "damaged" && reading.otherId?.toLowerCase() !== id.toLowerCase()) damaged ??= reading;
  }
  if (!best) return damaged ?? MISSING;
  if (damaged) store.warn({ code: "DAMAGED_RUN", message: describeDamage(damaged), path: damaged.path, runId: id });
  return withLog(store, best, log);
}

function withLog(store: Context, best: Found, log: Log | undefined): Found {
  store.known.noteSound(best.run, best.stat);
  if (!log) return best;
  const { run, state } = applyLog(best.run, best.bytes, log);
  return { ...best, run, log: { state, bytes: log.bytes } };
}

/** The run's latest acknowledged state. Takes no lock and writes nothing. */
export function* findRun(store: Context, id: RunId): Op<Reading> {
  for (;;) {
    const listing = yield* listRoot(store);
    if (!listing.exists) return MISSING;
    const locations = yield* currentLocations(store, listing);
    const log = yield* readLog(store, id);
    const dir = rememberedDir(id, listing, locations);
    const remembered = dir === undefined ? MISSING : yield* readCopy(id, { dir, path: runPath(store, dir, id) });
    if (remembered.state === "found") return withLog(store, remembered, log);

    const { copies, denied } = yield* search(store, id, locations);
    const reading = yield* readBest(store, id, copies, log);
    if (reading.state !== "missing") return reading;
    if (denied) throw denied;
    if ((yield* countMoves(store)) === locations.moves) return reading;
  }
}

/** The store's own fields of a run, without its checkpoints. A file is parsed only once for each version. */
export function* findHead(store: Context, id: RunId): Op<CheckedRun | undefined> {
  const listing = yield* listRoot(store);
  const [only, second] = listing.exists
    ? (yield* lookUp(store, id, listing, yield* currentLocations(store, listing))).copies
    : [];
  const sound = second ? undefined : store.known.soundFile(id, only?.stat);
  return sound && !whyInvalid(sound.head) ? sound.head : checkedRun(id, yield* findRun(store, id));
}

/** `findRun` for a load, which must not pass over checkpoints in silence. */
export function* findAndReport(store: Context, id: RunId): Op<Reading> {
  const first = yield* findRun(store, id);
  if (first.state !== "found" || first.log?.state !== "mismatched") return first;
  // A fold between the reading of the log and of the file looks the same, but not twice for one file.
  const again = yield* findRun(store, id);
  if (again.state === "found" && again.log?.state === "mismatched" && again.bytes.equals(first.bytes)) {
    store.warn(logMismatch(store, id));
  }
  return again;
}

export function logMismatch(store: Context, id: RunId): Problem & { path: string; runId: RunId } {
  const message = `the run ${quote(id)} has checkpoints for a file that another program has since changed or removed`;
  return { code: "LOG_MISMATCH", message, path: resourcePath(store, "log", id), runId: id };
}

export function describeDamage({ path, detail }: Pick<Damaged, "path" | "detail">): string {
  return `the run file ${quote(path)} cannot be used: ${detail}`;
}

/** The run as the typed API gives it out. A damaged one throws. */
export function checkedRun(id: RunId, reading: Reading): CheckedRun | undefined {
  if (reading.state === "missing") return undefined;
  const detail = reading.state === "damaged" ? reading.detail : whyInvalid(reading.run);
  if (detail === undefined) return (reading as Found).run as CheckedRun;
  const code = reading.state === "damaged" && reading.cause === "too-large" ? "LIMIT_EXCEEDED" : "RUN_DAMAGED";
  throw new RunStoreError(code, describeDamage({ path: reading.path, detail }), { path: reading.path, runId: id });
}
