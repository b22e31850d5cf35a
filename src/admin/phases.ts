// The store does not know what a phase is, so this reads the fields that the worker and taskflow use.

import { types } from "node:util";
import type { Run } from "../index.js";

export interface Attempt {
  readonly start: number | undefined;
  readonly end: number | undefined;
  readonly error: unknown;
}

export interface Phase extends Attempt {
  readonly name: string;
  readonly status: unknown;
  /** The worker's `step`, `sleep`, `message` or `child`. */
  readonly kind: string | undefined;
  /** The end of a sleep, the timeout of a wait, or the time of the next attempt. */
  readonly until: number | undefined;
  /** The id of the child that it started. */
  readonly runId: string | undefined;
  /** The number of the latest or next attempt, and when that started. */
  readonly attempt: number;
  readonly attemptAt: number | undefined;
  /** The last few attempts before it. */
  readonly attempts: Attempt[];
}

export function timeOf(value: unknown): number | undefined {
  if (types.isDate(value)) return timeOf(value.getTime());
  const time = typeof value === "string" && /^\d{4}-\d\d-\d\dT/.test(value) ? Date.parse(value) : value;
  return Number.isFinite(time) ? (time as number) : undefined;
}

export function fieldsOf(value: unknown): Record<string, unknown> {
  return typeof value === "object" && value !== null ? (value as Record<string, unknown>) : {};
}

const textOf = (value: unknown): string | undefined => (typeof value === "string" ? value : undefined);

function attemptOf(value: unknown): Attempt {
  const { startedAt, endedAt, error } = fieldsOf(value);
  return { start: timeOf(startedAt), end: timeOf(endedAt), error };
}

/** A phase that is running or waiting reaches to `openEnd`. */
export function phasesOf(run: Run, openEnd: number): Phase[] {
  return Object.entries(fieldsOf(run.phases)).map(([name, value]) => {
    const { status = textOf(value), kind, until, runId, attempt, attemptAt, attempts } = fieldsOf(value);
    const { start, end, error } = attemptOf(value);
    const isOpen = start !== undefined && (status === "running" || status === "waiting");
    return {
      name,
      status,
      error,
      start,
      end: end ?? (isOpen ? Math.max(start, openEnd) : undefined),
      kind: textOf(kind),
      until: timeOf(until),
      runId: textOf(runId),
      attempt: typeof attempt === "number" ? attempt : 1,
      attemptAt: timeOf(attemptAt),
      attempts: Array.isArray(attempts) ? attempts.map(attemptOf) : [],
    };
  });
}

export const lengthOf = ({ start, end }: Attempt): number =>
  start === undefined || end === undefined ? -1 : end - start;

/** When the first of the phases started, and how long they took in all. The length is never 0. */
export function extentOf(phases: readonly Phase[]): { first: number; span: number } {
  const times = phases.flatMap(({ start, end }) => [start, end]).filter((time) => time !== undefined);
  const first = times.reduce((a, b) => Math.min(a, b), times[0] ?? 0);
  return { first, span: times.reduce((a, b) => Math.max(a, b), first) - first || 1 };
}

/** Taskflow keeps what its phases put out inside the run. */
export function inlineOutputs(run: Run): Map<string, string> {
  const phases = Object.entries(fieldsOf(run.phases)).map(([name, phase]) => [name, fieldsOf(phase).output]);
  const all = [...phases, ["final", fieldsOf(run).finalOutput]];
  return new Map(all.filter((pair): pair is [string, string] => typeof pair[1] === "string"));
}
