// One run's line in the index. Anyone may have written it, so it is validated before any part of it is used.

import { checksum, quickHash } from "../../core/data/hash.js";
import { isFiniteNumber, isRecord } from "../../core/data/json.js";
import { FLAT, type FlowDir, isFlowDir, isRunId, MAX_INDEXED_TEXT_LENGTH, type RunId } from "../../core/index.js";
import { STATE_KEY } from "../../core/queue/state.js";
import type { Status, StoredRun } from "../../core/runs/run.js";
import {
  LISTED_FIELDS,
  optionalFieldsOf,
  type QueuePlace,
  type RunSummary,
  SUMMARY_FIELDS,
  textUpTo,
  withOptionalFields,
} from "../../core/runs/summary.js";
import { stampOf } from "../fs/index.js";
import { canLieIn } from "../layout.js";
import type { Stat } from "../sys/index.js";

export interface Entry extends RunSummary {
  readonly runId: RunId;
  readonly dir: FlowDir;
  /** For the cursors of pages. */
  readonly idHash: number;
  readonly place?: QueuePlace;
  readonly hasKey?: true;
  /** These three are for taskflow's listing. */
  readonly cwd: string | undefined;
  readonly host: string | undefined;
  readonly packageVersion: string | undefined;
  /** Ties the summary to one version of the file, so that a look at the file's metadata can confirm it. */
  check: number | undefined;
  /** How much of the run's checkpoint log this entry reflects. Undefined if the run has no log. */
  logBytes: number | undefined;
  /** The file was found in a folder, and no writer has put it into the index. Taskflow would never remove it. */
  unlisted?: true;
  /** The run has a `cwd`, as all of taskflow's have, but is another program's. */
  foreign?: true;
}

const MAX_NOTE_LENGTH = 256;

/** Only `updatedAt` is required. Other fields that cannot be indexed are left out, so that the run is still listed. */
function build(runId: RunId, dir: FlowDir, fields: Record<string, unknown>, optional: object): Entry | undefined {
  const { updatedAt, createdAt } = fields;
  if (!isFiniteNumber(updatedAt)) return undefined;
  const entry: Entry = {
    runId,
    flowName: textUpTo(MAX_INDEXED_TEXT_LENGTH, fields.flowName) ?? dir,
    status: (textUpTo(MAX_NOTE_LENGTH, fields.status) ?? "") as Status,
    createdAt: isFiniteNumber(createdAt) ? createdAt : updatedAt,
    updatedAt,
    dir,
    idHash: quickHash(runId),
    cwd: textUpTo(MAX_INDEXED_TEXT_LENGTH, fields.cwd),
    host: textUpTo(MAX_NOTE_LENGTH, fields.host),
    packageVersion: textUpTo(MAX_NOTE_LENGTH, fields.packageVersion),
    check: undefined,
    logBytes: undefined,
  };
  return withOptionalFields(entry, optional, SUMMARY_FIELDS);
}

/** The optional fields that are set, as text. */
export function optionalText(entry: Entry): string {
  let text = "";
  for (const field of SUMMARY_FIELDS) if (entry[field] !== undefined) text += `${field}${JSON.stringify(entry[field])}`;
  return text;
}

function checkOf(entry: Entry, stat: Stat): number {
  const { runId, dir, flowName, status, createdAt, updatedAt, cwd = "" } = entry;
  const facts = `${runId} ${dir} ${flowName} ${status} ${createdAt} ${updatedAt} ${cwd}${optionalText(entry)}`;
  // 31 bits, which V8 stores without an allocation.
  return checksum(`${stampOf(stat)} ${facts}`) >>> 1;
}

/** Undefined if the run has no numeric `updatedAt`, and so no place in a listing. */
export function entryOf(run: StoredRun, dir: FlowDir, stat: Stat | undefined, logBytes?: number): Entry | undefined {
  const entry = build(run.runId, dir, run, optionalFieldsOf(run));
  if (entry) {
    entry.check = stat && checkOf(entry, stat);
    entry.logBytes = logBytes;
    // Who wrote the file is unknown here, so its fields have to tell.
    noteWriter(entry, isRecord(run.def) && !(STATE_KEY in run));
  }
  return entry;
}

export function noteWriter(entry: Entry, isTaskflow: boolean): void {
  if (entry.cwd !== undefined) entry.foreign = isTaskflow ? undefined : true;
}

export const isTaskflows = ({ cwd, foreign }: Entry): boolean => cwd !== undefined && !foreign;

/** The entry after checkpoints that changed these fields of its run. */
export function relisted(entry: Entry, changed: Record<string, unknown>): Entry {
  const given = optionalFieldsOf({ status: entry.status, flowName: entry.flowName, ...changed }) as Record<
    string,
    unknown
  >;
  const optional: Record<string, unknown> = { ...entry };
  for (const field of SUMMARY_FIELDS)
    if ((LISTED_FIELDS.includes(field) ? field : STATE_KEY) in changed) optional[field] = given[field];
  return Object.assign(build(entry.runId, entry.dir, optional, optional) ?? entry, { check: entry.check });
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
  const entry = build(runId, shared(dir as FlowDir), value, value);
  if (entry && typeof check === "number") entry.check = check;
  if (entry && value.unlisted === true) entry.unlisted = true;
  if (entry && value.foreign === true) entry.foreign = true;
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

  const relPath = dir === FLAT ? `${runId}.json` : `${dir}/${runId}.json`;
  const line: Record<string, unknown> = {
    runId,
    updatedAt,
    flowName,
    cwd,
    status,
    createdAt,
    relPath,
    host,
    packageVersion,
  };
  for (const field of SUMMARY_FIELDS) line[field] = entry[field];
  line.unlisted = entry.unlisted;
  line.foreign = entry.foreign;
  line.check = entry.check;
  return JSON.stringify(line);
}
