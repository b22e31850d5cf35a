import type { Command } from "commander";
import { isSparedByRemoval, removeRun } from "../../admin/actions.js";
import type { PruneResult, Removal } from "../../index.js";
import { addCaution, addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT } from "../failure.js";
import { addFilters, type Filters } from "../filters.js";
import { withProgress } from "../progress.js";
import { nameRuns, printRemovals } from "../removals.js";
import { chooseTargets, type Targets } from "../targets.js";
import { note } from "../terminal.js";

interface Options extends Filters, Caution {
  force?: boolean;
}

async function removeAll(context: Context<Options>, { ids, selection, spared }: Targets): Promise<PruneResult> {
  const { store, options, signal } = context;
  const { force, dryRun } = options;
  const removed = new Set<string>();
  const refusals = new Map<string, Extract<Removal, { removed: false }>>();
  await withProgress(dryRun ? "Checking" : "Removing", async (onProgress) => {
    // A child that stayed for its parent's sake may go once the parent has.
    for (let left = ids, before = -1; removed.size > before; ) {
      before = removed.size;
      for (const runId of left) {
        const removal = await removeRun(store, runId, { selection, force, dryRun, signal, gone: removed });
        refusals.delete(runId);
        if (removal.removed) removed.add(runId);
        else refusals.set(runId, removal);
        onProgress?.({ done: removed.size + refusals.size, total: ids.length });
      }
      left = selection ? left.filter((runId) => refusals.get(runId)?.reason === "in-use") : [];
    }
  });
  const kept = [
    ...[...refusals].map(([runId, { reason, detail }]) => ({ runId, reason, detail })),
    ...spared.map(({ runId, substatus }) => ({ runId, reason: "running" as const, detail: `it is ${substatus}` })),
  ];
  return { removed: [...removed], kept };
}

async function rm(context: Context<Options>): Promise<void> {
  const { place, options, args } = context;
  const targets = await chooseTargets(context, {
    command: "rm",
    question: (ids) => (args.length === 1 ? undefined : `remove ${nameRuns(ids)} from ${place.name}`),
    isSpared: (run, selection) => isSparedByRemoval(run, { selection, force: options.force }),
  });
  if (!targets) return;
  const result = await removeAll(context, targets);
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
  addCaution(addFilters(command.alias("remove").alias("delete"), { changes: true }))
    .option(
      "-f, --force",
      "also a run that is pinned, queued, waiting, damaged, or running with no living owner, and uncommitted work",
    )
    .action(onStore(unlessDry, rm));
}
