// A run's tracked processes. To record one, under the run's lock:
//
// 1. Write the private record, which has a random token.
// 2. Add the token to the run's marker in the store. This is the commit.
//
// A marker with a token that our record lacks means processes that we cannot look for: another user's, another
// machine's, or ours with the record lost. A record that a crash left without a marker is honoured all the same.

import { isFiniteNumber, isRecord } from "../../core/data/json.js";
import { isPid, keyOf, quote, type RunId } from "../../core/index.js";
import type { Context } from "../context.js";
import { listProcesses, type ProcessListing } from "../process/listing.js";
import { type Machine, machineOf, mayBeAlive } from "../process/liveness.js";
import { findDescendants, type Member, type ProcessTree } from "../process/tree.js";
import { resourcePath } from "../resources.js";
import { type Identity, type Op, type Probe, sys } from "../sys/index.js";
import { type FolderPaths, type LiveProcesses, uses } from "./can-remove.js";
import {
  type Fields,
  readPrivate,
  readSidecar,
  readStranded,
  removePrivate,
  removePrivateFile,
  writePrivate,
  writeSidecar,
} from "./sidecars.js";

/** Who tracked some processes: one user, in one pid namespace, during one boot. */
interface Tracker extends Pick<Identity, "host" | "boot" | "bootedAt" | "pidNamespace"> {
  readonly token: string;
}

interface PrivateRecord extends Tracker {
  readonly members: readonly Member[];
}

export interface Tracked {
  readonly own?: PrivateRecord;
  /** The records of other machines and containers that share our agent folder. */
  readonly others: readonly PrivateRecord[];
  /** The trackers that the marker names. Undefined if there is no marker. */
  readonly keepers?: readonly Tracker[];
  /** Whether either file has entries from before a restart, or is malformed. */
  readonly outdated: boolean;
  /** The record's file, if it is filed under an earlier path of the store. */
  readonly strandedAt?: string;
}

const recordName = (id: RunId): string => `${keyOf(id)}.processes.json`;

function isTracker(value: unknown): value is Tracker {
  return isRecord(value) && typeof value.token === "string" && typeof value.host === "string";
}

function isMember(value: unknown): value is Member {
  return isRecord(value) && isPid(value.pid) && isPid(value.via) && isFiniteNumber(value.seenAt);
}

function isPrivateRecord(value: unknown): value is PrivateRecord {
  return isTracker(value) && "members" in value && Array.isArray(value.members) && value.members.every(isMember);
}

const rollsOf = (record?: Fields): PrivateRecord[] =>
  Array.isArray(record?.rolls) ? record.rolls.filter(isPrivateRecord) : [];

/** The marker's real path is stored to tell a moved store from a copy. A copy must not signal these processes. */
function* writeRolls(store: Context, id: RunId, rolls: readonly PrivateRecord[]): Op<void> {
  const path = resourcePath({ root: yield* sys.realpath(store.root) }, "tracked", id);
  yield* writePrivate(store, recordName(id), { path, rolls });
}

const trackerHere = ({ host, boot, bootedAt, pidNamespace }: Identity, token: string): Tracker => ({
  token,
  host,
  boot,
  bootedAt,
  pidNamespace,
});

export function* readTracked(store: Context, id: RunId): Op<Tracked> {
  const { identity } = yield* sys.self();
  const where = (keeper: Tracker): Machine => machineOf(keeper, identity);
  const marker = yield* readSidecar(store, "tracked", id);
  const record = yield* readPrivate(store, recordName(id));
  // A marker that cannot be understood stands for processes that may live until the next restart.
  const isSound = Array.isArray(marker?.keepers) && marker.keepers.every(isTracker);
  const keepers = isSound ? (marker?.keepers as Tracker[]) : marker && [trackerHere(identity, "unreadable")];
  const stranded = (keepers && !record ? yield* readStranded(store, recordName(id)) : []).find(({ fields }) =>
    rollsOf(fields).some((roll) => keepers?.some(({ token }) => token === roll.token)),
  );
  const rolls = rollsOf(record ?? stranded?.fields);
  return {
    own: rolls.find((roll) => where(roll) === "here"),
    others: rolls.filter((roll) => where(roll) === "elsewhere"),
    keepers: keepers?.filter((keeper) => where(keeper) !== "earlier-boot"),
    outdated: (marker && !isSound) || [...rolls, ...(keepers ?? [])].some((each) => where(each) === "earlier-boot"),
    strandedAt: stranded?.file,
  };
}

