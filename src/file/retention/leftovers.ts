// What dead processes leave behind: temp files, locks, steal claims and trash.

import { basename, sep } from "node:path";
import { FLAT, isPid, type Problem, quote } from "../../core/index.js";
import { DAY_MS } from "../../core/retention/policy.js";
import type { Context } from "../context.js";
import { inside, machineTag, removeFile, removeTree } from "../fs/index.js";
import { CONTEXTS } from "../interop/index.js";
import { META_FOLDER, type PathSegments, pathOf } from "../layout.js";
import { BINNED, describeOwner, generationOf, readLock, steal, verdictOn } from "../lock/index.js";
import { metaNames, visitNames } from "../names.js";
import { foldersOf, RESOURCES, resourcesWhere } from "../resources.js";
import { SETTINGS_FOLDER } from "../settings.js";
import { clearKey, KEYS, keyOfLock } from "../state/keys.js";
import type { Store } from "../store.js";
import { ABSENT, type Op, type Stat, sys, tolerate } from "../sys/index.js";
import { atParent } from "../trash.js";
import { isCheckoutLock } from "../workspaces/holders.js";
import { WORKSPACES } from "../workspaces/names.js";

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

/** The folders in `.runstore` whose files are replaced by way of a temp file. */
export const FOLDERS_WITH_TEMPS = [...foldersOf(resourcesWhere(({ kind }) => kind === "file")), KEYS, SETTINGS_FOLDER];

export const isTransient = (name: string): boolean => TEMP.test(name) || LOCK.test(name);
export const isTransientBesideRuns = (name: string): boolean => isTransient(name) && BESIDE_RUNS.test(name);
export const isLock = (segments: PathSegments): boolean => LOCK.test(segments.at(-1) as string);
export const isRunBin = (name: string): boolean => RUN_BIN.test(name);

export interface Leftover {
  readonly problem: Problem;
  /** Missing if it must stay. Gives false if it turned out to be needed. */
  readonly clear?: () => Op<boolean>;
}

/** The places of all that may be a leftover, but for the uploads among a run's outputs. */
export function* findTransients(store: Context): Op<PathSegments[]> {
  const found: PathSegments[] = [];
  yield* visitNames(store, (name, dir) => {
    if (isTransientBesideRuns(name)) found.push(dir === FLAT ? [name] : [dir, name]);
  });
  for (const folder of [undefined, ...FOLDERS_WITH_TEMPS, "trash"]) {
    for (const name of yield* metaNames(store, folder)) {
      if (folder === "trash" || isTransient(name))
        found.push(folder ? [META_FOLDER, folder, name] : [META_FOLDER, name]);
    }
  }
  return found;
}

export interface LeftoverOptions {
  readonly signal?: AbortSignal;
  /** How long a temp file of taskflow's must have been left alone. */
  readonly quietMs?: number;
}

/** Undefined if it is gone, or its owner may be at work on it. */
export function* checkTransient(
  store: Store,
  segments: PathSegments,
  { signal, quietMs = QUIET_MS }: LeftoverOptions,
): Op<Leftover | undefined> {
  const name = segments.at(-1) as string;
  const path = pathOf(store, segments);
  const stat = yield* sys.lstat(path);
  if (!stat) return undefined;
  const isOwn = segments[0] === META_FOLDER;
  const isTrash = isOwn && segments[1] === "trash";
  if (!isTrash && LOCK.test(name))
    return stat.kind === "folder"
      ? undefined
      : yield* checkLock(store, path, segments[1] === RESOURCES.outputs.folder || isCheckoutLock(name));
  // Outside `.runstore`, a folder with such a name may be a flow's, or a run's context or workspace.
  const isBin = isRunBin(name) && segments[0] !== CONTEXTS && segments[0] !== WORKSPACES;
  if (stat.kind === "folder" && !isOwn && !isBin) return undefined;
  const given = isTrash && Math.abs((yield* sys.realNow()) - stat.ctimeMs) > TRASH_MS;
  if (!given && !(isTrash && !TEMP.test(name)) && !(yield* isAbandoned(name, stat, quietMs))) return undefined;
  // Its owner may have finished with it, and ended, since the first `lstat`.
  if (!(yield* sys.lstat(path))) return undefined;

  const what = isTrash ? "was deleted but is still in the trash" : "is a temp file of a process that has ended";
  function* clear(): Op<boolean> {
    yield* atParent(store, segments, function* (parent) {
      if (isOwn) return yield* removeTree(parent, name, signal);
      if (stat?.kind !== "folder") return yield* removeFile(inside(parent, name));
      yield* atParent(store, [...segments, BINNED], (bin) => removeFile(bin.path + sep + BINNED));
      yield* tolerate(ABSENT, sys.rmdir(inside(parent, name)));
    });
    return true;
  }
  return { problem: { code: "LEFTOVER", message: `${quote(path)} ${what}; a repair removes it`, path }, clear };
}

