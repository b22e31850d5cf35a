import type { Command } from "commander";
import { addCommand, type Context, onStore } from "../command.js";
import { addFilters, type Filters, lenientQueryOf, whyNoRuns } from "../filters.js";
import { count, size, statusCell } from "../format.js";
import { withProgress } from "../progress.js";
import { type Cell, table } from "../table.js";
import { note, print, printJson } from "../terminal.js";
import { safe } from "../text.js";

const LAYOUT = [
  { title: "FLOW", least: 12 },
  { title: "STATUS" },
  { title: "RUNS", right: true },
  { title: "SIZE", right: true },
];

interface Amount {
  runs: number;
  bytes: number;
  unmeasured?: number;
}

function sum(groups: readonly Amount[]): Amount {
  const total = (field: keyof Amount): number => groups.reduce((sofar, group) => sofar + (group[field] ?? 0), 0);
  return { runs: total("runs"), bytes: total("bytes"), unmeasured: total("unmeasured") || undefined };
}

const row = (flow: Cell, status: Cell, { runs, bytes, unmeasured }: Amount): Cell[] => [
  flow,
  status,
  count(runs),
  (unmeasured ? "at least " : "") + size(bytes),
];

async function stats({ store, place, options }: Context<Filters>): Promise<void> {
  const query = await lenientQueryOf(store, options);
  const groups = await withProgress("Measuring", () => store.getUsage(query));
  if (options.json) return printJson({ ...sum(groups), groups });
  if (groups.length === 0) return note(await whyNoRuns(store, place.name, options, query));
  const rows = groups.map((group) => row(safe(group.flowName), statusCell(group.status), group));
  const statuses = [...new Set(groups.map(({ status }) => status))].sort();
  if (statuses.length > 1 && groups.length > statuses.length) {
    const within = (status: string): Amount => sum(groups.filter((group) => group.status === status));
    rows.push([], ...statuses.map((status) => row(["all flows", "bold"], statusCell(status), within(status))));
  }
  await print(await table(LAYOUT, [...rows, row(["total", "bold"], "", sum(groups))]));
}

export function addStats(program: Command): void {
  const command = addCommand(program, "stats", "count runs and their size, by flow and status", [
    ["stats", "where the room goes"],
    ["stats --until 30d", "what runs older than 30 days take"],
  ]);
  addFilters(command).action(onStore("look", stats));
}
