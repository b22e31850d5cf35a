// From what was typed to a run's id.

import { hasCode } from "../admin/errors.js";
import { count } from "../admin/format.js";
import type { Run, RunStore, RunSummary } from "../index.js";
import type { Caution } from "./command.js";
import { Failure, misuse } from "./failure.js";
import { withProgress } from "./progress.js";
import { ask, canAsk, interruption } from "./terminal.js";
import { json } from "./text.js";

const MAX_CANDIDATES = 10;

/** A damaged run is in no listing, but it is there. */
export async function exists(store: RunStore, runId: string): Promise<boolean> {
  try {
    return (await store.loadRun(runId)) !== undefined;
  } catch (error) {
    if (hasCode(error, "INVALID_ARGUMENT")) return false;
    if (hasCode(error, "RUN_DAMAGED", "LIMIT_EXCEEDED")) return true;
    throw error;
  }
}

/** The ids that have this text in any letter case, and the one that it stands for if that is clear. */
async function idsWith(store: RunStore, part: string): Promise<{ all: string[]; unique?: string }> {
  const lower = part.toLowerCase();
  const all: string[] = [];
  await withProgress("Looking for the run", async () => {
    for await (const { runId } of store.scanRuns({ orderBy: "createdAt", signal: interruption.signal })) {
      if (runId.toLowerCase().includes(lower)) all.push(runId);
    }
  });
  const whole = all.filter((runId) => runId.length === part.length);
  const exact = all.filter((runId) => runId.includes(part));
  return { all, unique: [whole, all, exact].find((ids) => ids.length === 1)?.[0] };
}

function candidates(ids: readonly string[]): string[] {
  const more = ids.length > MAX_CANDIDATES ? [`and ${count(ids.length - MAX_CANDIDATES)} more`] : [];
  return [...ids.slice(0, MAX_CANDIDATES), ...more].map((line) => `  ${line}`);
}

/** For a command that only looks. A whole id wins, and otherwise any part of one that only one run has. */
export async function findId(store: RunStore, typed: string): Promise<string> {
  const part = typed.trim();
  if (part === "") throw misuse("the run's id is empty");
  if (await exists(store, part)) return part;
  const { all, unique } = await idsWith(store, part);
  if (unique !== undefined) return unique;
  if (all.length === 0) throw new Failure("RUN_NOT_FOUND", `no run has ${json(part)} in its id`, ["See: runstore ls"]);
  throw misuse(`${json(part)} is ambiguous: ${count(all.length)} runs have it in their id`, ...candidates(all));
}

/**
 * For a command that changes something. Once "job-1" is gone it is a part of "job-10", so a part of an id counts only
 * if a person confirms which run it is.
 */
export async function findTarget(store: RunStore, typed: string, { yes, dryRun }: Caution = {}): Promise<string> {
  const part = typed.trim();
  if (dryRun || part === "") return findId(store, part);
  if (await exists(store, part)) return part;
  if (yes || !canAsk()) {
    const { all } = await idsWith(store, part);
    const hints = all.length > 0 ? ["A change needs the whole id. These have it as a part:", ...candidates(all)] : [];
    throw new Failure("RUN_NOT_FOUND", `there is no run ${json(part)}`, hints);
  }
  const runId = await findId(store, part);
  if (await ask(`No run has the id ${json(part)}. Go ahead with ${runId}?`)) return runId;
  throw new Failure("CONDITION_FAILED", "nothing was changed");
}

/** All are found before any is acted on, so that a slip in the last leaves the first alone. */
export async function findTargets(store: RunStore, typed: readonly string[], caution?: Caution): Promise<string[]> {
  const ids = new Set<string>();
  for (const part of typed) ids.add(await findTarget(store, part, caution));
  return [...ids];
}

export async function findRun(store: RunStore, typed = ""): Promise<Run> {
  const runId = await findId(store, typed);
  const run = await store.loadRun(runId);
  return run ?? justRemoved(runId);
}

/** Of a run that has been found. */
export async function summaryOf(store: RunStore, runId: string): Promise<RunSummary> {
  return (await store.getSummary(runId)) ?? justRemoved(runId);
}

function justRemoved(runId: string): never {
  throw new Failure("RUN_NOT_FOUND", `the run ${json(runId)} has just been removed`);
}
