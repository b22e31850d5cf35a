// A run's phases as bars.

import { count, duration, plural } from "../admin/format.js";
import { extentOf, lengthOf, type Phase, phasesOf } from "../admin/phases.js";
import type { Run } from "../index.js";
import { statusCell, styleOf } from "./format.js";
import { type Cell, table } from "./table.js";
import { columns, paint } from "./terminal.js";
import { brief, safe, shown } from "./text.js";

/** About a screen. */
const MAX_PHASES = 30;
const MAX_OF_A_KIND = 10;

/** The failed, the running and the slowest, in their own order. */
function notable(phases: readonly Phase[]): Set<Phase> {
  const kinds = [
    phases.filter(({ status, error }) => status === "failed" || error),
    phases.filter(({ status }) => status === "running"),
    phases.filter((phase) => lengthOf(phase) >= 0).sort((a, b) => lengthOf(b) - lengthOf(a)),
  ];
  return new Set(kinds.flatMap((kind) => kind.slice(0, MAX_OF_A_KIND)));
}

function describeHidden(hidden: readonly Phase[], isAll: boolean): string {
  const counts = new Map<string, number>();
  for (const { status } of hidden) if (typeof status === "string") counts.set(status, (counts.get(status) ?? 0) + 1);
  const kinds = [...counts]
    .sort(([, a], [, b]) => b - a)
    .slice(0, 5)
    .map(([status, n]) => `${count(n)} ${brief(status)}`);
  const number = isAll ? plural(hidden.length, "phase") : plural(hidden.length, "more phase");
  return paint("dim", `${number}${kinds.length > 0 ? ` (${kinds.join(", ")})` : ""}; --all shows them`);
}

/** A phase that is still running reaches to `openEnd`. */
export async function timeline(run: Run, openEnd: number, all = false): Promise<string[]> {
  const phases = phasesOf(run, openEnd);
  const { first, span } = extentOf(phases);
  const width = Math.max(10, Math.min(40, Math.floor(columns() / 3)));

  function bar({ start, end, status }: Phase): Cell {
    const from = start ?? end;
    if (from === undefined) return "";
    const left = Math.min(width - 1, Math.round(((from - first) / span) * width));
    const length = Math.max(1, Math.round((((end ?? from) - first) / span) * width) - left);
    return [" ".repeat(left) + "█".repeat(length), styleOf(status)];
  }

  const picked = all || phases.length <= MAX_PHASES ? new Set(phases) : notable(phases);
  const hidden = phases.filter((phase) => !picked.has(phase));
  const rows = phases
    .filter((phase) => picked.has(phase))
    .map((phase): Cell[] => {
      const { name, status, error, start, end } = phase;
      const took = start === undefined || end === undefined ? "" : duration(end - start);
      return [safe(name), statusCell(status), took, bar(phase), error ? shown(error) : ""];
    });
  const layout = [
    { title: "PHASE", least: 12 },
    { title: "STATUS", least: 9 },
    { title: "TOOK", right: true },
    { title: "TIMELINE", spare: 1 },
    { title: "ERROR", least: 12 },
  ];
  const lines = rows.length > 0 ? await table(layout, rows) : [];
  return hidden.length > 0 ? [...lines, describeHidden(hidden, rows.length === 0)] : lines;
}
