// What dead processes leave behind: temp files, locks, steal claims and trash.
import { sep } from "node:path";
import { atParent } from "../artifacts/trash.js";
import { inside } from "../disk/pin.js";
import { machineTag } from "../disk/temp.js";
import { removeTree } from "../disk/tree.js";
import { removeFile } from "../disk/write.js";
import { BINNED } from "../lock/bin.js";
import { describeOwner, verdictOn } from "../lock/judge.js";
import { sight } from "../lock/record.js";
import { steal } from "../lock/steal.js";
import { quote } from "../model/errors.js";
import { FLAT } from "../model/ids.js";
import { OWN_FOLDER } from "../model/layout.js";
import { isPid } from "../model/pid.js";
import type { Problem } from "../model/problems.js";
import { DAY_MS } from "../model/retention.js";
import { WORKSPACES } from "../model/spaces.js";
import type { Site } from "../runs/site.js";
import type { Stat } from "../sys/calls.js";
import { ABSENT, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { CONTEXTS, OUTPUTS, pathOf, type Way } from "./belongings.js";
import { ownNames, visitNames } from "./names.js";

const TEMP = /\.(\d{1,10})\.([0-9a-f]+)\.tmp$|\.lock\.stale\.(\d{1,10})\.[0-9a-f]+$/;
const LOCK = /\.lock$|\.steal\.[0-9a-f]{16}$/;
/** Outside `.runstore` only what is named after a run, a trace or the index is ours: a `yarn.lock` is not. */
const BESIDE_RUNS = /\.(json|trace\.jsonl)(\.lock(\.stolen|\.steal\.\w{16})?)?(\.\d+\.\w+\.tmp|\.stale\.\d+\.\w+)?$/;
const RUN_BIN = /\.json\.lock(\.stolen)?\.\d+\.[0-9a-f]{32}\.tmp$/;
const TOKEN_LENGTH = 32;

/** A pid that may be from another machine proves nothing, so its file must also have been left alone for this long. */
const QUIET_MS = 10 * 60_000;
/** Taskflow's trace lock stays empty while it is held, and is taken over at this age. */
const NAMELESS_MS = 60_000;
/** Whoever filled the trash empties it at once, or has given up. */
const TRASH_MS = 60_000;
/** No write of a run takes this long. */
const LONG_HELD_MS = 60_000;

export const isTransient = (name: string): boolean => TEMP.test(name) || LOCK.test(name);
export const isTransientBesideRuns = (name: string): boolean => isTransient(name) && BESIDE_RUNS.test(name);
export const isLock = (way: Way): boolean => LOCK.test(way.at(-1) as string);
export const isRunBin = (name: string): boolean => RUN_BIN.test(name);

export interface Leftover {
  readonly problem: Problem;
  /** Missing if it must stay. Gives false if it turned out to be needed. */
  readonly clear?: () => Op<boolean>;
}

/** The places of all that may be a leftover, but for the uploads among a run's outputs. */
export function* findTransients(site: Site): Op<Way[]> {
  const found: Way[] = [];
  yield* visitNames(site, (name, dir) => {
    if (isTransientBesideRuns(name)) found.push(dir === FLAT ? [name] : [dir, name]);
  });
  for (const folder of [undefined, "live", "cancel", "trash"]) {
    for (const name of yield* ownNames(site, folder)) {
      if (folder === "trash" || isTransient(name)) found.push(folder ? [OWN_FOLDER, folder, name] : [OWN_FOLDER, name]);
    }
  }
  return found;
}

export interface Judging {
  readonly signal?: AbortSignal;
  /** How long a temp file of taskflow's must have been left alone. */
  readonly quietMs?: number;
}

/** Undefined if it is gone, or its owner may be at work on it. */
export function* judgeTransient(
  site: Site,
  way: Way,
  { signal, quietMs = QUIET_MS }: Judging,
): Op<Leftover | undefined> {
  const [name, path] = [way.at(-1) as string, pathOf(site, way)];
  const stat = yield* sys.lstat(path);
  if (!stat) return undefined;
  const isOwn = way[0] === OWN_FOLDER;
  const isTrash = isOwn && way[1] === "trash";
  if (!isTrash && LOCK.test(name))
    return stat.kind === "folder" ? undefined : yield* judgeLock(site, path, way[1] === OUTPUTS);
  // Outside `.runstore`, a folder with such a name may be a flow's, or a run's context or workspace.
  const isBin = isRunBin(name) && way[0] !== CONTEXTS && way[0] !== WORKSPACES;
  if (stat.kind === "folder" && !isOwn && !isBin) return undefined;
  const given = isTrash && Math.abs((yield* sys.now()) - stat.ctimeMs) > TRASH_MS;
  if (!given && !(isTrash && !TEMP.test(name)) && !(yield* isAbandoned(name, stat, quietMs))) return undefined;
  // Its owner may have finished with it, and ended, since the first look.
  if (!(yield* sys.lstat(path))) return undefined;

  const what = isTrash ? "was deleted but is still in the trash" : "is a temp file of a process that has ended";
  function* clear(): Op<boolean> {
    yield* atParent(site, way, function* (parent) {
      if (isOwn) return yield* removeTree(parent, name, signal);
      if (stat?.kind !== "folder") return yield* removeFile(inside(parent, name));
      yield* atParent(site, [...way, BINNED], (bin) => removeFile(bin.path + sep + BINNED));
      yield* tolerate(ABSENT, sys.rmdir(inside(parent, name)));
    });
    return true;
  }
  return { problem: { code: "LEFTOVER", message: `${quote(path)} ${what}; a repair removes it`, path }, clear };
}

/** The uploads in a run's output folder, and what they have left. */
export const uploadsAmong = (key: string, names: readonly string[]): Way[] =>
  names.filter(isTransient).map((name) => [OWN_FOLDER, OUTPUTS, key, name]);

function* isAbandoned(name: string, stat: Stat, quietMs: number): Op<boolean> {
  const [, first, token = "", second] = TEMP.exec(name) ?? [];
  const pid = Number(first ?? second);
  const dead = !isPid(pid) || (yield* sys.probe(pid)).state === "dead";
  const isOurs = token.length === TOKEN_LENGTH;
  if (isOurs && token.startsWith(machineTag((yield* sys.self()).identity))) return dead;
  const ageMs = (yield* sys.now()) - stat.mtimeMs;
  // Our token shows that the pid is from another boot or container, where small pids are the rule.
  return isOurs ? ageMs > (dead ? QUIET_MS : DAY_MS) : dead && ageMs > quietMs;
}

/** An upload holds its lock for as long as its stream lasts. */
function* judgeLock(site: Site, path: string, isUpload: boolean): Op<Leftover | undefined> {
  const seen = yield* sight(path);
  if (!seen || (!seen.owner && Math.abs((yield* sys.now()) - seen.stat.mtimeMs) < NAMELESS_MS)) return undefined;
  const verdict = yield* verdictOn(seen, site.leaseMs);
  const heldMs = seen.owner && !isUpload ? (yield* sys.now()) - seen.owner.ts : 0;
  if (!verdict.steal && heldMs < LONG_HELD_MS) return undefined;
  // A living owner may have released it since it was read.
  const again = yield* sight(path);
  if (!again || again.owner?.token !== seen.owner?.token) return undefined;
  if (!verdict.steal) {
    const holder = `${describeOwner(seen.owner)}, which ${verdict.because}`;
    const message = `the lock ${quote(path)} has been held for ${Math.round(heldMs / 1000)} s by ${holder}`;
    return { problem: { code: "LOCK_HELD", message: `${message}; resume or end that process if it hangs`, path } };
  }
  const message = `the lock ${quote(path)} was left by ${describeOwner(seen.owner)}, which ${verdict.because}`;
  return {
    problem: { code: "STALE_LOCK", message: `${message}; a repair or the next writer clears it`, path },
    *clear() {
      // The first rounds may go to the claims of dead stealers.
      for (let round = 0; round < 4; round++) {
        const outcome = yield* steal(path, seen, site.leaseMs);
        if (outcome !== "retry") return outcome === "stolen";
        if ((yield* sight(path))?.stat.ctimeMs !== seen.stat.ctimeMs) return true;
      }
      return false;
    },
  };
}
