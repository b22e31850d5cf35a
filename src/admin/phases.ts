// The store does not know what a phase is, so this reads the fields that the worker and taskflow use.

import type { Run } from "../index.js";

export interface Phase {
  readonly name: string;
  readonly status: unknown;
  readonly error: unknown;
  readonly start: number | undefined;
  readonly end: number | undefined;
}

export function timeOf(value: unknown): number | undefined {
  if (value instanceof Date) return timeOf(value.getTime());
  const time = typeof value === "string" && /^\d{4}-\d\d-\d\dT/.test(value) ? Date.parse(value) : value;
  return Number.isFinite(time) ? (time as number) : undefined;
}

export function fieldsOf(value: unknown): Record<string, unknown> {
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : {};
}

/** A phase that has not ended reaches to `openEnd`. */
export function phasesOf(run: Run, openEnd: number): Phase[] {
  return Object.entries(fieldsOf(run.phases)).map(([name, value]) => {
    const { status = typeof value === "string" ? value : undefined, error, startedAt, endedAt } = fieldsOf(value);
    const start = timeOf(startedAt);
    const end = timeOf(endedAt) ?? (start !== undefined && status === "running" ? Math.max(start, openEnd) : undefined);
    return { name, status, error, start, end };
  });
}

/** Taskflow keeps what its phases put out inside the run. */
export function inlineOutputs(run: Run): Map<string, string> {
  const phases = Object.entries(fieldsOf(run.phases)).map(([name, phase]) => [name, fieldsOf(phase).output]);
  const all = [...phases, ["final", fieldsOf(run).finalOutput]];
  return new Map(all.filter((pair): pair is [string, string] => typeof pair[1] === "string"));
}