/** The uploads in a run's output folder, and what they have left. */
export const uploadsAmong = (key: string, names: readonly string[]): PathSegments[] =>
  names.filter(isTransient).map((name) => [META_FOLDER, RESOURCES.outputs.folder, key, name]);

function* isAbandoned(name: string, stat: Stat, quietMs: number): Op<boolean> {
  const [, first, token = "", second] = TEMP.exec(name) ?? [];
  const pid = Number(first ?? second);
  const dead = !isPid(pid) || (yield* sys.probe(pid)).state === "dead";
  const isOurs = token.length === TOKEN_LENGTH;
  if (isOurs && token.startsWith(machineTag((yield* sys.self()).identity))) return dead;
  const ageMs = (yield* sys.realNow()) - stat.mtimeMs;
  // Our token shows that the pid is from another boot or container, where small pids are the rule.
  return isOurs ? ageMs > (dead ? QUIET_MS : DAY_MS) : dead && ageMs > quietMs;
}

/** An upload holds its lock for as long as its stream lasts, and a checkout for as long as git takes. */
function* checkLock(store: Store, path: string, isHeldLong: boolean): Op<Leftover | undefined> {
  const seen = yield* readLock(path);
  if (!seen || (!seen.owner && Math.abs((yield* sys.realNow()) - seen.stat.mtimeMs) < NAMELESS_MS)) return undefined;
  const verdict = yield* verdictOn(seen, store.leaseMs);
  const heldMs = seen.owner && !isHeldLong ? (yield* sys.realNow()) - seen.owner.ts : 0;
  if (!verdict.ownerIsGone && heldMs < LONG_HELD_MS) return undefined;
  // A living owner may have released it since it was read.
  const again = yield* readLock(path);
  if (!again || again.owner?.token !== seen.owner?.token) return undefined;
  if (!verdict.ownerIsGone) {
    const holder = `${describeOwner(seen.owner)}, which ${verdict.because}`;
    const message = `the lock ${quote(path)} has been held for ${Math.round(heldMs / 1000)} s by ${holder}`;
    return { problem: { code: "LOCK_HELD", message: `${message}; resume or end that process if it hangs`, path } };
  }
  const message = `the lock ${quote(path)} was left by ${describeOwner(seen.owner)}, which ${verdict.because}`;
  return {
    problem: { code: "STALE_LOCK", message: `${message}; a repair or the next writer clears it`, path },
    *clear() {
      const key = keyOfLock(basename(path));
      if (key) yield* clearKey(store, key, { timeoutMs: 0 });
      // The first rounds may go to the claims of dead stealers.
      for (let round = 0; round < 4; round++) {
        const outcome = yield* steal(path, seen, store.leaseMs);
        if (outcome !== "retry") return outcome === "stolen";
        const left = yield* readLock(path);
        if (!left || generationOf(left) !== generationOf(seen)) return true;
      }
      return false;
    },
  };
}
