import type { Command } from "commander";
import type { Run, RunSummary } from "../../index.js";
import { addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { dataOf } from "../condition.js";
import { EXIT, hasCode, messageOf } from "../failure.js";
import { addFilters, type Filters } from "../filters.js";
import { findSummary } from "../find.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { type Cell, table } from "../table.js";
import { chooseTargets } from "../targets.js";
import { print, printJson } from "../terminal.js";
import { safe } from "../text.js";

type Options = Filters & Caution;

function whyNot({ status, substatus }: RunSummary): string | undefined {
  if (status === "completed") return "it is completed";
  if (status === "running") return "it is running; if nobody drives it, see runstore recover";
  return substatus === "waiting"
    ? "it is waiting; send it the message that it waits for, or cancel it first"
    : undefined;
}

/** Returns why the run stays as it is, if it does. */
async function retryOne({ store, options, signal }: Context<Options>, runId: string): Promise<string | undefined> {
  const run = await findSummary(store, runId);
  const refusal = whyNot(run);
  if (refusal || options.dryRun) return refusal;
  if (run.substatus !== "queued") {
    const { run: after } = await store.enqueue({ runId, flowName: run.flowName }, { signal });
    return dataOf(after).substatus === "queued" ? undefined : `it has just become ${after.status}`;
  }
  // Enqueueing leaves a queued run as it is. A claim that is given back at once ends its delay, and uses up no attempt.
  if ((run.runAt ?? 0) > Date.now()) {
    let error: string | undefined;
    function isQueued(stored: Run): boolean {
      error = stored.error;
      return stored.status === "paused" && dataOf(stored).substatus === "queued";
    }
    await (await store.claimRun(runId, { if: isQueued, signal })).requeue({ patch: { error } });
  }
  return undefined;
}

async function retry(context: Context<Options>): Promise<void> {
  const { options, args } = context;
  const question = (ids: readonly string[]) => (args.length > 0 ? undefined : `queue ${nameRuns(ids)} again`);
  const ids = await chooseTargets(context, { command: "retry", question });
  if (!ids) return;
  const queued = [] as string[];
  const kept = [] as { runId: string; detail: string }[];
  await withProgress("Queueing", async (onProgress) => {
    for (const runId of ids) {
      const detail = await retryOne(context, runId).catch((error) => {
        if (
          hasCode(
            error,
            "RUN_NOT_FOUND",
            "RUN_DAMAGED",
            "RUN_CLAIMED",
            "RUN_COMPLETED",
            "CONDITION_FAILED",
            "LOCK_TIMEOUT",
          )
        )
          return messageOf(error);
        throw error;
      });
      if (detail === undefined) queued.push(runId);
      else kept.push({ runId, detail });
      onProgress?.({ done: queued.length + kept.length, total: ids.length });
    }
  });
  const { dryRun = false } = options;
  if (kept.length > 0 && !dryRun) process.exitCode = EXIT.no;
  if (options.json) return printJson({ queued, kept, dryRun });
  const rows = [
    ...queued.map((runId): Cell[] => [[dryRun ? "would queue" : "queued", "green"], runId]),
    ...kept.map(({ runId, detail }): Cell[] => [[dryRun ? "would leave" : "left", "yellow"], runId, safe(detail)]),
  ];
  await print(await table([{}, {}, {}], rows));
}

export function addRetry(program: Command): void {
  const command = addCommand(program, "retry [id...]", "queue stopped runs again, or end a queued run's delay", [
    ["retry 266b86", "it keeps its checkpoints, and has all its attempts again"],
    ["retry --status crashed --since 1h", "what an outage took"],
  ]);
  addFilters(command)
    .option("--dry-run", "only show what would be queued")
    .option("-y, --yes", "do not ask first")
    .action(onStore(unlessDry, retry));
}