function* saveMembers(store: Context, id: RunId, tracked: Tracked, members: readonly Member[]): Op<void> {
  const { own, others, keepers = [], outdated, strandedAt } = tracked;
  const keeper = trackerHere((yield* sys.self()).identity, own?.token ?? (yield* sys.random()));
  const foreign = keepers.filter(({ token }) => token !== keeper.token);
  const changed = outdated || strandedAt || JSON.stringify(members) !== JSON.stringify(own?.members ?? []);
  if (members.length > 0) {
    if (changed) yield* writeRolls(store, id, [...others, { ...keeper, members }]);
    const isMarked = foreign.length < keepers.length && !outdated;
    if (!isMarked) yield* writeSidecar(store, "tracked", id, { keepers: [...foreign, keeper] });
  } else if (changed) {
    yield* writeSidecar(store, "tracked", id, foreign.length > 0 ? { keepers: foreign } : undefined);
    yield* others.length > 0 ? writeRolls(store, id, others) : removePrivate(store, recordName(id));
  }
  if (strandedAt) yield* removePrivateFile(strandedAt);
}

function* findTree(
  members: readonly Member[],
  listing: ProcessListing,
  folders: readonly FolderPaths[],
): Op<ProcessTree> {
  const processes = listing.state === "listed" ? listing.processes : undefined;
  const readable = new Set(processes?.flatMap(({ pid, start }) => (start === undefined ? [] : pid)));
  // A listing leaves out what is hidden from us, and what has started since.
  const probes = new Map<number, Probe>();
  for (const { pid, start, seenAt } of members.filter((member) => !readable.has(member.pid))) {
    if (start !== undefined) probes.set(pid, yield* sys.identify(pid));
    else probes.set(pid, { state: (yield* mayBeAlive(pid, seenAt)) ? "unknown" : "dead" });
  }
  const now = yield* sys.realNow();
  const family = findDescendants(members, {
    processes,
    probes,
    now,
    isInside: (each) => folders.some((f) => uses(each, f)),
  });
  // An ended member is kept only to find its process group. That needs a listing, and our git leads no group.
  const isNeeded = ({ ended, checkout }: Member): boolean => !ended || (listing.state !== "unsupported" && !checkout);
  return { ...family, members: family.members.filter(isNeeded) };
}

/** Call under the run's lock. `checkout` marks the store's own git. */
export function* track(store: Context, id: RunId, pid: number, checkout?: string): Op<void> {
  const tracked = yield* readTracked(store, id);
  const listing = yield* listProcesses(false);
  // Without a listing no process is ever signalled, so its start time is not worth a slow query.
  const { start } = yield* listing.state === "listed" ? sys.identify(pid) : sys.probe(pid);
  const group = listing.state === "listed" ? listing.processes.find((each) => each.pid === pid)?.group : undefined;
  const earlier = tracked.own?.members.filter((member) => member.pid !== pid) ?? [];
  const family = yield* findTree(
    [...earlier, { pid, start, group, via: pid, seenAt: yield* sys.realNow(), checkout }],
    listing,
    [],
  );
  yield* saveMembers(store, id, tracked, family.members);
}

export interface Check {
  /** The run's folders. Give them only with a listing that has paths. */
  readonly folders?: readonly FolderPaths[];
  readonly lookOnly?: boolean;
}

/** Looks for the run's processes, records the descendants that it sees, and forgets those that have ended. */
export function* checkTracked(
  store: Context,
  id: RunId,
  tracked: Tracked,
  listing: ProcessListing,
  { folders = [], lookOnly }: Check = {},
): Op<{ family: ProcessTree; remains: LiveProcesses }> {
  const { own, others, keepers = [] } = tracked;
  const family = yield* findTree(own?.members ?? [], listing, folders);
  if (!lookOnly) yield* saveMembers(store, id, tracked, family.members);
  const alive = [...family.living, ...family.strays].map(({ pid }) => pid);
  const placed = new Set(listing.state === "listed" ? listing.processes.flatMap((p) => (p.paths ? p.pid : [])) : []);
  const unplaced = alive.filter((pid) => folders.length > 0 && !placed.has(pid));
  const unreadable = [...family.unreadable.map(({ pid }) => pid), ...unplaced];
  const stranger = others[0] ?? keepers.find(({ token }) => token !== own?.token);
  const marker = quote(resourcePath(store, "tracked", id));
  const lost = stranger && `${marker} records processes on ${quote(stranger.host)} that cannot be looked for from here`;
  return { family, remains: { alive, unreadable, lost } };
}

export function* forgetTracked(store: Context, id: RunId): Op<void> {
  yield* removePrivate(store, recordName(id));
  yield* writeSidecar(store, "tracked", id, undefined);
}

/** Forgets the processes that cannot be looked for from here. Call under the run's lock. */
export function* forgetUnreachable(store: Context, id: RunId): Op<void> {
  const tracked = yield* readTracked(store, id);
  yield* saveMembers(store, id, { ...tracked, others: [], keepers: [], outdated: true }, tracked.own?.members ?? []);
}
