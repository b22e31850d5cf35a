import type { Command } from "commander";
import { ago } from "../../admin/format.js";
import type { SearchHit } from "../../index.js";
import { orNoLimit, parseCount } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { EXIT } from "../failure.js";
import { addFilters, type Filters, hasFilters, selectLeniently } from "../filters.js";
import { stateCell } from "../format.js";
import { withProgress } from "../progress.js";
import { columns, note, paint, print, printJsonArray, warn } from "../terminal.js";
import { brief, json, safe } from "../text.js";

interface Options extends Filters {
  limit?: number;
}

const DEFAULT_LIMIT = 50;

/** Two lines, so that a narrow terminal never cuts off the text that was asked for. */
function describe({ run, path, excerpt }: SearchHit, text: string): string[] {
  const [state, style] = stateCell(run);
  const head = [paint("bold", run.runId), safe(run.flowName), paint(style, state), ago(run.updatedAt, Date.now())];
  const found = new RegExp(brief(text).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi");
  const line = `${paint("dim", `${brief(path)}:`)} ${brief(excerpt).replace(found, (match) => paint("yellow", match))}`;
  return columns() < Infinity ? [head.join("  "), `  ${line}`] : [[...head, line].join("  ")];
}

async function search({ store, options, args }: Context<Options>): Promise<void> {
  const text = args.join(" ");
  const limit = (options.limit ?? DEFAULT_LIMIT) || Infinity;
  const selection = await selectLeniently(store, options);
  const onlyFirst = `These are the newest ${limit}. For more, use --limit <n> or --limit all.`;
  let count = 0;
  async function* hits(): AsyncGenerator<SearchHit> {
    for await (const hit of store.searchRuns(text, selection.superset)) {
      if (!selection.has(hit.run)) continue;
      yield hit;
      if (++count === limit) return;
    }
    if (count === 0) process.exitCode = EXIT.no;
  }
  async function printHits(): Promise<void> {
    for await (const hit of hits()) await print(describe(hit, text));
  }
  await (options.json ? printJsonArray(hits()) : withProgress("Searching", printHits));
  const none = `No ${hasFilters(options) ? "matching " : ""}run has ${json(text)} in a value.`;
  if (count === 0 && !options.json) note(`${none} Outputs and events are not searched.`);
  if (count === limit && options.limit === undefined) warn("MORE_RUNS", onlyFirst, options);
}

export function addSearch(program: Command): void {
  const command = addCommand(program, "search <text...>", "find the runs that have a text in a value, newest first", [
    ["search rate limit", "plain text, in any letter case; the exit code is 1 if no run has it"],
    ["search src/auth.ts --flow review --since 7d", "filters make it quicker"],
    ["search -- --force", "a text that starts with a dash"],
  ]);
  addFilters(command)
    .option("-n, --limit <n>", `at most this many, or all (default: ${DEFAULT_LIMIT})`, orNoLimit(parseCount))
    .action(onStore("look", search));
}
