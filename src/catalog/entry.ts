// One run's line in the index. Anyone may have written it, so it is validated before any part of it is used.
import { stampOf } from "../disk/read.js";
import { checksum } from "../model/hash.js";
import { FLAT, type FlowDir, isFlowDir, isRunId, type RunId } from "../model/ids.js";
import { isFiniteNumber, isRecord } from "../model/json.js";
import { canLieIn } from "../model/layout.js";
import { MAX_INDEXED_TEXT_LENGTH } from "../model/limits.js";
import { labelsFault, type RunSummary, type Status, type StoredRun } from "../model/run.js";
import type { Stat } from "../sys/calls.js";

export interface Entry extends RunSummary {
  readonly runId: RunId;
  readonly dir: FlowDir;
  /** These three are for taskflow's listing. */
  readonly cwd: string | undefined;
  readonly host: string | undefined;
  readonly packageVersion: string | undefined;
  /** Ties the summary to one version of the file, so that a look at the file's metadata can confirm it. */
  check: number | undefined;
  /** How much of the run's checkpoint log this entry reflects. Undefined if the run has no log. */
  logBytes: number | undefined;
}

const MAX_NOTE_LENGTH = 256;

function text(value: unknown, maxLength: number): string | undefined {
  return typeof value === "string" && value.length <= maxLength ? value : undefined;
}

/** Only `updatedAt` is required. Other fields that cannot be indexed are left out, so that the run is still listed. */
function build(runId: RunId, dir: FlowDir, fields: Record<string, unknown>): Entry | undefined {
  const { updatedAt, createdAt, labels, pinned } = fields;
  if (!isFiniteNumber(updatedAt)) return undefined;
  return {
    runId,
    flowName: text(fields.flowName, MAX_INDEXED_TEXT_LENGTH) ?? dir,
    status: (text(fields.status, MAX_NOTE_LENGTH) ?? "") as Status,
    createdAt: isFiniteNumber(createdAt) ? createdAt : updatedAt,
    updatedAt,
    parentRunId: text(fields.parentRunId, MAX_INDEXED_TEXT_LENGTH),
    labels: labels && !labelsFault(labels) ? { ...(labels as Record<string, string>) } : undefined,
    // A pin typed as "yes" or 1 still protects its run.
    pinned: pinned === undefined || pinned === null ? undefined : Boolean(pinned),
    dir,
    cwd: text(fields.cwd, MAX_INDEXED_TEXT_LENGTH),
    host: text(fields.host, MAX_NOTE_LENGTH),
    packageVersion: text(fields.packageVersion, MAX_NOTE_LENGTH),
    check: undefined,
    logBytes: undefined,
  };
}

function checkOf(entry: Entry, stat: Stat): number {
  const { runId, dir, flowName, status, createdAt, updatedAt, parentRunId, pinned, labels } = entry;
  const facts = `${runId} ${dir} ${flowName} ${status} ${createdAt} ${updatedAt} ${parentRunId} ${pinned}`;
  // 31 bits, which V8 stores without an allocation.
  return checksum(`${stampOf(stat)} ${facts} ${labels && JSON.stringify(labels)}`) >>> 1;
}

/** Undefined if the run has no numeric `updatedAt`, and so no place in a listing. */
export function entryOf(run: StoredRun, dir: FlowDir, stat: Stat | undefined, logBytes?: number): Entry | undefined {
  const entry = build(run.runId, dir, run);
  if (entry) {
    entry.check = stat && checkOf(entry, stat);
    entry.logBytes = logBytes;
  }
  return entry;
}

/** Whether the entry was made from exactly this version of the file. */
export function describes(entry: Entry | undefined, dir: FlowDir, stat: Stat): entry is Entry {
  return entry?.check !== undefined && entry.dir === dir && entry.check === checkOf(entry, stat);
}

/** The validator. An entry's path can only be its own run's file, in the root or in a plainly named folder. */
export function parseEntry(value: unknown): Entry | undefined {
  if (!isRecord(value)) return undefined;
  const { runId, relPath, check } = value;
  if (!isRunId(runId) || typeof relPath !== "string") return undefined;
  const slash = relPath.indexOf("/");
  const dir = slash < 0 ? FLAT : relPath.slice(0, slash);
  if (slash >= 0 && !isFlowDir(dir)) return undefined;
  if (relPath.slice(slash + 1) !== `${runId}.json` || !canLieIn(dir as FlowDir, runId)) return undefined;
  const entry = build(runId, shared(dir as FlowDir), value);
  if (entry && typeof check === "number") entry.check = check;
  return entry;
}

const knownDirs = new Map<FlowDir, FlowDir>();

/** A slice keeps its whole source string alive, so entries share one copy of each folder's name. */
function shared(dir: FlowDir): FlowDir {
  const known = knownDirs.get(dir);
  if (known !== undefined) return known;
  if (knownDirs.size >= 1024) knownDirs.clear();
  knownDirs.set(dir, dir);
  return dir;
}

/** `runId` and `updatedAt` come first, so that a compaction can order lines without parsing them. */
export function encodeEntry(entry: Entry): string {
  const { runId, updatedAt, flowName, cwd, status, createdAt, dir, host, packageVersion } = entry;
  const { parentRunId, labels, pinned, check } = entry;
  const relPath = dir === FLAT ? `${runId}.json` : `${dir}/${runId}.json`;
  return JSON.stringify({
    runId,
    updatedAt,
    flowName,
    cwd,
    status,
    createdAt,
    relPath,
    host,
    packageVersion,
    parentRunId,
    labels,
    pinned,
    check,
  });
}
