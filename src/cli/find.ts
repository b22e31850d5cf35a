// From what was typed to a run's id.

import { hasCode } from "../admin/errors.js";
import { count } from "../admin/format.js";
import type { Run, RunStore, RunSummary } from "../index.js";
import { Failure, misuse } from "./failure.js";
import { withProgress } from "./progress.js";
import { interruption } from "./terminal.js";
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

/** A whole id wins. Otherwise it takes any part of one, in any letter case, that only one run has. */
export async function findId(store: RunStore, typed: string): Promise<string> {
  const part = typed.trim();
  if (part === "") throw misuse("the run's id is empty");
  if (await exists(store, part)) return part;
  const lower = part.toLowerCase();
  const found = { whole: [] as string[], exact: [] as string[], loose: [] as string[] };
  await withProgress("Looking for the run", async () => {
    for await (const { runId } of store.scanRuns({ orderBy: "createdAt", signal: interruption.signal })) {
      if (!runId.toLowerCase().includes(lower)) continue;
      found.loose.push(runId);
      if (runId.length === part.length) found.whole.push(runId);
      if (runId.includes(part)) found.exact.push(runId);
    }
  });
  const unique = [found.whole, found.loose, found.exact].find((ids) => ids.length === 1)?.[0];
  if (unique !== undefined) return unique;
  const { loose } = found;
  if (loose.length === 0)
    throw new Failure("RUN_NOT_FOUND", `no run has ${json(part)} in its id`, ["See: runstore ls"]);
  const more = loose.length > MAX_CANDIDATES ? [`and ${count(loose.length - MAX_CANDIDATES)} more`] : [];
  const list = [...loose.slice(0, MAX_CANDIDATES), ...more].map((line) => `  ${line}`);
  throw misuse(`${json(part)} is ambiguous: ${count(loose.length)} runs have it in their id`, ...list);
}

/** All are found before any is acted on, so that a slip in the last leaves the first alone. */
export async function findIds(store: RunStore, typed: readonly string[]): Promise<string[]> {
  const ids = new Set<string>();
  for (const part of typed) ids.add(await findId(store, part));
  return [...ids];
}

export async function findRun(store: RunStore, typed = ""): Promise<Run> {
  const runId = await findId(store, typed);
  const run = await store.loadRun(runId);
  return run ?? justRemoved(runId);
}

export async function findSummary(store: RunStore, typed = ""): Promise<RunSummary> {
  const runId = await findId(store, typed);
  return (await store.getSummary(runId)) ?? justRemoved(runId);
}

function justRemoved(runId: string): never {
  throw new Failure("RUN_NOT_FOUND", `the run ${json(runId)} has just been removed`);
}
