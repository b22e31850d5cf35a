// Who this thread is, where its user's records are, and whether another process lives. Reads of /proc touch no disk.

import fs from "node:fs";
import os from "node:os";
import { join } from "node:path";
import { nodeStartedAt, realNow } from "../../core/async/clock.js";
import { isPid } from "../../core/index.js";
import { type Identity, type Op, type Probe, type Self, SysError } from "../sys/index.js";
import { errnoOf, IS_WINDOWS, isAbsence, runProgram } from "./native.js";

/** The unit of start times in /proc, which the kernel fixes for user space. */
export const TICK_MS = 10;

export interface ProcStat {
  zombie: boolean;
  parent: number;
  group: number;
  start: string;
}

export function parseProcStat(text: string): ProcStat {
  // The command's name comes first, in parentheses, and may itself hold spaces and parentheses.
  const fields = text.slice(text.lastIndexOf(")") + 2).split(" ");
  const ended = fields[0] === "Z" || fields[0] === "X";
  // A main thread that exits before the others leaves a living process in state Z.
  const zombie = ended && Number(fields[17]) <= 1;
  return { zombie, parent: Number(fields[1]), group: Number(fields[2]), start: fields[19] ?? "" };
}

/** A failure other than absence is thrown, so that a passing EMFILE cannot leave us with half an identity for good. */
function fromProc<T>(read: () => T): T | undefined {
  if (process.platform !== "linux") return undefined;
  try {
    return read();
  } catch (error) {
    if (isAbsence(error) || errnoOf(error) === "EACCES" || errnoOf(error) === "EPERM") return undefined;
    throw error;
  }
}

function readIdentity(): Identity {
  const [procPid, , thread] = fromProc(() => fs.readlinkSync("/proc/thread-self"))?.split("/") ?? [];
  // A /proc mounted for another pid namespace numbers processes differently, and tells nothing about ours.
  const ours = Number(procPid) === process.pid;
  return {
    pid: process.pid,
    host: os.hostname(),
    boot: fromProc(() => fs.readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim()),
    pidNamespace: fromProc(() => fs.readlinkSync("/proc/self/ns/pid")),
    start: ours ? fromProc(() => parseProcStat(fs.readFileSync("/proc/self/stat", "utf8")).start) : undefined,
    startedAt: ours ? undefined : Math.round(nodeStartedAt()),
    thread: ours ? Number(thread) : process.getBuiltinModule("node:worker_threads").threadId,
  };
}

const HELD = Symbol.for("runstore.heldTokens");
let identity: Identity | undefined;

export function describeSelf(blocking: boolean): Self {
  identity ??= readIdentity();
  const shared = globalThis as { [HELD]?: Set<string> };
  shared[HELD] ??= new Set();
  const bootMark = identity.boot ?? `about ${Math.round((realNow() / 1000 - os.uptime()) / 60)}`;
  return { identity, platform: process.platform, uid: process.geteuid?.(), bootMark, blocking, held: shared[HELD] };
}

export function hasProc(): boolean {
  identity ??= readIdentity();
  return identity.start !== undefined;
}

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

/** All that can be learnt without starting a program. */
function probeInPlace(pid: number, thread?: number): Probe {
  const state = probeBySignal(pid);
  if (state === "dead" || !hasProc()) return { state };
  try {
    const { zombie, start } = parseProcStat(fs.readFileSync(`/proc/${pid}/stat`, "utf8"));
    const threadEnded = thread !== undefined && !fs.statSync(`/proc/${pid}/task/${thread}`, { throwIfNoEntry: false });
    if (zombie || threadEnded) return { state: "dead" };
    return { state: "alive", start, startedAt: realNow() - os.uptime() * 1000 + Number(start) * TICK_MS };
  } catch {
    // The process has just ended, is hidden from us, or we are out of descriptors. Only the signal can tell which.
    return { state: probeBySignal(pid) === "dead" ? "dead" : "unknown" };
  }
}

export const PS_ENVIRONMENT = { LC_ALL: "C", TZ: "UTC" };

export function* probeProcess(pid: number, thread?: number): Op<Probe> {
  const probe = probeInPlace(pid, thread);
  if (probe.state === "dead" || process.platform === "linux" || IS_WINDOWS) return probe;
  const args = ["-o", "stat=", "-o", "lstart=", "-p", String(pid)];
  try {
    return (
      parsePsProbe((yield* runProgram("/bin/ps", args, { cwd: "/", env: PS_ENVIRONMENT, timeout: 5000 })).stdout) ??
      probe
    );
  } catch (error) {
    if (error instanceof SysError) return probe;
    throw error;
  }
}

export function parsePsProbe(output: string): Probe | undefined {
  const [, state, date] = /^\s*(\S+)\s+(\S.*\S)/.exec(output) ?? [];
  const startedAt = Date.parse(`${date} UTC`);
  if (state === undefined || Number.isNaN(startedAt)) return undefined;
  return state.startsWith("Z") ? { state: "dead" } : { state: "alive", start: String(startedAt), startedAt };
}

let chosenAgentDir: string | undefined;

export function setAgentDir(dir: string | undefined): void {
  chosenAgentDir = dir;
}

export function agentDir(): string {
  const dir = chosenAgentDir || process.env.TASKFLOW_AGENT_DIR || process.env.PI_CODING_AGENT_DIR || "~/.pi/agent";
  return dir === "~" || dir.startsWith("~/") ? join(os.homedir(), dir.slice(1)) : dir;
}
