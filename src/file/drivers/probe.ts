// Whether another process lives, and when it started.

import fs from "node:fs";
import { join } from "node:path";
import { isPid } from "../../core/index.js";
import { type Op, OUT_OF_RESOURCES, type Probe, SysError } from "../sys/index.js";
import { hasProc } from "./identity.js";
import { errnoOf, IS_WINDOWS, runProgram } from "./native.js";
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

export const PS_ENVIRONMENT = { LC_ALL: "C", TZ: "UTC" };
/** PowerShell can take several seconds to start on a busy machine. */
const QUERY_TIMEOUT_MS = 15_000;

export function* identifyProcess(pid: number): Op<Probe> {
  const probe = probeProcess(pid);
  if (probe.state === "dead" || process.platform === "linux") return probe;
  try {
    return (yield* IS_WINDOWS ? askPowerShell(pid) : askPs(pid)) ?? probeProcess(pid);
  } catch (error) {
    // A shortage must not put a living owner on a lease.
    if (error instanceof SysError && !OUT_OF_RESOURCES.includes(error.code)) return probe;
    throw error;
  }
}

function* askPs(pid: number): Op<Probe | undefined> {
  const args = ["-o", "stat=", "-o", "lstart=", "-p", String(pid)];
  const launch = { cwd: "/", env: PS_ENVIRONMENT, timeout: QUERY_TIMEOUT_MS };
  return parsePsProbe((yield* runProgram("/bin/ps", args, launch)).stdout);
}

export function parsePsProbe(output: string): Probe | undefined {
  const [, state, date] = /^\s*(\S+)\s+(\S.*\S)/.exec(output) ?? [];
  const startedAt = Date.parse(`${date} UTC`);
  if (state === undefined || Number.isNaN(startedAt)) return undefined;
  return state.startsWith("Z") ? { state: "dead" } : { state: "alive", start: String(startedAt), startedAt };
}

function* askPowerShell(pid: number): Op<Probe | undefined> {
  const system = join(process.env.SystemRoot ?? "C:\\Windows", "System32");
  const query = `(Get-CimInstance Win32_Process -Filter 'ProcessId=${pid}').CreationDate.ToFileTimeUtc()`;
  const args = ["-NoProfile", "-NonInteractive", "-Command", query];
  const launch = { cwd: system, env: process.env, timeout: QUERY_TIMEOUT_MS };
  return parseFileTime(
    (yield* runProgram(join(system, "WindowsPowerShell", "v1.0", "powershell.exe"), args, launch)).stdout,
  );
}

/** Windows counts in steps of 100 ns from the year 1601. */
export function parseFileTime(output: string): Probe | undefined {
  if (!/^\d{18}$/.test(output.trim())) return undefined;
  const startedAt = Number(output.trim().slice(0, -4)) + Date.UTC(1601, 0);
  return { state: "alive", start: String(startedAt), startedAt };
}
