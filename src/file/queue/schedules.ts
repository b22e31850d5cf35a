// Schedules on files: one JSON file each, in `.runstore/schedules`, changed under a lock of its own that comes before
// every other. `core/queue/schedules.ts` has the steps of firing one.

import { clone, measure, toJson } from "../../core/data/encode.js";
import { hashOfText } from "../../core/data/hash.js";
import { isRecord, parseJson } from "../../core/data/json.js";
import { revive } from "../../core/data/typed-values.js";
import { isStoreError, messageOf, quote, type RunId, RunStoreError, type WaitOptions } from "../../core/index.js";
import {
  firing,
  MAX_SCHEDULE_BYTES,
  parseSchedule,
  type Schedule,
  type ScheduleChange,
  type ScheduleFacts,
  scheduleDueAt,
} from "../../core/queue/schedules.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { ticksOf } from "../../os/cron.js";
import { type Context, ensureDurableFolder, lockWait, prepareToWrite } from "../context.js";
import { cacheStat, isUnchanged, readFile, type StatCache, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { commit, isBusy, removeUnder, underLock } from "../lock/index.js";
import { metaNames } from "../names.js";
import { findHead } from "../runs/read.js";
import type { Store } from "../store.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { enqueue } from "./enqueue.js";

export const SCHEDULES = "schedules";

const TERMS = { what: "the schedule", maxBytes: MAX_SCHEDULE_BYTES, indented: true };
/** A schedule that could not be fired is tried again after this long. */
const RETRY_MS = 1000;

const fileOf = (name: string): string => `${hashOfText(name)}.json`;
export const isScheduleFile = (name: string): boolean => /^[0-9a-f]{32}\.json$/.test(name);

function encodeSchedule(schedule: Schedule): Buffer {
  const { data, types } = measure(schedule, TERMS);
  return Buffer.from(`${toJson({ ...(data as object), types }, 2)}\n`);
}

/** Undefined if there is no such file. One that cannot be used throws CONFIG_INVALID. */
export function* readSchedule(store: Context, file: string): Op<Schedule | undefined> {
  const path = metaPath(store, SCHEDULES, file);
  const content = yield* readFile(path, 2 * MAX_SCHEDULE_BYTES);
  if (content === "missing") return undefined;
  try {
    if (typeof content === "string") throw new Error(`it is ${content.replaceAll("-", " ")}`);
    const parsed = parseJson(content.bytes);
    if (!parsed.ok) throw new Error(parsed.detail);
    const json = parsed.value;
    const schedule = parseSchedule(isRecord(json) && json.types ? revive(json, json.types) : json);
    if (fileOf(schedule.name) !== file) throw new Error("its name is another schedule's");
    return schedule;
  } catch (cause) {
    const message = `the schedule in ${quote(path)} cannot be used: ${messageOf(cause)}; set it again, or remove the file`;
    throw new RunStoreError("CONFIG_INVALID", message, { path, cause });
  }
}

export function* changeSchedule(
  store: Store,
  name: string,
  change: ScheduleChange,
  wait: WaitOptions,
): Op<Schedule | undefined> {
  yield* prepareToWrite(store);
  const file = fileOf(name);
  const path = metaPath(store, SCHEDULES, file);
  return yield* underLock(
    metaPath(store, `schedule.${hashOfText(name)}.lock`),
    lockWait(store, wait),
    function* (lock) {
      let stored: Schedule | undefined;
      const damage = yield* faultOf(
        (function* () {
          stored = yield* readSchedule(store, file);
        })(),
      );
      // Setting or deleting a damaged schedule is how it is mended.
      if (damage && (change === firing || !isStoreError(damage, "CONFIG_INVALID"))) throw damage;
      const next = yield* change(stored, yield* factsOf(store, wait)) as Op<Schedule | undefined>;
      if (next === stored && !damage) return stored;
      yield* ensureDurableFolder(store, SCHEDULES);
      if (next) yield* commit(lock, path, encodeSchedule(next), { durable: store.durable });
      else yield* removeUnder(lock, path);
      if (store.durable) yield* syncFolder(metaPath(store, SCHEDULES));
      return next && (clone(next, TERMS) as Schedule);
    },
  );
}

function* factsOf(store: Store, wait: WaitOptions): Op<ScheduleFacts> {
  function* isUnfinished(id: RunId): Op<boolean> {
    const run = yield* findHead(store, id);
    return run !== undefined && !hasRunEnded(run.status);
  }
  return { now: yield* sys.now(), ticksOf, isUnfinished, enqueue: (request) => enqueue(store, request, wait) };
}

export function* readSchedules(store: Context): Op<Schedule[]> {
  const schedules: Schedule[] = [];
  for (const file of (yield* metaNames(store, SCHEDULES)).filter(isScheduleFile)) {
    const schedule = yield* readSchedule(store, file);
    if (schedule) schedules.push(schedule);
  }
  return schedules.sort((a, b) => (a.name < b.name ? -1 : 1));
}

interface KnownSchedule {
  readonly cached: StatCache;
  /** Missing if it cannot be used. */
  readonly schedule?: Schedule;
  /** After a failure, the monotonic time of the next try. */
  retryAt?: number;
  isReported?: boolean;
}

/** A worker's memory of the schedules. While none is due and their folder is unchanged, a look costs one `lstat`. */
export class Schedules {
  private folder?: StatCache;
  private known = new Map<string, KnownSchedule>();
  /** Of each flow's schedules: the earliest tick, and the latest time of planning, which shows a clock set back. */
  private byFlow = new Map<string, Pick<Schedule, "paused" | "nextAt" | "plannedAt">>();

  constructor(private readonly store: Store) {}

  /** Fires what is due for these flows, and returns when the next tick is. */
  *fireDue(flows: readonly string[] | undefined, wait: WaitOptions): Op<number> {
    yield* this.refresh();
    if (this.byFlow.size === 0) return Infinity;
    const now = yield* sys.now();
    if (this.nextDueAt(flows, now) > now) return this.nextDueAt(flows, now);
    for (const known of this.known.values()) {
      const { schedule } = known;
      if (schedule && scheduleDueAt(schedule, now) <= now && (!flows || flows.includes(schedule.run.flowName)))
        yield* this.fire(known, schedule, wait);
    }
    yield* this.refresh();
    const dueAt = this.nextDueAt(flows, now);
    return dueAt > now ? dueAt : now + RETRY_MS;
  }

  private nextDueAt(flows: readonly string[] | undefined, now: number): number {
    let dueAt = Infinity;
    for (const flow of flows ?? this.byFlow.keys()) {
      const times = this.byFlow.get(flow);
      if (times) dueAt = Math.min(dueAt, scheduleDueAt(times, now));
    }
    return dueAt;
  }

  /** A schedule that fails must not stop a worker. */
  private *fire(known: KnownSchedule, { name }: Schedule, wait: WaitOptions): Op<void> {
    if ((known.retryAt ?? -Infinity) > (yield* sys.monotonic())) return;
    const fault = yield* faultOf(changeSchedule(this.store, name, firing, wait));
    if (!fault) return;
    if (isStoreError(fault, "ABORTED")) throw fault;
    known.retryAt = (yield* sys.monotonic()) + RETRY_MS;
    if (isBusy(fault) || known.isReported) return;
    known.isReported = true;
    const message = `the schedule ${quote(name)} could not be fired, and will be tried again: ${fault.message}`;
    this.store.warn({ code: "NOT_RECOVERED", message, path: fault.path });
  }

  private *refresh(): Op<void> {
    const { store } = this;
    const stat = yield* sys.lstat(metaPath(store, SCHEDULES));
    if (stat ? isUnchanged(this.folder, stat) : this.known.size === 0) return;
    const folder = yield* cacheStat(this.folder, stat);
    const files = (yield* metaNames(store, SCHEDULES)).filter(isScheduleFile);
    const stats = yield* sys.lstatAll(files.map((file) => metaPath(store, SCHEDULES, file)));
    const known = new Map<string, KnownSchedule>();
    for (const [slot, file] of files.entries()) {
      const earlier = this.known.get(file);
      const isSame = earlier && isUnchanged(earlier.cached, stats[slot]);
      known.set(
        file,
        isSame ? earlier : yield* this.read(file, yield* cacheStat(earlier?.cached, stats[slot]), earlier),
      );
    }
    this.folder = folder;
    this.known = known;
    this.byFlow = new Map();
    for (const { schedule } of known.values()) {
      if (!schedule || schedule.paused) continue;
      const { nextAt = Infinity, plannedAt = -Infinity } = this.byFlow.get(schedule.run.flowName) ?? {};
      this.byFlow.set(schedule.run.flowName, {
        paused: false,
        nextAt: Math.min(nextAt, schedule.nextAt ?? Infinity),
        plannedAt: Math.max(plannedAt, schedule.plannedAt),
      });
    }
  }

  private *read(file: string, cached: StatCache, earlier: KnownSchedule | undefined): Op<KnownSchedule> {
    try {
      return { cached, schedule: yield* readSchedule(this.store, file) };
    } catch (error) {
      if (!isStoreError(error, "CONFIG_INVALID")) throw error;
      if (!earlier || earlier.schedule)
        this.store.warn({ code: "CONFIG_INVALID", message: error.message, path: error.path });
      return { cached };
    }
  }
}
