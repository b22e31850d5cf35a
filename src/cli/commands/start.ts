import type { Command } from "commander";
import type { QueueOptions, RunStore } from "../../index.js";
import { durationIn, parseCount, parseInteger, parseLabel, refuse } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { parseTime } from "../dates.js";
import { summaryOf } from "../find.js";
import { readJson } from "../input.js";
import { note, print, printJson } from "../terminal.js";
import { didYouMean, json, safe } from "../text.js";

type Options = QueueOptions & { label?: Record<string, string>; order?: number };

/** Elsewhere a length of time reaches back, and a date without a year is the last such day. */
function parseFutureTime(typed: string): number {
  const now = Date.now();
  const delay = /ago\s*$/i.test(typed) ? undefined : durationIn(typed.replace(/^\s*in\s+/i, ""));
  const time = delay === undefined ? parseTime(typed, now) : now + delay;
  return time >= now ? time : refuse("That time has passed. Give a delay, such as 2h, or a date with its year.");
}

/** No worker takes a run whose flow is mistyped, and nothing else would say so. */
async function slipsFor(store: RunStore, flowName: string): Promise<string[]> {
  if ((await store.listRuns({ flowName, limit: 2 })).runs.length > 1) return [];
  const others = new Set((await store.listRuns({ limit: 1000 })).runs.map((run) => run.flowName));
  others.delete(flowName);
  return didYouMean(flowName, others);
}

async function start({ store, options, args, signal }: Context<Options>): Promise<void> {
  const [flowName = "", text] = args;
  const { key, runAt, priority, group, maxAttempts, exclusive, order, deadline, label: labels } = options;
  const replace = order === undefined ? options.replace : { order };
  const fields = { flowName, input: await readJson(text, signal), labels };
  const terms = { key, runAt, priority, group, maxAttempts, exclusive, replace, deadline };
  const { run, created } = await store.enqueue(fields, { ...terms, signal });
  const { runId, status, substatus } = await summaryOf(store, run.runId);
  if (options.json) return printJson({ runId, created, status, substatus });
  // The id alone, so that a script can pass it to `wait`.
  await print([runId]);
  if (!created) note(`A run with this key exists already, and is ${safe(substatus ?? status)}. Nothing was started.`);
  else if (substatus === "cancelled") note("A run with a higher order exists, so this one is cancelled.");
  else
    for (const hint of await slipsFor(store, flowName)) note(`No other run is of the flow ${json(flowName)}. ${hint}`);
}

export function addStart(program: Command): void {
  addCommand(program, "start <flow> [json]", "queue a run of a flow with this input, and print its id", [
    [`start review '{"pr": 41}' --key pr-41`, "starting this again makes no second run"],
    ["start audit --run-at 2h --deadline 1d", "in two hours, and over within a day"],
    ["start deploy - --exclusive prod < deploy.json", "the input from stdin, after the other deploys"],
  ])
    .option("--key <text>", "start nothing if the flow has a run with this key")
    .option("-l, --label <key=value>", "give it a label; may be repeated", parseLabel)
    .option("--run-at <time>", "not before this time, or this delay", parseFutureTime)
    .option("--deadline <time>", "stop it if it has not ended by then", parseFutureTime)
    .option("--priority <n>", "higher goes first", parseInteger)
    .option("--group <name>", "the group whose limits it is under")
    .option("--max-attempts <n>", "the run's own attempts", parseCount)
    .option("--exclusive <key>", "runs with one key go one at a time")
    .option("--replace", "cancel the unfinished runs with that key")
    .option("--order <n>", "replace, and let the highest order win", parseInteger)
    .action(onStore("create", start));
}
