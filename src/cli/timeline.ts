// A run's phases as bars. The store does not know what a phase is, so this reads the fields that taskflow uses.
import type { Run } from "../index.js";
import { duration, statusCell, styleOf } from "./format.js";
import { type Cell, table } from "./table.js";
import { columns } from "./terminal.js";
import { safe, shown } from "./text.js";

interface Phase {
  readonly name: string;
  readonly status: unknown;
  readonly error: unknown;
  readonly start: number | undefined;
  readonly end: number | undefined;
}

export function timeOf(value: unknown): number | undefined {
  const time = typeof value === "string" && /^\d{4}-\d\d-\d\dT/.test(value) ? Date.parse(value) : value;
  return Number.isFinite(time) ? (time as number) : undefined;
}

export function fieldsOf(value: unknown): Record<string, unknown> {
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : {};
}

function phasesOf(run: Run, openEnd: number): Phase[] {
  return Object.entries(fieldsOf(run.phases)).map(([name, value]) => {
    const { status = typeof value === "string" ? value : undefined, error, startedAt, endedAt } = fieldsOf(value);
    const start = timeOf(startedAt);
    const end = timeOf(endedAt) ?? (start !== undefined && status === "running" ? Math.max(start, openEnd) : undefined);
    return { name, status, error, start, end };
  });
}

/** A phase that is still running reaches to `openEnd`. */
export async function timeline(run: Run, openEnd: number): Promise<string[]> {
  const phases = phasesOf(run, openEnd);
  const times = phases.flatMap(({ start, end }) => [start, end]).filter((time) => time !== undefined);
  const first = times.reduce((a, b) => Math.min(a, b), Infinity);
  const span = times.reduce((a, b) => Math.max(a, b), -Infinity) - first || 1;
  const width = Math.max(10, Math.min(40, Math.floor(columns() / 3)));

  function bar({ start, end, status }: Phase): Cell {
    const from = start ?? end;
    if (from === undefined) return "";
    const left = Math.min(width - 1, Math.round(((from - first) / span) * width));
    const length = Math.max(1, Math.round((((end ?? from) - first) / span) * width) - left);
    return [" ".repeat(left) + "█".repeat(length), styleOf(status)];
  }

  const rows = phases.map((phase): Cell[] => {
    const { name, status, error, start, end } = phase;
    const took = start === undefined || end === undefined ? "" : duration(end - start);
    return [safe(name), statusCell(status), took, bar(phase), error ? shown(error) : ""];
  });
  const layout = [
    { title: "PHASE", least: 12 },
    { title: "STATUS", least: 9 },
    { title: "TOOK", right: true },
    { title: "TIMELINE" },
    { title: "ERROR", least: 12 },
  ];
  return rows.length > 0 ? table(layout, rows) : [];
}
