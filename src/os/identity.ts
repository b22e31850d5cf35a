// Who this thread is.

import fs from "node:fs";
import os from "node:os";
import { nodeStartedAt, realNow } from "../core/async/clock.js";
import type { Identity } from "../core/process.js";
import { errnoOf } from "./errno.js";
import { ownClockShift, parseProcStat, readProc } from "./proc.js";

/** Undefined where a sandbox refuses to tell. */
export function bootTime(): number | undefined {
  try {
    return Math.round(realNow() - os.uptime() * 1000);
  } catch (error) {
    if (errnoOf(error) === "ERR_SYSTEM_ERROR") return undefined;
    throw error;
  }
}

function readIdentity(): Identity {
  const [procPid, , thread] = readProc(() => fs.readlinkSync("/proc/thread-self"))?.split("/") ?? [];
  // A /proc mounted for another pid namespace numbers processes differently, and tells nothing about ours.
  const ours = Number(procPid) === process.pid;
  const stat = ours ? readProc(() => parseProcStat(fs.readFileSync("/proc/self/stat", "utf8"))) : undefined;
  return {
    pid: process.pid,
    host: os.hostname(),
    boot: readProc(() => fs.readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim()),
    // Containers on Linux and Windows share the machine's boot and not its pids.
    bootedAt: ["linux", "win32"].includes(process.platform) ? undefined : bootTime(),
    pidNamespace: readProc(() => fs.readlinkSync("/proc/self/ns/pid")),
    // As this process reads it, which is what version 0.1 compares it with.
    start: stat && String(Number(stat.start) + ownClockShift()),
    startedAt: stat ? undefined : Math.round(nodeStartedAt()),
    thread: stat ? Number(thread) : process.getBuiltinModule("node:worker_threads").threadId,
  };
}

let identity: Identity | undefined;

export const ownIdentity = (): Identity => (identity ??= readIdentity());

export const hasProc = (): boolean => ownIdentity().start !== undefined;
