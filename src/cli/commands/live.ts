// The commands for runs that have not ended.
import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Run, RunStore, Status } from "../../index.js";
import { parseDuration, tidy } from "../amounts.js";
import { addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT, Failure, hasCode } from "../failure.js";
import { findId, findRun } from "../find.js";
import { duration, SECOND, styleOf } from "../format.js";
import { withProgress } from "../progress.js";
import { note, paint, print, printJson } from "../terminal.js";
import { json, safe, shown } from "../text.js";

const OUTCOMES = new Map<Status, number>([
  ["completed", EXIT.ok],
  ["paused", EXIT.paused],
  ["blocked", EXIT.blocked],
]);
const OWNER_CHECK_MS = 2 * SECOND;

/** Nothing ends a run whose owner has died, so whoever waits for it should hear of that. */
async function tellOfDeath(store: RunStore, runId: string, signal: AbortSignal): Promise<void> {
  do await sleep(OWNER_CHECK_MS, undefined, { signal });
  while ((await store.getOwner(runId))?.alive !== false);
  note(`The owner of ${runId} is gone. It stays running until it is resumed, or until: runstore recover`);
}

async function wait({ store, options, args, signal }: Context<{ timeout?: number }>): Promise<void> {
  const runId = await findId(store, args[0] ?? "");
  const ended = new AbortController();
  // A fault that stops this courtesy also reaches the wait itself.
  const telling = Promise.allSettled(options.json ? [] : [tellOfDeath(store, runId, ended.signal)]);
  let run: Run | undefined;
  try {
    const timeoutMs = options.timeout || Infinity;
    run = await withProgress(`Waiting for ${runId}`, () => store.waitForRun(runId, { signal, timeoutMs }));
  } catch (error) {
    if (!hasCode(error, "TIMEOUT")) throw error;
    throw new Failure("TIMEOUT", `the run ${json(runId)} is still running after ${duration(options.timeout ?? 0)}`);
  } finally {
    ended.abort();
    await telling;
  }
  process.exitCode = OUTCOMES.get(run.status) ?? EXIT.no;
  if (options.json) return printJson(run);
  await print([`${runId} ${paint(styleOf(run.status), safe(run.status))}${run.error ? `: ${shown(run.error)}` : ""}`]);
}

/** A bare number is seconds, as for `timeout` and `sleep`. */
const parseTimeout = (text: string): number => parseDuration(/^[\d.]+$/.test(tidy(text)) ? `${text}s` : text);

export function addWait(program: Command): void {
  addCommand(program, "wait <id>", "wait until a run stops, and exit with its outcome", [
    ["wait 266b86 && ./publish", "0 completed, 1 failed, 3 paused, 4 blocked"],
    ["wait 266b86 --timeout 10min", "124 if it is still running by then"],
  ])
    .option("-t, --timeout <time>", "give up after this long", parseTimeout)
    .action(onStore("look", wait));
}

async function cancel({ store, options, args, signal }: Context<{ reason?: string }>): Promise<void> {
  const { runId, status } = await findRun(store, args[0]);
  const requested = status !== "completed" && status !== "failed";
  if (requested) await store.requestCancel(runId, options.reason, { signal });
  if (options.json) return printJson({ runId, status, requested });
  if (!requested) return print([`${runId} has already ${status}, so there is nothing to cancel.`]);
  if (status !== "running") return print([`${runId} is ${safe(status)}. It will be cancelled when it is resumed.`]);
  const isGone = (await store.getOwner(runId))?.alive === false;
  await print([`Asked ${runId} to stop.${isGone ? " Its owner is gone; see runstore recover." : ""}`]);
}

export function addCancel(program: Command): void {
  addCommand(program, "cancel <id>", "ask a run's owner to stop", [
    ['cancel 266b86 --reason "wrong branch"', "the owner gets the reason"],
    ["cancel 266b86 && runstore wait 266b86", "also wait until it has stopped"],
  ])
    .option("-r, --reason <text>", "why")
    .action(onStore("change", cancel));
}

async function recover({ store, options, signal }: Context<Caution>): Promise<void> {
  const { dryRun = false } = options;
  const { recovered } = await withProgress("Recovering", () => store.recoverRuns({ dryRun, signal }));
  if (options.json) return printJson({ recovered, dryRun });
  if (recovered.length === 0) return print(["No running run has a dead owner."]);
  await print(recovered.map((runId) => `${dryRun ? "would mark" : "marked"} as failed  ${runId}`));
}

export function addRecover(program: Command): void {
  addCommand(program, "recover", "mark as failed the running runs whose owners are dead", [
    ["recover --dry-run", "which runs those are"],
    ["recover", "their checkpoints stay, so they can be resumed"],
  ])
    .option("--dry-run", "only show them")
    .action(onStore(unlessDry, recover));
}
