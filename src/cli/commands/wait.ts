import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { hasCode } from "../../admin/errors.js";
import { duration, SECOND } from "../../admin/format.js";
import type { Problem, Run, RunStore, Status } from "../../index.js";
import { parseDuration, tidy } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { EXIT, Failure } from "../failure.js";
import { findId } from "../find.js";
import { styleOf } from "../format.js";
import { whyUndriven } from "../owners.js";
import { withProgress } from "../progress.js";
import { note, noteJson, paint, print, printJson } from "../terminal.js";
import { json, safe, shown } from "../text.js";

const OUTCOMES = new Map<Status, number>([
  ["completed", EXIT.ok],
  ["paused", EXIT.paused],
  ["blocked", EXIT.blocked],
]);
const CHECK_MS = 2 * SECOND;

async function whyHeldUp(store: RunStore, runId: string): Promise<Problem | undefined> {
  const run = await store.getSummary(runId);
  const message = run && (await whyUndriven(store, run));
  return message ? { code: "ABANDONED_RUN", message, runId } : undefined;
}

/** Nothing ends a run that nobody drives, so whoever waits for it should hear of that. */
async function watchOwner({ store, options }: Context<object>, runId: string, ended: AbortSignal): Promise<void> {
  for (let told: string | undefined; ; await sleep(CHECK_MS, undefined, { signal: ended })) {
    const warning = await whyHeldUp(store, runId);
    if (warning && warning.message !== told) options.json ? noteJson({ warning }) : note(warning.message);
    told = warning?.message;
  }
}

async function wait(context: Context<{ timeout?: number }>): Promise<void> {
  const { store, options, args, signal } = context;
  const runId = await findId(store, args[0] ?? "");
  const ended = new AbortController();
  // A fault that stops this courtesy also reaches the wait itself.
  const telling = Promise.allSettled([watchOwner(context, runId, ended.signal)]);
  let run: Run;
  try {
    const timeoutMs = options.timeout || Infinity;
    run = await withProgress(`Waiting for ${runId}`, () => store.waitForRun(runId, { signal, timeoutMs }));
  } catch (error) {
    if (!hasCode(error, "TIMEOUT")) throw error;
    const state = (await store.getSummary(runId))?.substatus ?? "running";
    throw new Failure("TIMEOUT", `the run ${json(runId)} is still ${state} after ${duration(options.timeout ?? 0)}`);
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
    ["wait 266b86 --timeout 10min", "124 if it is still running, queued or waiting by then"],
  ])
    .option("-t, --timeout <time>", "give up after this long", parseTimeout)
    .action(onStore("look", wait));
}
