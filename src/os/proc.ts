// What Linux's /proc says of one process. Reading it touches no disk.

import fs from "node:fs";
import os from "node:os";
import { monotonic, realNow } from "../core/async/clock.js";
import { errnoOf, isAbsence } from "./errno.js";

/** The unit of start times in /proc, which the kernel fixes for user space. */
const TICK_MS = 10;
const SECOND_MS = 1000;
/** The kernel adds a time namespace's offset in unsigned nanoseconds, so a start before its zero wraps by this much. */
const WRAP_TICKS = Math.round(2 ** 64 / (TICK_MS * 1e6));

/** A failure other than absence or denial is thrown, so that a passing EMFILE cannot pass for a fact. */
export function readProc<T>(read: () => T): T | undefined {
  if (process.platform !== "linux") return undefined;
  try {
    return read();
  } catch (error) {
    if (isAbsence(error) || ["ESRCH", "EACCES", "EPERM"].includes(errnoOf(error) ?? "")) return undefined;
    throw error;
  }
}

/** How many ticks a process's time namespace adds to each start time that the process reads. */
export function clockShift(pid: number | "self"): number {
  const offsets = readProc(() => fs.readFileSync(`/proc/${pid}/timens_offsets`, "utf8"));
  const [, seconds = 0, nanoseconds = 0] = /^boottime\s+(-?\d+)\s+(\d+)/m.exec(offsets ?? "") ?? [];
  return Math.round((Number(seconds) * 1000 + Number(nanoseconds) / 1e6) / TICK_MS);
}

let knownShift: number | undefined;
export const ownClockShift = (): number => (knownShift ??= clockShift("self"));

/** How long this thread has so far been ready to run while others had the cores. 0 where the system does not say. */
export function msWithoutCore(): number {
  try {
    return Number(readProc(() => fs.readFileSync("/proc/thread-self/schedstat", "utf8"))?.split(" ")[1] ?? 0) / 1e6;
  } catch {
    return 0;
  }
}

export interface ProcStat {
  zombie: boolean;
  parent: number;
  group: number;
  /** In ticks since the boot, whichever time namespace it is read from. */
  start: string;
}

export function parseProcStat(text: string): ProcStat {
  // The command's name comes first, in parentheses, and may itself hold spaces and parentheses.
  const fields = text.slice(text.lastIndexOf(")") + 2).split(" ");
  const ended = fields[0] === "Z" || fields[0] === "X";
  // A main thread that exits before the others leaves a living process in state Z.
  const zombie = ended && Number(fields[17]) <= 1;
  const ticks = Number(fields[19]);
  const start = String(ticks - (ticks > WRAP_TICKS / 2 ? WRAP_TICKS : 0) - ownClockShift());
  return { zombie, parent: Number(fields[1]), group: Number(fields[2]), start };
}

let ownStart: number | undefined;

/**
 * When the clock of start times began, on the wall clock as it is set now. In an LXC container the uptime counts from
 * the container's start, while start times stay the machine's. That shows: this process then seems to be from the future.
 */
function bootedAt(): number {
  const now = realNow();
  const uptimeMs = os.uptime() * 1000;
  ownStart ??= readProc(() => Number(parseProcStat(fs.readFileSync("/proc/self/stat", "utf8")).start));
  // Too low by any time that the machine slept, or that this process ran another program before Node.
  const leastUptimeMs = ownStart === undefined ? 0 : (ownStart + ownClockShift()) * TICK_MS + monotonic();
  if (leastUptimeMs < uptimeMs + SECOND_MS) return now - uptimeMs;
  const [, seconds] = /^btime (\d+)/m.exec(readProc(() => fs.readFileSync("/proc/stat", "utf8")) ?? "") ?? [];
  // The kernel cuts its boot time to whole seconds.
  return Math.min(now - leastUptimeMs, (Number(seconds ?? Infinity) + 1) * SECOND_MS);
}

/** Gives the function that turns a `start` into a time on the wall clock as it is set now. */
export function startTimes(): (start: string) => number {
  const zero = bootedAt();
  return (start) => zero + (Number(start) + ownClockShift()) * TICK_MS;
}
