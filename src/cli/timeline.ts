// A run's phases as bars.

import { dataOf } from "../admin/condition.js";
import { duration, plural, timestamp } from "../admin/format.js";
import { type Attempt, extentOf, fieldsOf, lengthOf, type Phase, phasesOf } from "../admin/phases.js";
import { byFrequency } from "../admin/tree.js";
import type { Run } from "../index.js";
import { statusCell, styleOf } from "./format.js";
import { type Cell, type Column, table } from "./table.js";
import { columns, paint } from "./terminal.js";
import { brief, safe, shown } from "./text.js";

/** A phase, or one of its earlier attempts. */
type Row = Attempt & { name: Cell; status: unknown; kind?: string; note?: string };

/** About a screen. */
const MAX_PHASES = 30;
const MAX_OF_A_KIND = 10;

/** The failed, the unfinished, the retried and the slowest, in their own order. */
function notable(phases: readonly Phase[]): Set<Phase> {
  const kinds = [
    phases.filter(({ status, error }) => status === "failed" || error),
    phases.filter(({ status }) => status === "running"),
    phases.filter(({ status }) => status === "waiting"),
    phases.filter(({ attempts }) => attempts.length > 0),
    phases.filter((phase) => lengthOf(phase) >= 0).sort((a, b) => lengthOf(b) - lengthOf(a)),
  ];
  return new Set(kinds.flatMap((kind) => kind.slice(0, MAX_OF_A_KIND)));
}

function describeHidden(hidden: readonly Phase[], isAll: boolean): string {
  const statuses = hidden.flatMap(({ status }) => (typeof status === "string" ? brief(status) : []));
  const kinds = byFrequency(statuses).slice(0, 5);
  const number = isAll ? plural(hidden.length, "phase") : plural(hidden.length, "more phase");
  return paint("dim", `${number}${kinds.length > 0 ? ` (${kinds.join(", ")})` : ""}; --all shows them`);
}

/** What a phase of the worker waits for or has come to, where its status does not say. */
function noteOn(run: Run, { name, kind, status, until, runId, attempt }: Phase): string {
  const time = status === "waiting" && until !== undefined ? timestamp(until) : undefined;
  if (runId !== undefined) return safe(runId);
  if (kind === "step") return time ? `attempt ${attempt} at ${time}` : attempt > 1 ? `attempt ${attempt}` : "";
  if (time) return `until ${time}`;
  const hasNoMessage = kind === "message" && fieldsOf(fieldsOf(run.phases)[name]).result === undefined;
  return hasNoMessage && status === "completed" ? "timed out" : "";
}

/** A phase that is still running reaches to `openEnd`, and one of a run that is still waiting to now. */
export async function timeline(run: Run, openEnd: number, all = false): Promise<string[]> {
  const { substatus } = dataOf(run);
  const phases = phasesOf(run, substatus === "waiting" || substatus === "queued" ? Date.now() : openEnd);
  const { first, span } = extentOf(phases);
  const width = Math.max(10, Math.min(40, Math.floor(columns() / 3)));

  function bar({ start, end, status }: Row): Cell {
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
    .flatMap((phase): Row[] => [
      { ...phase, name: safe(phase.name), note: noteOn(run, phase) },
      ...phase.attempts.map((attempt, n): Row => {
        // Attempts from before a retry of the run have no number among the present ones.
        const number = phase.attempt - phase.attempts.length + n;
        return { ...attempt, name: [number > 0 ? `  attempt ${number}` : "  earlier", "dim"], status: "failed" };
      }),
    ]);
  const layout: Column<Row>[] = [
    { title: "PHASE", least: 12, cell: ({ name }) => name },
    { title: "KIND", spare: 2, cell: ({ kind = "" }) => safe(kind) },
    { title: "STATUS", least: 9, cell: ({ status }) => statusCell(status) },
    {
      title: "TOOK",
      right: true,
      cell: ({ start, end }) => (start === undefined || end === undefined ? "" : duration(end - start)),
    },
    { title: "TIMELINE", spare: 1, cell: bar },
    { title: "NOTE", least: 12, cell: ({ note = "" }) => [note, "dim"] },
    { title: "ERROR", least: 12, cell: ({ error }) => (error ? shown(error) : "") },
  ];
  const lines = rows.length > 0 ? await table(rows, layout) : [];
  return hidden.length > 0 ? [...lines, describeHidden(hidden, rows.length === 0)] : lines;
}
