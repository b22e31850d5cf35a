import type { Command } from "commander";
import type { PruneResult, Removal } from "../../index.js";
import { addCaution, addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT, hasCode, messageOf, misuse } from "../failure.js";
import { addFilters, type Filters, hasFilters, queryOf, whyNoRuns } from "../filters.js";
import { findIds } from "../find.js";
import { withProgress } from "../progress.js";
import { nameRuns, printRemovals } from "../removals.js";
import { confirm, note } from "../terminal.js";

interface Options extends Filters, Caution {
  force?: boolean;
}

/** Oldest first. */
async function matching({ store, options }: Context<Options>): Promise<string[]> {
  const { runs } = await store.listRuns({ ...queryOf(options), limit: 0 });
  return runs.map(({ runId }) => runId).reverse();
}

async function removeOne({ store, options, signal }: Context<Options>, runId: string): Promise<Removal> {
  try {
    return await store.deleteRun(runId, { force: options.force, dryRun: options.dryRun, signal });
  } catch (error) {
    if (!hasCode(error, "LOCK_TIMEOUT", "UNSAFE_PATH")) throw error;
    return { removed: false, reason: error.code === "LOCK_TIMEOUT" ? "locked" : "unknown", detail: messageOf(error) };
  }
}

function removeAll(context: Context<Options>, ids: readonly string[]): Promise<PruneResult> {
  return withProgress(context.options.dryRun ? "Checking" : "Removing", async (onProgress) => {
    const result: PruneResult = { removed: [], kept: [] };
    for (const [slot, runId] of ids.entries()) {
      const removal = await removeOne(context, runId);
      if (removal.removed) result.removed.push(runId);
      else result.kept.push({ runId, reason: removal.reason, detail: removal.detail });
      onProgress?.({ done: slot + 1, total: ids.length });
    }
    return result;
  });
}

async function rm(context: Context<Options>): Promise<void> {
  const { store, place, options, args } = context;
  const byFilter = hasFilters(options);
  if (byFilter === args.length > 0)
    throw misuse("give either ids or filters such as --flow", "See: runstore rm --help");
  let ids = byFilter ? await matching(context) : await findIds(store, args);
  if (ids.length === 0 && !options.json) return note(await whyNoRuns(store, place.name, options, queryOf(options)));

  // A part of an id is confirmed too: once "job-1" is gone, it is a part of "job-10".
  const isNamedInFull = ids.length === 1 && ids[0] === args[0];
  if (ids.length > 0 && !isNamedInFull && !options.yes && !options.dryRun) {
    if (!(await confirm(`remove ${nameRuns(ids)} from ${place.name}`))) {
      process.exitCode = EXIT.no;
      return;
    }
    // The question may have stood for a long time.
    const still = new Set(byFilter ? await matching(context) : ids);
    ids = ids.filter((runId) => still.has(runId));
  }
  const result = await removeAll(context, ids);
  if (result.kept.length > 0 && !options.dryRun) process.exitCode = EXIT.no;
  await printRemovals(result, options);
  const forcible = result.kept.some(({ reason }) => ["pinned", "running", "uncommitted", "damaged"].includes(reason));
  if (forcible && !options.force && !options.json)
    note("With --force, rm also takes pinned, ownerless and damaged runs.");
}

export function addRm(program: Command): void {
  const command = addCommand(program, "rm [id...]", "remove runs with their outputs, events and workspaces", [
    ["rm release-my34y1du-266b86", "one run, named in full, goes without a question"],
    ["rm --flow nightly --until 30d --dry-run", "what would go of the nightly runs older than 30 days"],
  ]);
  addCaution(addFilters(command.alias("remove").alias("delete"), { deletes: true }))
    .option("-f, --force", "also a run that is pinned, damaged, or running with no living owner, and uncommitted work")
    .action(onStore(unlessDry, rm));
}
