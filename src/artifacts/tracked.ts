// A run's tracked processes. To record one, under the run's lock:
//
// 1. Write the private record, which has a random token.
// 2. Add the token to the run's marker in the store. This is the commit.
//
// A marker with a token that our record lacks means processes that we cannot look for: another user's, another
// machine's, or ours with the record lost. A record that a crash left without a marker is honoured all the same.
import { quote } from "../model/errors.js";
import { keyOf, type RunId } from "../model/ids.js";
import { isFiniteNumber, isRecord } from "../model/json.js";
import { isPid } from "../model/pid.js";
import { type Listing, listProcesses } from "../process/census.js";
import { type Family, type Member, survey } from "../process/family.js";
import { locate, type Whereabouts } from "../process/liveness.js";
import type { Site } from "../runs/site.js";
import type { Identity, Probe } from "../sys/calls.js";
import { type Op, sys } from "../sys/op.js";
import { type Place, type Remains, uses } from "./gate.js";
import { notePath, readNote, readPrivate, removePrivate, writeNote, writePrivate } from "./notes.js";

/** One user's processes among one set of pids. */
interface Keeper extends Pick<Identity, "host" | "boot" | "pidNamespace"> {
  readonly token: string;
}

interface Roll extends Keeper {
  readonly members: readonly Member[];
}

export interface Tracked {
  readonly own?: Roll;
  /** The rolls of other machines and containers that share our agent folder. */
  readonly others: readonly Roll[];
  /** Those of the marker. Undefined if there is none. */
  readonly keepers?: readonly Keeper[];
  /** Whether either file has entries from before a restart, or a flaw. */
  readonly outdated: boolean;
}

const recordName = (id: RunId): string => `${keyOf(id)}.processes.json`;

function isKeeper(value: unknown): value is Keeper {
  return isRecord(value) && typeof value.token === "string" && typeof value.host === "string";
}

function isMember(value: unknown): value is Member {
  return isRecord(value) && isPid(value.pid) && isPid(value.via) && isFiniteNumber(value.seenAt);
}

function isRoll(value: unknown): value is Roll {
  return isKeeper(value) && "members" in value && Array.isArray(value.members) && value.members.every(isMember);
}

const keeperHere = ({ host, boot, pidNamespace }: Identity, token: string): Keeper => ({
  token,
  host,
  boot,
  pidNamespace,
});

export function* readTracked(site: Site, id: RunId): Op<Tracked> {
  const { identity } = yield* sys.self();
  const where = (keeper: Keeper): Whereabouts => locate({ ...keeper, pid: 0 }, identity);
  const marker = yield* readNote(site, "tracked", id);
  const record = yield* readPrivate(site, recordName(id));
  const rolls = Array.isArray(record?.rolls) ? record.rolls.filter(isRoll) : [];
  // A marker that cannot be understood stands for processes that may live until the next restart.
  const isSound = Array.isArray(marker?.keepers) && marker.keepers.every(isKeeper);
  const keepers = isSound ? (marker?.keepers as Keeper[]) : marker && [keeperHere(identity, "unreadable")];
  return {
    own: rolls.find((roll) => where(roll) === "here"),
    others: rolls.filter((roll) => where(roll) === "elsewhere"),
    keepers: keepers?.filter((keeper) => where(keeper) !== "earlier-boot"),
    outdated: (marker && !isSound) || [...rolls, ...(keepers ?? [])].some((each) => where(each) === "earlier-boot"),
  };
}

function* saveMembers(site: Site, id: RunId, tracked: Tracked, members: readonly Member[]): Op<void> {
  const { own, others, keepers = [], outdated } = tracked;
  const keeper = keeperHere((yield* sys.self()).identity, own?.token ?? (yield* sys.random()));
  const foreign = keepers.filter(({ token }) => token !== keeper.token);
  const changed = outdated || JSON.stringify(members) !== JSON.stringify(own?.members ?? []);
  if (members.length > 0) {
    if (changed) yield* writePrivate(site, recordName(id), { rolls: [...others, { ...keeper, members }] });
    const isMarked = foreign.length < keepers.length && !outdated;
    if (!isMarked) yield* writeNote(site, "tracked", id, { keepers: [...foreign, keeper] });
  } else if (changed) {
    yield* writeNote(site, "tracked", id, foreign.length > 0 ? { keepers: foreign } : undefined);
    yield* others.length > 0
      ? writePrivate(site, recordName(id), { rolls: others })
      : removePrivate(site, recordName(id));
  }
}

function* look(members: readonly Member[], listing: Listing, folders: readonly Place[]): Op<Family> {
  const processes = listing.state === "listed" ? listing.processes : undefined;
  const readable = new Set(processes?.flatMap(({ pid, start }) => (start === undefined ? [] : pid)));
  // A listing leaves out what is hidden from us, and what has started since.
  const probes = new Map<number, Probe>();
  for (const { pid } of members) if (!readable.has(pid)) probes.set(pid, yield* sys.probe(pid));
  const now = yield* sys.now();
  const family = survey(members, { processes, probes, now, isInside: (each) => folders.some((f) => uses(each, f)) });
  // Where no group can ever be seen, an ended leader is not worth keeping.
  return listing.state === "unsupported" ? { ...family, members: family.members.filter((m) => !m.ended) } : family;
}

export function* track(site: Site, id: RunId, pid: number): Op<void> {
  const tracked = yield* readTracked(site, id);
  const { start } = yield* sys.probe(pid);
  const listing = yield* listProcesses(false);
  const group = listing.state === "listed" ? listing.processes.find((each) => each.pid === pid)?.group : undefined;
  const earlier = tracked.own?.members.filter((member) => member.pid !== pid) ?? [];
  const family = yield* look([...earlier, { pid, start, group, via: pid, seenAt: yield* sys.now() }], listing, []);
  yield* saveMembers(site, id, tracked, family.members);
}

export interface Check {
  /** The run's folders. Give them only with a listing that has places. */
  readonly folders?: readonly Place[];
  readonly lookOnly?: boolean;
}

/** Looks for the run's processes, records the descendants that it sees, and forgets those that have ended. */
export function* checkTracked(
  site: Site,
  id: RunId,
  tracked: Tracked,
  listing: Listing,
  { folders = [], lookOnly }: Check = {},
): Op<{ family: Family; remains: Remains }> {
  const { own, others, keepers = [] } = tracked;
  const family = yield* look(own?.members ?? [], listing, folders);
  if (!lookOnly) yield* saveMembers(site, id, tracked, family.members);
  const alive = [...family.living.map((member) => member.pid), ...family.strays];
  const placed = new Set(listing.state === "listed" ? listing.processes.flatMap((p) => (p.places ? p.pid : [])) : []);
  const unreadable = [...family.unreadable, ...alive.filter((pid) => folders.length > 0 && !placed.has(pid))];
  const stranger = others[0] ?? keepers.find(({ token }) => token !== own?.token);
  const marker = quote(notePath(site, "tracked", id));
  const lost =
    stranger && `${marker} tells of processes on ${quote(stranger.host)} that cannot be looked for from here`;
  return { family, remains: { alive, unreadable, lost } };
}

export function* forgetTracked(site: Site, id: RunId): Op<void> {
  yield* removePrivate(site, recordName(id));
  yield* writeNote(site, "tracked", id, undefined);
}
