import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Condition } from "../../admin/condition.js";
import { SECOND, timestamp } from "../../admin/format.js";
import type { Selection } from "../../admin/selection.js";
import { orNoLimit, parseCount } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { misuse } from "../failure.js";
import { addFilters, type Filters, selectLeniently, whyNoRuns } from "../filters.js";
import { listRows, runTable, type View } from "../listing.js";
import { withProgress } from "../progress.js";
import { canDrawOnStdout, note, noteJson, paint, print, printJson, printJsonArray, write } from "../terminal.js";
import { safe } from "../text.js";

interface Options extends Filters, View {
  limit?: number;
  watch?: boolean;
}

const DEFAULT_LIMIT = 50;
const FRAME_MS = 100;
const NONE_STUCK = "No run is stuck.";

/** Keeps the table up to date on the terminal's second screen, and leaves the first as it was. */
async function watchTable(
  { store, place, options, signal }: Context<Options>,
  selection: Selection,
  limit: number,
): Promise<void> {
  let drawnAt = -Infinity;
  const stop = new AbortController();
  const watching = AbortSignal.any([signal, stop.signal]);
  async function listen(): Promise<void> {
    for await (const _ of store.watchRuns({ ...selection.superset, limit: 1, signal: watching })) drawnAt = -Infinity;
  }
  async function draw(): Promise<void> {
    for (; ; await sleep(FRAME_MS, undefined, { signal: watching })) {
      if (performance.now() - drawnAt < SECOND) continue;
      drawnAt = performance.now();
      const room = Math.max(1, (process.stdout.rows || 24) - 3);
      const { rows } = await listRows(store, selection, { ...options, condensed: true }, Math.min(limit || room, room));
      const title = safe(`${timestamp(Date.now())}  Ctrl-C ends  ${place.name}`);
      const lines = [
        paint("dim", title),
        ...(rows.length > 0 ? await runTable(rows) : [options.stuck ? NONE_STUCK : "No runs yet."]),
      ];
      await write(`\u001b[H${lines.map((line) => `\u001b[K${line}\n`).join("")}\u001b[J`);
    }
  }
  // A line that wrapped would push the top of the table off the screen.
  await write("\u001b[?1049h\u001b[?7l");
  const loops = [listen(), draw()];
  try {
    await Promise.race(loops);
  } finally {
    stop.abort();
    await Promise.allSettled(loops);
    await write("\u001b[?7h\u001b[?1049l");
  }
}

async function watchLines({ store, options }: Context<Options>, selection: Selection, limit: number): Promise<void> {
  if (options.tree || options.stuck) throw misuse("--watch with --tree or --stuck needs a terminal, and no --json");
  const isExact = selection.queries.length === 1;
  const shown = new Set<string>();
  for await (const { type, run } of store.watchRuns({ ...selection.superset, limit })) {
    const { runId, flowName, status, substatus = status, updatedAt } = run;
    const isSaved = type === "saved" && selection.has(run);
    if (!isExact && isSaved) shown.add(runId);
    // A run of the superset that was never shown must not be reported as removed.
    else if (!isExact && !shown.delete(runId) && !selection.has(run)) continue;
    if (options.json) await printJson({ type: isSaved ? "saved" : "removed", run });
    else
      await print([
        safe(`${timestamp(updatedAt)}  ${(isSaved ? substatus : "removed").padEnd(9)}  ${runId}  ${flowName}`),
      ]);
  }
}

async function ls(context: Context<Options>): Promise<void> {
  const { store, place, options } = context;
  const { limit = DEFAULT_LIMIT, tree, stuck } = options;
  const status = options.status ?? (stuck ? ["running", "queued", "waiting"] : undefined);
  const selection = await selectLeniently(store, { ...options, status });
  if (options.watch) return (canDrawOnStdout && !options.json ? watchTable : watchLines)(context, selection, limit);
  const condensed = !options.json && options.limit === undefined;
  const { rows, hasMore } = await withProgress("Listing", () =>
    listRows(store, selection, { tree, stuck, condensed }, limit),
  );
  const isCut = hasMore && options.limit === undefined;
  const onlyFirst = `These are the ${tree ? "first" : "newest"} ${limit}. For more, use --limit <n> or --limit all.`;
  if (options.json && isCut) noteJson({ warning: { code: "MORE_RUNS", message: onlyFirst } });
  if (options.json)
    return printJsonArray(rows.map(({ run, depth }) => (tree ? { ...(run as Condition), depth } : run)));
  if (rows.length === 0) return note(stuck ? NONE_STUCK : await whyNoRuns(store, place.name, options, selection));
  await print(await runTable(rows));
  if (isCut) note(onlyFirst);
  const marks = new Set(rows.map(({ run }) => typeof run !== "string" && run.stuck));
  if (marks.has("owner dead"))
    note("A run whose owner is dead goes on when a worker takes it, or after: runstore recover");
  if (stuck && marks.has("no owner")) note("To fail the runs that nobody drives: runstore recover --unowned");
  if (stuck && marks.has("overdue"))
    note("An overdue run needs a worker that takes its flow and has room in its group.");
}

export function addLs(program: Command): void {
  const command = addCommand(program, "ls", "list runs, newest first", [
    ["ls --status failed --since 2h", "what went wrong in the last two hours, and why"],
    ["ls --stuck", "what nobody is working on, although somebody should"],
    ["ls --tree --parent 266b86", "a run with all its descendants"],
    ["ls --status running,queued --watch", "keep an eye on a pool"],
  ]);
  addFilters(command.alias("list"))
    .option("--stuck", "only runs that are overdue, or whose owner is dead or missing")
    .option("--tree", "show children below their parents")
    .option("-n, --limit <n>", `at most this many, or all (default: ${DEFAULT_LIMIT})`, orNoLimit(parseCount))
    .option("-w, --watch", "keep showing changes, until Ctrl-C")
    .action(onStore<Options>(({ watch }) => (watch ? "await" : "look"), ls));
}
