import type { Command } from "commander";
import { isSparedByRetry, retryRun } from "../../admin/actions.js";
import { addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT } from "../failure.js";
import { addFilters, type Filters } from "../filters.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { aligned, type Cell } from "../table.js";
import { chooseTargets } from "../targets.js";
import { print, printJson } from "../terminal.js";
import { safe } from "../text.js";

type Options = Filters & Caution;

async function retry(context: Context<Options>): Promise<void> {
  const { store, options, args, signal } = context;
  const question = (ids: readonly string[]) => (args.length > 0 ? undefined : `queue ${nameRuns(ids)} again`);
  const targets = await chooseTargets(context, { command: "retry", question, isSpared: isSparedByRetry });
  if (!targets) return;
  const { ids, selection, spared } = targets;
  const queued = [] as string[];
  const kept = [] as { runId: string; detail: string }[];
  await withProgress("Queueing", async (onProgress) => {
    for (const runId of ids) {
      const detail = await retryRun(store, runId, { selection, dryRun: options.dryRun, signal });
      if (detail === undefined) queued.push(runId);
      else kept.push({ runId, detail });
      onProgress?.({ done: queued.length + kept.length, total: ids.length });
    }
  });
  const { dryRun = false } = options;
  if (kept.length > 0 && !dryRun) process.exitCode = EXIT.no;
  for (const { runId, substatus } of spared) {
    kept.push({ runId, detail: `it is ${substatus}; to retry it, give its id or --status ${substatus}` });
  }
  if (options.json) return printJson({ queued, kept, dryRun });
  const rows = [
    ...queued.map((runId): Cell[] => [[dryRun ? "would queue" : "queued", "green"], runId]),
    ...kept.map(({ runId, detail }): Cell[] => [[dryRun ? "would leave" : "left", "yellow"], runId, safe(detail)]),
  ];
  await print(await aligned(rows));
}

export function addRetry(program: Command): void {
  const command = addCommand(program, "retry [id...]", "queue stopped runs again, or end a queued run's delay", [
    ["retry 266b86", "it keeps its checkpoints, and has all its attempts again"],
    ["retry --status crashed --since 1h", "what an outage took"],
  ]);
  addFilters(command, { changes: true })
    .option("--dry-run", "only show what would be queued")
    .option("-y, --yes", "do not ask first")
    .action(onStore(unlessDry, retry));
}
