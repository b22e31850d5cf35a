import type { Command } from "commander";
import { removeRun } from "../../admin/actions.js";
import type { PruneResult, Removal } from "../../index.js";
import { addCaution, addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT } from "../failure.js";
import { addFilters, type Filters } from "../filters.js";
import { withProgress } from "../progress.js";
import { nameRuns, printRemovals } from "../removals.js";
import { chooseTargets } from "../targets.js";
import { note } from "../terminal.js";

interface Options extends Filters, Caution {
  force?: boolean;
}

/** Work that is yet to be done goes only if it was asked for: by its id, by its substatus, or with --force. */
async function spared({ store, options, args, signal }: Context<Options>): Promise<Map<string, Removal>> {
  const unnamed = (["queued", "waiting"] as const).filter((state) => !options.status?.includes(state));
  const substatus = options.force || args.length > 0 ? [] : unnamed;
  const { runs } = await store.listRuns({ substatus, limit: 0, signal });
  return new Map(
    runs.map((run) => [run.runId, { removed: false, reason: "running", detail: `it is ${run.substatus}` }]),
  );
}

async function removeAll(context: Context<Options>, ids: readonly string[]): Promise<PruneResult> {
  const { store, options, signal } = context;
  const { force, dryRun } = options;
  const refusals = await spared(context);
  return withProgress(dryRun ? "Checking" : "Removing", async (onProgress) => {
    const result: PruneResult = { removed: [], kept: [] };
    for (const [slot, runId] of ids.entries()) {
      const removal = refusals.get(runId) ?? (await removeRun(store, runId, { force, dryRun, signal }));
      if (removal.removed) result.removed.push(runId);
      else result.kept.push({ runId, reason: removal.reason, detail: removal.detail });
      onProgress?.({ done: slot + 1, total: ids.length });
    }
    return result;
  });
}

async function rm(context: Context<Options>): Promise<void> {
  const { place, options, args } = context;
  const ids = await chooseTargets(context, {
    command: "rm",
    // A part of an id is confirmed too: once "job-1" is gone, it is a part of "job-10".
    question: (ids) =>
      ids.length === 1 && ids[0] === args[0] ? undefined : `remove ${nameRuns(ids)} from ${place.name}`,
  });
  if (!ids) return;
  const result = await removeAll(context, ids);
  if (result.kept.length > 0 && !options.dryRun) process.exitCode = EXIT.no;
  await printRemovals(result, options);
  const forcible = result.kept.some(({ reason }) => ["pinned", "running", "uncommitted", "damaged"].includes(reason));
  if (forcible && !options.force && !options.json)
    note("With --force, rm also takes pinned, queued, ownerless and damaged runs.");
}

export function addRm(program: Command): void {
  const command = addCommand(program, "rm [id...]", "remove runs with their outputs, events and workspaces", [
    ["rm release-my34y1du-266b86", "one run, named in full, goes without a question"],
    ["rm --flow nightly --until 30d --dry-run", "what would go of the nightly runs older than 30 days"],
  ]);
  addCaution(addFilters(command.alias("remove").alias("delete"), { deletes: true }))
    .option(
      "-f, --force",
      "also a run that is pinned, queued, waiting, damaged, or running with no living owner, and uncommitted work",
    )
    .action(onStore(unlessDry, rm));
}
