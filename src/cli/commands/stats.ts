import type { Command } from "commander";
import { collect, orNoLimit, parseCount, refuse, tidy } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { misuse } from "../failure.js";
import { addFilters, selectLeniently, whyNoRuns } from "../filters.js";
import { withProgress } from "../progress.js";
import { byDay } from "../stats/by-day.js";
import { byFlow } from "../stats/by-flow.js";
import { byRun } from "../stats/by-run.js";
import type { StatsOptions } from "../stats/report.js";
import { note, print, printJson } from "../terminal.js";

const REPORTS = { flow: byFlow, day: byDay, run: byRun };

function parseGrouping(typed: string): string {
  const word = tidy(typed).replace(/s$/, "");
  return Object.hasOwn(REPORTS, word) ? word : refuse("Give flow, day or run.");
}

async function stats(context: Context<StatsOptions>): Promise<void> {
  const { store, place, options } = context;
  if (options.by === "flow" && options.limit !== undefined) throw misuse("--limit needs --by day or --by run");
  const selection = await selectLeniently(store, options);
  const report = await withProgress("Measuring", () => REPORTS[options.by](context, selection));
  if (options.json) return printJson(report.data);
  if (report.isEmpty) return note(await whyNoRuns(store, place.name, options, selection));
  await print(await report.lines());
  if (report.hint) note(report.hint);
}

export function addStats(program: Command): void {
  const command = addCommand(program, "stats", "sum runs, their size and their metrics", [
    ["stats --since 7d", "what each flow has cost this week, and the room that it takes"],
    ["stats --by day --metric usd", "a bar for each day"],
    ["stats --by run", "the largest runs, and what in each is large"],
    ["stats --by run --metric tokens", "the runs that used the most"],
  ]);
  addFilters(command)
    .option("--by <what>", "flow, day or run", parseGrouping, "flow")
    .option("-m, --metric <name>", "only this metric; may be repeated", collect)
    .option("-n, --limit <n>", "at most this many days or runs, or all", orNoLimit(parseCount))
    .action(onStore("look", stats));
}
