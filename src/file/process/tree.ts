// Which processes belong to a run, given those recorded so far and a listing. Pure.

import { hasEnded } from "../../core/process.js";
import type { Probe, ProcessInfo } from "../sys/index.js";

export interface Member {
  readonly pid: number;
  /** Missing if it could not be read. Such a member is never signalled, and may be alive for as long as its pid is. */
  readonly start?: string;
  readonly group?: number;
  /** The tracked pid through which it was found. */
  readonly via: number;
  /** When it, or the group that it leads, was last known to be ours. */
  readonly seenAt: number;
  /** It has ended, and is kept for the group that it led. */
  readonly ended?: boolean;
  /** Set on the store's own git: the key of the workspace that it checks out. */
  readonly checkout?: string;
}

export interface ProcessTree {
  /** What to record. */
  readonly members: readonly Member[];
  /** The members that live, by pid and start time. */
  readonly living: readonly Member[];
  /** Processes in the group of a member that has ended. The group's id may have been reused, so they may be strangers. */
  readonly strays: readonly Member[];
  /** The members whose pid is in use, but whose start time cannot be compared. */
  readonly unreadable: readonly Member[];
}

export interface Observation {
  /** Undefined if there is no listing. */
  readonly processes: readonly ProcessInfo[] | undefined;
  /** For each member that the listing does not show with its start time. */
  readonly probes: ReadonlyMap<number, Probe>;
  readonly now: number;
  /** Whether a process works in one of the run's folders. */
  readonly isInside: (process: ProcessInfo) => boolean;
}

/** A pid is assumed not to be reused within this time, since the system would have to cycle through all pids. */
const REUSE_MS = 60_000;

function indexBy(processes: readonly ProcessInfo[], field: "parent" | "group"): Map<number | undefined, ProcessInfo[]> {
  const index = new Map<number | undefined, ProcessInfo[]>();
  for (const each of processes) {
    if (!index.get(each[field])?.push(each)) index.set(each[field], [each]);
  }
  return index;
}

export function findDescendants(
  recorded: readonly Member[],
  { processes, probes, now, isInside }: Observation,
): ProcessTree {
  const listed = new Map(processes?.map((each) => [each.pid, each]));
  const children = indexBy(processes ?? [], "parent");
  const groups = indexBy(processes ?? [], "group");
  // `seenAt` is updated rarely, so that a check that finds nothing new need not rewrite the record.
  const seen = (member: Member): Member => (now - member.seenAt < REUSE_MS / 4 ? member : { ...member, seenAt: now });

  const living = new Map<number, Member>();
  const doubtful: Member[] = [];
  const ended: Member[] = [];
  for (const member of recorded) {
    const probe = probes.get(member.pid) ?? { state: "alive", start: listed.get(member.pid)?.start };
    if (probe.state === "dead") ended.push({ ...member, ended: true });
    // A pid is not reused while a group has it as its id, so a new process with it proves that the group is gone too.
    else if (member.ended || hasEnded(member.start, probe)) continue;
    else if (member.start === undefined || probe.start === undefined) doubtful.push(member);
    else living.set(member.pid, seen(member));
  }

  function adopt(related: readonly ProcessInfo[] | undefined, via: number): void {
    for (const { pid, start, group } of related ?? []) {
      if (living.has(pid) || doubtful.some((member) => member.pid === pid)) continue;
      if (start === undefined) doubtful.push({ pid, group, via, seenAt: now });
      else living.set(pid, { pid, start, group, via, seenAt: now });
    }
  }
  const leaders: Member[] = [];
  const strays: Member[] = [];
  for (const leader of ended) {
    const group = groups.get(leader.pid);
    const isOurs = group?.some(
      (each) => living.has(each.pid) || (each.startedAt ?? Infinity) < leader.seenAt + REUSE_MS || isInside(each),
    );
    if (isOurs) adopt(group, leader.via);
    else for (const { pid } of group ?? []) strays.push({ pid, via: leader.via, seenAt: now });
    if (group || !processes) leaders.push(isOurs ? seen(leader) : leader);
  }
  // The loop also visits those that it adds.
  for (const { pid, via } of living.values()) {
    adopt(children.get(pid), via);
    adopt(groups.get(pid), via);
  }
  return {
    members: [...living.values(), ...doubtful, ...leaders],
    living: [...living.values()],
    strays: strays.filter(({ pid }) => !living.has(pid)),
    unreadable: doubtful,
  };
}

/**
 * The members to signal: `roots` and their descendants. Never pid 1, this process or one of its ancestors, nor what was
 * found only through one of those, since their other children have nothing to do with the run.
 */
export function stoppable(
  { members, living }: ProcessTree,
  roots: readonly Member[],
  processes: readonly ProcessInfo[],
  ownPid: number,
): Member[] {
  const listed = new Map(processes.map((each) => [each.pid, each]));
  const spared = new Set([1]);
  let pid: number | undefined = ownPid;
  for (; pid !== undefined && pid > 1 && !spared.has(pid); pid = listed.get(pid)?.parent) spared.add(pid);
  if (pid === undefined) {
    // An ancestor is hidden from us, so any process that is not younger than this one may be an ancestor.
    const ownStart = listed.get(ownPid)?.startedAt ?? Infinity;
    for (const each of processes) if ((each.startedAt ?? 0) <= ownStart) spared.add(each.pid);
  }
  // The pid of a member that has ended may be ours by now, which says nothing about what was found through it.
  const sparedMembers = new Set(members.flatMap(({ pid, ended }) => (spared.has(pid) && !ended ? pid : [])));
  const targets = new Set(
    roots.flatMap((each) => (spared.has(each.pid) || sparedMembers.has(each.via) ? [] : each.pid)),
  );
  const children = indexBy(processes, "parent");
  const groups = indexBy(processes, "group");
  for (const target of targets) {
    for (const related of [...(children.get(target) ?? []), ...(groups.get(target) ?? [])]) {
      if (!spared.has(related.pid)) targets.add(related.pid);
    }
  }
  return living.filter((member) => member.pid > 1 && targets.has(member.pid));
}
