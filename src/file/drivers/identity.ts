// Who this thread is, and where its user's records are.

import fs from "node:fs";
import os from "node:os";
import { join } from "node:path";
import { nodeStartedAt, realNow } from "../../core/async/clock.js";
import { sharedByThread } from "../../core/shared.js";
import type { Identity, Self } from "../sys/index.js";
import { errnoOf, IS_WINDOWS } from "./native.js";
import { ownClockShift, parseProcStat, readProc } from "./proc.js";

/** Undefined where a sandbox refuses to tell. */
function bootTime(): number | undefined {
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
    bootedAt: process.platform === "linux" || IS_WINDOWS ? undefined : bootTime(),
    pidNamespace: readProc(() => fs.readlinkSync("/proc/self/ns/pid")),
    // As this process reads it, which is what version 0.1 compares it with.
    start: stat && String(Number(stat.start) + ownClockShift()),
    startedAt: stat ? undefined : Math.round(nodeStartedAt()),
    thread: stat ? Number(thread) : process.getBuiltinModule("node:worker_threads").threadId,
  };
}

/** Version 0.1 keeps the set on `globalThis`, and a copy of it in this thread must see the same one. */
function heldTokens(): Set<string> {
  const context = globalThis as Record<symbol, Set<string>>;
  const key = Symbol.for("runstore.heldTokens");
  const held = sharedByThread("heldTokens", () => context[key] ?? new Set<string>());
  context[key] ??= held;
  return held;
}

let identity: Identity | undefined;

export function describeSelf(blocking: boolean): Self {
  identity ??= readIdentity();
  const bootMark = identity.boot ?? `about ${Math.round((bootTime() ?? nodeStartedAt()) / 60_000)}`;
  return { identity, platform: process.platform, uid: process.geteuid?.(), bootMark, blocking, held: heldTokens() };
}

export function hasProc(): boolean {
  identity ??= readIdentity();
  return identity.start !== undefined;
}

let chosenAgentDir: string | undefined;

export function setAgentDir(dir: string | undefined): void {
  chosenAgentDir = dir;
}

export function agentDir(): string {
  const dir = chosenAgentDir || process.env.TASKFLOW_AGENT_DIR || process.env.PI_CODING_AGENT_DIR || "~/.pi/agent";
  return dir === "~" || dir.startsWith("~/") ? join(os.homedir(), dir.slice(1)) : dir;
}
