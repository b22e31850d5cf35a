// When another process started, on the systems where it takes a program to tell.

import { join } from "node:path";
import { probeProcess } from "../../os/probe.js";
import { type Op, OUT_OF_RESOURCES, type Probe, SysError } from "../sys/index.js";
import { IS_WINDOWS, runProgram } from "./native.js";

export const PS_ENVIRONMENT = { LC_ALL: "C", TZ: "UTC" };
/** PowerShell can take several seconds to start on a busy machine. */
const QUERY_TIMEOUT_MS = 15_000;

export function* identifyProcess(pid: number): Op<Probe> {
  const probe = probeProcess(pid);
  if (probe.state === "dead" || process.platform === "linux") return probe;
  try {
    return (yield* IS_WINDOWS ? askPowerShell(pid) : askPs(pid)) ?? probeProcess(pid);
  } catch (error) {
    // Running out of resources must not count as "cannot tell", which would let a living owner's lease expire.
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
