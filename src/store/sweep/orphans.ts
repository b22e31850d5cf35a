// What belongs to runs that are gone: taskflow deletes a run without knowing of our artifacts, and people delete files.
import { forgetHoldings } from "../../artifacts/holdings.js";
import { claimOn } from "../../live/claim.js";
import type { HeldLock } from "../../lock/take.js";
import { type RunId, runIdOfKey } from "../../model/ids.js";
import { OWN_FOLDER } from "../../model/layout.js";
import { CANCEL_GRACE_MS } from "../../model/retention.js";
import { SCRATCH, WORKSPACES } from "../../model/spaces.js";
import {
  type Clearance,
  CONTEXTS,
  type Folders,
  inspectFolders,
  type Load,
  OUTPUTS,
  pathOf,
  takeAway,
  unshared,
  type Way,
} from "../../retention/belongings.js";
import { ownNames, visitAll } from "../../retention/names.js";
import { answersTo } from "../../runs/locate.js";
import { findRun } from "../../runs/read.js";
import { type Op, sys } from "../../sys/op.js";
import type { Store } from "../store.js";
import type { Sweep } from "./sweep.js";

const NOTES = ["tracked", "spaces"];

/** The folders in `.runstore` whose entries are named for a run, and how. */
export const KEYED_FOLDERS: Record<string, RegExp> = {
  [OUTPUTS]: /^(.+)$/,
  [SCRATCH]: /^(.+)$/,
  live: /^(.+)\.(?:log|claim)$/,
  cancel: /^(.+)\.cancel$/,
  tracked: /^(.+)\.json(?:\.new)?$/,
  spaces: /^(.+)\.json(?:\.new)?$/,
};

export const runIdIn = (folder: string, name: string): RunId | undefined =>
  runIdOfKey(KEYED_FOLDERS[folder]?.exec(name)?.[1] ?? "");

/** The places of what is named for each id. */
export type Suspects = Map<RunId, Way[]>;

export function addSuspect(suspects: Suspects, id: RunId, way: Way): void {
  suspects.set(id, [...(suspects.get(id) ?? []), way]);
}

/** What `.runstore` has of the ids that are not among `known`. */
export function* findSuspects(store: Store, known: Pick<Set<RunId>, "has">): Op<Suspects> {
  const suspects: Suspects = new Map();
  for (const folder of Object.keys(KEYED_FOLDERS)) {
    yield* visitAll(yield* ownNames(store, folder), (name) => {
      const id = runIdIn(folder, name);
      if (id !== undefined && !known.has(id)) addSuspect(suspects, id, [OWN_FOLDER, folder, name]);
    });
  }
  return suspects;
}

export interface Orphans extends Load, Folders {
  /** Notes of processes and workspaces, which go once no folder needs them. */
  readonly notes: readonly Way[];
}

/**
 * What may go of `ways`. Undefined if their run exists or has a living owner. A pass names only what lies in
 * `.runstore`, because taskflow keeps traces, contexts and workspaces for runs that it has yet to save. A note of
 * workspaces shows that they are ours.
 */
export function* orphansAmong(
  store: Store,
  id: RunId,
  ways: readonly Way[],
  pass: Clearance,
  lookOnly: boolean,
): Op<Orphans | undefined> {
  const claim = yield* claimOn(store, id);
  if ((claim && !claim.verdict.steal) || (yield* findRun(store, id)).state !== "missing") return undefined;
  const [now, hasNamesake] = [yield* sys.now(), yield* answersTo(store, id)];
  const stats = yield* sys.lstatAll(ways.map((way) => pathOf(store, way)));
  const [files, notes, homes]: [Way[], Way[], Set<string>] = [[], [], new Set()];
  for (const [slot, way] of ways.entries()) {
    const stat = stats[slot];
    const isOwn = way[0] === OWN_FOLDER;
    const home = (isOwn ? way[1] : way[0]) as string;
    const isFolder = isOwn ? home === OUTPUTS || home === SCRATCH : way.at(-1) === id;
    if (stat?.kind !== (isFolder ? "folder" : "file") || (!isOwn && hasNamesake)) continue;
    if (isFolder) homes.add(home);
    else if (isOwn && NOTES.includes(home)) notes.push(way);
    else if (!isOwn || home !== "cancel" || now - stat.mtimeMs > CANCEL_GRACE_MS) files.push(way);
  }
  if (homes.size + notes.length === 0) return { files, notes, folders: [] };
  if (notes.some((way) => way[1] === "spaces")) homes.add(WORKSPACES);
  const seen = yield* inspectFolders(store, id, pass, { lookOnly });
  const wanted = seen.folders.filter(({ names: [top] }) => (top !== CONTEXTS && top !== WORKSPACES) || homes.has(top));
  return {
    files,
    notes: seen.refusal ? [] : notes,
    folders: yield* unshared(store, id, wanted),
    refusal: seen.refusal,
  };
}

const countOf = ({ files, folders, notes }: Orphans): number => files.length + folders.length + notes.length;

/** Whether all that was due has gone. */
export function clearOrphansOf(sweep: Sweep, id: RunId, ways: readonly Way[]): Op<boolean> {
  const { store } = sweep;
  return sweep.locked(id, function* ({ idLock }) {
    const orphans = yield* orphansAmong(store, id, ways, sweep, false);
    if (!orphans) return true;
    const moved = yield* takeAway(store, idLock as HeldLock, sweep, orphans);
    if (moved && orphans.notes.length > 0) yield* forgetHoldings(store, id);
    if (moved && countOf(orphans) > 0) sweep.deletionsLeft--;
    return moved && !orphans.refusal;
  });
}

export function* clearOrphans(sweep: Sweep): Op<void> {
  const { store } = sweep;
  const listed = new Set<RunId>();
  yield* visitAll(yield* sweep.runs(), ({ runId }) => listed.add(runId));
  function* clear(id: RunId, ways: Way[]): Op<void> {
    const orphans = yield* orphansAmong(store, id, ways, sweep, true);
    if (orphans && countOf(orphans) > 0 && sweep.mayDelete()) yield* clearOrphansOf(sweep, id, ways);
  }
  for (const [id, ways] of yield* findSuspects(store, listed))
    if (!sweep.ranOut) yield* sweep.tidy(clear(id, ways), id);
}
