// Schedules, whatever stores them. A worker fires one under the schedule's lock:
//
// 1. Read it again, and work out the ticks that are due.
// 2. For each, enqueue a run whose id is made from the schedule's name and the tick, unless that run exists.
// 3. Store the time of the next tick.
//
// A crash before 3 has the next worker repeat step 2, which the ids make harmless.

import { clone, isSameValue } from "../data/encode.js";
import { hashOfText } from "../data/hash.js";
import { isFields, isFiniteNumber } from "../data/json.js";
import { invalid, isStoreError, quote, RunStoreError } from "../errors.js";
import { isRunId, type RunId, safeFlowDirName } from "../ids.js";
import { MIB } from "../limits.js";
import { checkFlag, checkKeys } from "../options.js";
import { checkText, type NewRun, type Run } from "../runs/run.js";
import type { Asking } from "./facts.js";
import { type EnqueueRequest, enqueueRequest, type QueueOptions } from "./requests.js";

const RUN_OPTIONS = ["priority", "group", "maxAttempts", "exclusive", "replace"] as const;

export interface ScheduleOptions<R extends Run = Run> {
  /** Five fields, or six with seconds. */
  cron: string;
  /** The default is UTC. */
  timeZone?: string;
  /** What each tick enqueues. It has no `runId`. */
  run: NewRun<R>;
  options?: Pick<QueueOptions, (typeof RUN_OPTIONS)[number]>;
  /** What becomes of the ticks that passed while no worker looked. The default is `latest`. */
  missed?: "latest" | "all" | "none";
  /** What a tick does while the last run is unfinished. The default is `skip`. */
  overlap?: "skip" | "queue" | "allow";
  /** If it is left out, a pause stays as it is. */
  paused?: boolean;
}

export interface Schedule<R extends Run = Run> extends Readonly<Required<ScheduleOptions<R>>> {
  readonly name: string;
  /** The first tick that has not fired. Missing if there will be none. */
  readonly nextAt?: number;
  /** When `nextAt` was worked out. */
  readonly plannedAt: number;
  /** The tick of the last run that it made. */
  readonly lastAt?: number;
  readonly lastRunId?: string;
}

type Definition = Omit<Required<ScheduleOptions>, "paused">;

/** Gives the first tick after a time, if there is one. */
type NextTick = (after: number) => number | undefined;
/** Throws INVALID_ARGUMENT for a pattern or a zone that cannot be used. */
export type TicksOf = (schedule: Pick<Definition, "cron" | "timeZone">) => NextTick;

export interface ScheduleFacts {
  readonly now: number;
  readonly ticksOf: TicksOf;
  /** False for a run that is gone. */
  isUnfinished(id: RunId): Asking<boolean>;
  enqueue(request: EnqueueRequest): Asking<unknown>;
}

/** Runs under the schedule's lock. It returns the schedule to store, `stored` itself to leave it, or undefined to remove it. */
export type ScheduleChange = (stored: Schedule | undefined, facts: ScheduleFacts) => Asking<Schedule | undefined>;

export const MAX_SCHEDULE_BYTES = MIB;
const MAX_NAME_LENGTH = 256;
/** With `missed: "all"`, only the latest so many. */
const MAX_MISSED = 100;
/** With `missed: "none"`, a tick counts as missed once it is this late. */
const LATE_MS = 60_000;
/** A clock that is set back by more than this was wrong before, and what was planned by it is planned again. */
const CORRECTION_MS = 3 * 3_600_000;

export function checkScheduleName(name: unknown): string {
  if (typeof name === "string" && name !== "" && name.length <= MAX_NAME_LENGTH) return name;
  throw invalid("a schedule's name", `a string of 1 to ${MAX_NAME_LENGTH} characters`, name);
}

function oneOf<T extends string>(what: string, value: unknown, choices: readonly [T, ...T[]]): T {
  if (value === undefined || choices.includes(value as T)) return (value as T | undefined) ?? choices[0];
  throw invalid(what, `one of ${choices.join(", ")}`, value);
}

function checkDefinition(given: Partial<ScheduleOptions>): Definition {
  const { cron, timeZone = "UTC", run, options = {} } = given;
  if (!isFields(run)) throw invalid("run", "an object", run);
  if (run.runId !== undefined) throw invalid("run.runId", "absent, since each tick makes a run of its own", run.runId);
  checkKeys("options", options, RUN_OPTIONS);
  enqueueRequest(run, options);
  const definition = {
    cron: checkText("cron", cron).trim(),
    timeZone: checkText("timeZone", timeZone),
    run,
    options,
    missed: oneOf("missed", given.missed, ["latest", "all", "none"]),
    overlap: oneOf("overlap", given.overlap, ["skip", "queue", "allow"]),
  };
  return clone(definition, { what: "the schedule", maxBytes: MAX_SCHEDULE_BYTES / 2 }) as Definition;
}

/** Checks a schedule that was read back, and that anyone may have edited. Throws INVALID_ARGUMENT with the cause. */
export function parseSchedule(value: unknown): Schedule {
  if (!isFields(value)) throw invalid("a schedule", "an object", value);
  const { name, paused, nextAt, plannedAt, lastAt, lastRunId } = value;
  for (const [what, time] of Object.entries({ nextAt: nextAt ?? 0, plannedAt, lastAt: lastAt ?? 0 }))
    if (!isFiniteNumber(time)) throw invalid(what, "a number of milliseconds since 1970", time);
  if (lastRunId !== undefined && !isRunId(lastRunId)) throw invalid("lastRunId", "a run id", lastRunId);
  const history = Object.entries({ nextAt, plannedAt, lastAt, lastRunId }).filter(([, each]) => each !== undefined);
  const checked = { name: checkScheduleName(name), ...checkDefinition(value), paused: checkFlag("paused", paused) };
  return { ...checked, ...Object.fromEntries(history) } as Schedule;
}

