import type { Command } from "commander";
import { ago, timestamp } from "../../admin/format.js";
import type { RunSummary, Schedule, ScheduleOptions } from "../../index.js";
import { oneOf, parseCount, parseInteger, parseLabel, parsePayloadArgument } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { parseZone } from "../dates.js";
import { Failure, misuse } from "../failure.js";
import { stateCell, withoutUndefined } from "../format.js";
import { type Cell, type Column, table } from "../table.js";
import { note, print, printJson } from "../terminal.js";
import { didYouMean, json, safe } from "../text.js";

interface SetOptions extends Pick<ScheduleOptions, "timeZone" | "missed" | "overlap"> {
  flow?: string;
  input?: string;
  label?: Record<string, string>;
  group?: string;
  priority?: number;
  maxAttempts?: number;
  exclusive?: string;
}

/** A worker that is busy fires a tick a little late, and nothing is wrong. */
const GRACE_MS = 60_000;

function nextCell({ paused, nextAt }: Schedule, now: number): Cell {
  if (paused) return ["paused", "yellow"];
  if (nextAt === undefined) return "never";
  return nextAt < now - GRACE_MS
    ? [`${ago(nextAt, now)}: no worker`, "red"]
    : `${timestamp(nextAt)}, ${ago(nextAt, now)}`;
}

const LAYOUT: Column<Schedule & { last?: RunSummary }>[] = [
  { title: "NAME", cell: ({ name }) => safe(name) },
  { title: "CRON", cell: ({ cron }) => safe(cron) },
  { title: "ZONE", cell: ({ timeZone }) => safe(timeZone) },
  { title: "FLOW", cell: ({ run }) => safe(run.flowName) },
  { title: "NEXT", cell: (schedule) => nextCell(schedule, Date.now()) },
  { title: "LAST", cell: ({ last }) => (last ? stateCell(last) : "") },
  { title: "LAST RUN", cell: ({ lastRunId = "" }) => lastRunId },
];

async function printSchedules({ store, signal }: Context<object>, schedules: readonly Schedule[]): Promise<void> {
  const rows: (Schedule & { last?: RunSummary })[] = [];
  for (const schedule of schedules) {
    const { lastRunId } = schedule;
    rows.push({
      ...schedule,
      last: lastRunId === undefined ? undefined : await store.getSummary(lastRunId, { signal }),
    });
  }
  await print(await table(rows, LAYOUT));
}

const printSchedule = (context: Context<object>, schedule: Schedule): Promise<void> =>
  context.options.json ? printJson(schedule) : printSchedules(context, [schedule]);

/** Only the whole name will do. */
async function named({ store, args: [name = ""], signal }: Context<object>): Promise<string> {
  const names = (await store.listSchedules({ signal })).map((schedule) => schedule.name);
  if (names.includes(name)) return name;
  throw new Failure("SCHEDULE_NOT_FOUND", `there is no schedule ${json(name)}`, didYouMean(name, names));
}

async function list(context: Context<object>): Promise<void> {
  const schedules = await context.store.listSchedules({ signal: context.signal });
  if (context.options.json) return printJson(schedules);
  return schedules.length > 0 ? printSchedules(context, schedules) : note("There are no schedules.");
}

/** Changes only what is given, since a program may have stored fields that no option names. */
async function set(context: Context<SetOptions>): Promise<void> {
  const { store, options, args, signal } = context;
  const stored = (await store.listSchedules({ signal })).find(({ name }) => name === args[0]);
  const [name = "", cron = stored?.cron] = args;
  const { flow: flowName = stored?.run.flowName, label, group, priority, maxAttempts, exclusive } = options;
  if (cron === undefined || flowName === undefined) {
    throw misuse(
      `there is no schedule ${json(name)} yet, so it needs a pattern and --flow`,
      "See: runstore schedule set --help",
    );
  }
  const input = options.input === undefined ? undefined : parsePayloadArgument(options.input);
  const labels = label && { ...stored?.run.labels, ...label };
  const schedule = {
    cron,
    timeZone: options.timeZone ?? stored?.timeZone,
    missed: options.missed ?? stored?.missed,
    overlap: options.overlap ?? stored?.overlap,
    run: { ...stored?.run, flowName, ...withoutUndefined({ input, labels }) },
    options: { ...stored?.options, ...withoutUndefined({ group, priority, maxAttempts, exclusive }) },
  };
  await printSchedule(context, await store.setSchedule(name, schedule, { signal }));
}

async function runNow(context: Context<object>): Promise<void> {
  const { store, options, signal } = context;
  const { name, lastRunId: runId } = await store.runSchedule(await named(context), { signal });
  await (options.json ? printJson({ name, runId }) : print([`Queued ${runId}.`]));
}

const setPaused = (paused: boolean) =>
  onStore<object>("change", async (context) => {
    const { store, signal } = context;
    await printSchedule(context, await store.setSchedule(await named(context), { paused }, { signal }));
  });

async function remove(context: Context<object>): Promise<void> {
  const { store, options, signal } = context;
  const name = await named(context);
  await store.deleteSchedule(name, { signal });
  await (options.json ? printJson({ removed: name }) : print([`Removed the schedule ${json(name)}. Its runs stay.`]));
}

export function addSchedule(program: Command): void {
  const schedule = addCommand(program, "schedule", "list, set, run, pause or remove schedules", [
    ["schedule", "each with its next tick and its last run"],
    ["schedule run nightly", "one run now, beside the ticks"],
  ]);
  schedule
    .command("list", { isDefault: true })
    .alias("ls")
    .description("list the schedules")
    .action(onStore("look", list));
  addCommand(schedule, "set <name> [cron]", "make a schedule, or change what is given of one", [
    ['schedule set nightly "30 2 * * *" --flow audit --time-zone Europe/Berlin', "a worker of that flow fires it"],
    [`schedule set nightly --input '{"deep": true}'`, "the rest stays as it is"],
  ])
    .option("--flow <name>", "the flow of its runs")
    .option("--input <json>", "their input")
    .option("-l, --label <key=value>", "one of their labels; may be repeated", parseLabel)
    .option("--time-zone <zone>", "the zone of the pattern, such as Europe/Berlin (UTC if unset)", parseZone)
    .option(
      "--missed <which>",
      "the missed ticks that fire: latest (if unset), all or none",
      oneOf("latest", "all", "none"),
    )
    .option(
      "--overlap <what>",
      "while the last run is unfinished: skip (if unset), queue or allow",
      oneOf("skip", "queue", "allow"),
    )
    .option("--group <name>", "their group in the queue")
    .option("--priority <n>", "higher goes first", parseInteger)
    .option("--max-attempts <n>", "how often each is tried", parseCount)
    .option("--exclusive <key>", "runs with one key go one at a time")
    .action(onStore("change", set));
  schedule.command("run <name>").description("queue one run now").action(onStore("change", runNow));
  schedule.command("pause <name>").description("fire no more ticks").action(setPaused(true));
  schedule.command("resume <name>").description("fire again, from the next tick on").action(setPaused(false));
  schedule
    .command("remove <name>")
    .aliases(["rm", "delete"])
    .description("remove it, and keep its runs")
    .action(onStore("change", remove));
}
