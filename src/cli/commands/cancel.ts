import type { Command } from "commander";
import { cancelRun, hasEnded } from "../../admin/actions.js";
import { whyStuck } from "../../admin/condition.js";
import type { CancelResult, RunSummary } from "../../index.js";
import { addCommand, type Context, onStore } from "../command.js";
import { findTarget, summaryOf } from "../find.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { print, printJson } from "../terminal.js";
import { safe } from "../text.js";

interface Options {
  reason?: string;
  tree?: boolean;
  force?: boolean;
}

function describe(run: RunSummary, { cancelled, requested }: CancelResult, { tree }: Options): string[] {
  const lines = [
    ...(cancelled.length > 0 ? [`Cancelled ${nameRuns(cancelled)}.`] : []),
    ...(requested.length > 0 ? [`Asked ${nameRuns(requested)} to stop.`] : []),
  ];
  const state = hasEnded(run) ? (run.substatus === "cancelled" ? "been cancelled" : run.status) : "ended";
  return lines.length > 0
    ? lines
    : [`${run.runId} has already ${state}${tree ? ", as have its descendants" : ""}, so there is nothing to cancel.`];
}

async function describeRequest({ store, options }: Context<Options>, run: RunSummary): Promise<void> {
  const { runId, status } = run;
  const stuck = await whyStuck(store, run);
  if (options.json)
    return printJson({
      runId,
      status,
      requested: true,
      stuck,
      cancelled: [],
      asked: status === "running" && !stuck ? [runId] : [],
    });
  if (status === "running" && !stuck) return print([`Asked ${runId} to stop.`]);
  const state = !stuck
    ? `${runId} is ${safe(status)}.`
    : stuck === "no owner"
      ? `${runId} has no owner, so there is nobody to ask.`
      : `The owner of ${runId} is gone, so there is nobody to ask.`;
  await print([`${state} It will be cancelled when it is resumed.`, `To end it now: runstore cancel --force ${runId}`]);
}

async function cancel(context: Context<Options>): Promise<void> {
  const { store, options, args, signal } = context;
  const { reason, tree, force } = options;
  const run = await summaryOf(store, await findTarget(store, args[0] ?? ""));
  const { runId, status } = run;
  const result = await withProgress("Cancelling", () => cancelRun(store, run, { reason, tree, force, signal }));
  if (result.onlyAsked) return describeRequest(context, run);
  const { cancelled, requested: asked } = result;
  if (options.json)
    return printJson({ runId, status, requested: cancelled.length + asked.length > 0, cancelled, asked });
  await print(describe(run, result, options));
}

export function addCancel(program: Command): void {
  addCommand(program, "cancel <id>", "end a queued or waiting run, or ask a running one to stop", [
    ['cancel 266b86 --reason "wrong branch"', "the owner gets the reason"],
    ["cancel 266b86 --tree", "also its children, and theirs"],
    ["cancel deploy-41 && runstore wait deploy-41", "also wait until it has stopped"],
  ])
    .option("-r, --reason <text>", "why")
    .option("--tree", "also all its descendants; those without a living owner end at once")
    .option("-f, --force", "end it at once if it has no living owner, even if it is not of the queue")
    .action(onStore("change", cancel));
}
