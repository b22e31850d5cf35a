// Where a recorded process ran, and whether its pid still means that process.

import { LEASE_MS } from "../../core/index.js";
import { type Identity, type Op, type Probe, sys } from "../sys/index.js";

/** Where a recorded process ran, as seen from here. Only a pid from `here` can be probed. */
export type Machine = "here" | "earlier-boot" | "elsewhere";

/** The time of the boot moves when the clock is corrected. */
const BOOT_DRIFT_MS = 60_000;

/** A host name can change at any moment, so the boot id is compared first. */
export function machineOf(other: Omit<Identity, "pid" | "thread">, self: Identity): Machine {
  const sameName = other.host === self.host;
  if (other.boot !== self.boot) return sameName && other.boot && self.boot ? "earlier-boot" : "elsewhere";
  const sameBoot = self.boot !== undefined || Math.abs(Number(other.bootedAt) - Number(self.bootedAt)) < BOOT_DRIFT_MS;
  return (sameName || sameBoot) && other.pidNamespace === self.pidNamespace ? "here" : "elsewhere";
}

/** Whether the probed process started too late to be the one that was alive at `aliveAt`, allowing for the clock. */
export function isNewer({ startedAt = -Infinity }: Probe, aliveAt: number): boolean {
  return startedAt > aliveAt + LEASE_MS;
}

/** Each thread's cache of probes, kept for one lease. */
const answers = new WeakMap<Identity, Map<string, { probe: Probe; at: number }>>();

/**
 * `sys.identify` for callers that poll: it asks at most once a lease about one process. `since` is any time at which
 * that process was alive, and keeps an answer from being applied to a later process with the same pid.
 */
export function* identifyRarely(pid: number, since: number): Op<Probe> {
  const { identity } = yield* sys.self();
  const known = answers.get(identity) ?? new Map();
  answers.set(identity, known);
  const key = `process ${pid} ${since}`;
  const leave = yield* sys.lockKey(key, Infinity);
  try {
    const now = yield* sys.monotonic();
    for (const [each, { at }] of known) if (now - at > LEASE_MS) known.delete(each);
    const answer = known.get(key) ?? { probe: yield* sys.identify(pid), at: yield* sys.monotonic() };
    known.set(key, answer);
    return answer.probe;
  } finally {
    leave?.();
  }
}

/** For a process of which only the pid was recorded: false if it has ended, or a newer process has that pid. */
export function* mayBeAlive(pid: number, aliveAt: number): Op<boolean> {
  let probe = yield* sys.probe(pid);
  // No process can be newer until a lease has passed.
  if (probe.state !== "dead" && probe.startedAt === undefined && (yield* sys.realNow()) > aliveAt + LEASE_MS) {
    probe = yield* identifyRarely(pid, aliveAt);
  }
  return probe.state !== "dead" && !isNewer(probe, aliveAt);
}
