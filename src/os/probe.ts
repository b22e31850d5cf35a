// Whether another process lives, as far as can be told at once.

import fs from "node:fs";
import { isPid } from "../core/index.js";
import type { Probe } from "../core/process.js";
import { errnoOf } from "./errno.js";
import { hasProc } from "./identity.js";
import { clockShift, ownClockShift, parseProcStat, readProc, startTimes } from "./proc.js";

/** Signal 0 sends nothing. Only ESRCH proves death: EPERM is a living process of another user. */
export function probeBySignal(
  pid: unknown,
  signalZero: (pid: number, signal: 0) => unknown = (target) => process.kill(target, 0),
): Probe["state"] {
  if (!isPid(pid)) return "dead";
  try {
    signalZero(pid, 0);
    return "alive";
  } catch (error) {
    return errnoOf(error) === "ESRCH" ? "dead" : "unknown";
  }
}

/** Whether `recorded` is `start` as the process reads it in its own time namespace. An offset is not in whole ticks. */
function isShifted(pid: number, start: string, recorded: string): boolean {
  const shift = clockShift(pid);
  return (shift !== 0 || ownClockShift() !== 0) && Math.abs(Number(start) + shift - Number(recorded)) <= 1;
}

export function probeProcess(pid: number, thread?: number, recorded?: string): Probe {
  const state = probeBySignal(pid);
  if (state === "dead" || !hasProc()) return { state };
  const text = readProc(() => fs.readFileSync(`/proc/${pid}/stat`, "utf8"));
  // The process has just ended, or is hidden from us. Only the signal can tell which.
  if (!text) return { state: probeBySignal(pid) === "dead" ? "dead" : "unknown" };
  const { zombie, start } = parseProcStat(text);
  const threadEnded = thread !== undefined && !fs.statSync(`/proc/${pid}/task/${thread}`, { throwIfNoEntry: false });
  if (zombie || threadEnded) return { state: "dead" };
  const isRecorded = recorded !== undefined && (start === recorded || isShifted(pid, start, recorded));
  return { state: "alive", start: isRecorded ? recorded : start, startedAt: startTimes()(start) };
}