function noSchedule(name: string): RunStoreError {
  return new RunStoreError("SCHEDULE_NOT_FOUND", `there is no schedule ${quote(name)}`);
}

const planned = (next: NextTick, now: number) => ({ nextAt: next(now), plannedAt: now });

/** `setSchedule`. Given `paused` alone, it changes only that. */
export function setting(name: string, given: Partial<ScheduleOptions>, ticksOf: TicksOf): ScheduleChange {
  checkKeys("the schedule", given, ["cron", "timeZone", "run", "options", "missed", "overlap", "paused"]);
  const { paused, ...rest } = given;
  checkFlag("paused", paused);
  const onlyPauses = paused !== undefined && Object.values(rest).every((value) => value === undefined);
  const definition = onlyPauses ? undefined : checkDefinition(given);
  if (definition && ticksOf(definition)(Date.now()) === undefined)
    throw invalid("cron", "a pattern that fires at some time", definition.cron);

  // biome-ignore lint/correctness/useYield: every change is a generator, and this one needs no facts.
  return function* (stored, { now }) {
    if (!stored && !definition) throw noSchedule(name);
    const next = { name, ...stored, ...definition, paused: paused ?? stored?.paused ?? false } as Schedule;
    if (isSameValue(next, stored)) return stored;
    // The ticks that fall into a pause are not missed ones.
    const goesOn = stored?.cron === next.cron && stored.timeZone === next.timeZone && (!stored.paused || next.paused);
    return goesOn ? next : { ...next, ...planned(ticksOf(next), now) };
  };
}

/** When a worker should next call `firing` for the schedule. */
export function scheduleDueAt(
  { paused, nextAt = Infinity, plannedAt }: Pick<Schedule, "paused" | "nextAt" | "plannedAt">,
  now: number,
): number {
  return paused ? Infinity : plannedAt > now + CORRECTION_MS ? -Infinity : nextAt;
}

/** The last `count` ticks from `first` up to `now`. It looks back in growing windows, so a long gap costs little. */
function latestTicks(next: NextTick, first: number, now: number, count: number): number[] {
  for (let windowMs = 1000 * count; ; windowMs *= 2) {
    const isWhole = now - windowMs <= first;
    const ticks: number[] = [];
    for (let tick = isWhole ? first : next(now - windowMs); tick !== undefined && tick <= now; tick = next(tick))
      ticks.push(tick);
    if (isWhole || ticks.length >= count) return ticks.slice(-count);
  }
}

function* enqueueTick(schedule: Schedule, tick: number, facts: ScheduleFacts): Asking<Schedule> {
  const { name, run, options, overlap } = schedule;
  const prefix = safeFlowDirName(name).replaceAll(".", "_").slice(0, 40);
  const time = new Date(tick).toISOString().replace(/\.000|[-:.]/g, "");
  const runId = `${prefix}-${time}-${hashOfText(name).slice(0, 12)}`;
  const exclusive = options.exclusive ?? (overlap === "allow" ? undefined : `schedule:${name}`);
  const request = enqueueRequest({ ...run, runId }, { ...options, exclusive, if: (stored) => !stored });
  try {
    yield* facts.enqueue({ ...request, schedule: { name, tick } });
  } catch (error) {
    if (!isStoreError(error, "CONDITION_FAILED")) throw error;
  }
  return { ...schedule, lastAt: tick, lastRunId: runId };
}

/** Steps 1 to 3. */
export const firing: ScheduleChange = function* (stored, facts) {
  const { now } = facts;
  if (!stored || scheduleDueAt(stored, now) > now) return stored;
  const { nextAt = Infinity, missed, overlap, lastRunId } = stored;
  const next = facts.ticksOf(stored);
  const due = nextAt > now ? [] : latestTicks(next, nextAt, now, missed === "all" ? MAX_MISSED : 1);
  const isSkipped = overlap === "skip" && isRunId(lastRunId) && (yield* facts.isUnfinished(lastRunId));
  let schedule = stored;
  for (const tick of isSkipped ? [] : due)
    if (missed !== "none" || now - tick <= LATE_MS) schedule = yield* enqueueTick(schedule, tick, facts);
  return { ...schedule, ...planned(next, now) };
};

/** `runSchedule`: one run now, beside the ticks. It waits for an unfinished one unless the schedule allows overlaps. */
export const runningNow = (name: string): ScheduleChange =>
  function* (stored, facts) {
    if (!stored) throw noSchedule(name);
    // Ticks fall on whole seconds, and each run needs an id of its own.
    const time = Math.max(Math.floor(facts.now), (stored.lastAt ?? 0) + 1);
    return yield* enqueueTick(stored, time % 1000 === 0 ? time + 1 : time, facts);
  };

/** `deleteSchedule`. */
// biome-ignore lint/correctness/useYield: every change is a generator, and this one needs no facts.
export const removing: ScheduleChange = function* () {
  return undefined;
};
