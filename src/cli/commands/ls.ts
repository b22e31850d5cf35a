import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { Query, RunSummary } from "../../index.js";
import { orNoLimit, parseCount } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { addFilters, type Filters, lenientQueryOf, whyNoRuns } from "../filters.js";
import { ago, duration, pairs, SECOND, statusCell, timestamp } from "../format.js";
import { type Cell, table } from "../table.js";
import { canDrawOnStdout, note, paint, print, printJson, printJsonArray, write } from "../terminal.js";
import { safe } from "../text.js";

interface Options extends Filters {
  limit?: number;
  watch?: boolean;
}

const DEFAULT_LIMIT = 50;
const FRAME_MS = 100;
const LAYOUT = [
  { title: "ID" },
  { title: "FLOW", least: 8 },
  { title: "STATUS" },
  { title: "UPDATED", right: true },
  { title: "TOOK", right: true },
  { title: "PIN" },
  { title: "LABELS", least: 6 },
];

function runTable(runs: readonly RunSummary[]): Promise<string[]> {
  const now = Date.now();
  const rows = runs.map(({ runId, flowName, status, createdAt, updatedAt, pinned, labels = {} }): Cell[] => [
    safe(runId),
    safe(flowName),
    statusCell(status),
    ago(updatedAt, now),
    duration(updatedAt - createdAt),
    pinned ? "pin" : "",
    [pairs(labels), "dim"],
  ]);
  return table(LAYOUT, rows);
}

/** Keeps the table up to date on the terminal's second screen, and leaves the first as it was. */
async function watchTable({ store, place, signal }: Context<Options>, query: Query, limit: number): Promise<void> {
  let drawnAt = -Infinity;
  const stop = new AbortController();
  const watching = AbortSignal.any([signal, stop.signal]);
  async function listen(): Promise<void> {
    for await (const _ of store.watchRuns({ ...query, limit: 1, signal: watching })) drawnAt = -Infinity;
  }
  async function draw(): Promise<void> {
    for (; ; await sleep(FRAME_MS, undefined, { signal: watching })) {
      if (performance.now() - drawnAt < SECOND) continue;
      drawnAt = performance.now();
      const room = Math.max(1, (process.stdout.rows || 24) - 3);
      const { runs } = await store.listRuns({ ...query, limit: Math.min(limit || room, room) });
      const title = safe(`${timestamp(Date.now())}  Ctrl-C ends  ${place.name}`);
      const lines = [paint("dim", title), ...(runs.length > 0 ? await runTable(runs) : ["No runs yet."])];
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

async function watchLines({ store, options }: Context<Options>, query: Query): Promise<void> {
  for await (const change of store.watchRuns(query)) {
    const { runId, flowName, status, updatedAt } = change.run;
    const state = change.type === "saved" ? status : "removed";
    if (options.json) await printJson(change);
    else await print([safe(`${timestamp(updatedAt)}  ${state.padEnd(9)}  ${runId}  ${flowName}`)]);
  }
}

async function ls(context: Context<Options>): Promise<void> {
  const { store, place, options } = context;
  const { limit = DEFAULT_LIMIT } = options;
  const query = { ...(await lenientQueryOf(store, options)), limit };
  if (options.watch)
    return canDrawOnStdout && !options.json ? watchTable(context, query, limit) : watchLines(context, query);
  const { runs, cursor } = await store.listRuns(query);
  if (options.json) return printJsonArray(runs);
  if (runs.length === 0) return note(await whyNoRuns(store, place.name, options, query));
  await print(await runTable(runs));
  if (cursor && options.limit === undefined)
    note(`These are the newest ${limit}. For more, use --limit <n> or --limit all.`);
}

export function addLs(program: Command): void {
  const command = addCommand(program, "ls", "list runs, newest first", [
    ["ls --status failed,blocked --since 2h", "what went wrong in the last two hours"],
    ["ls --flow deploy --label env=prod --limit all", "every deployment to production"],
    ["ls --status running --watch", "keep an eye on what runs"],
  ]);
  addFilters(command.alias("list"))
    .option("-n, --limit <n>", `at most this many, or all (default: ${DEFAULT_LIMIT})`, orNoLimit(parseCount))
    .option("-w, --watch", "keep showing changes, until Ctrl-C")
    .action(onStore<Options>(({ watch }) => (watch ? "await" : "look"), ls));
}
