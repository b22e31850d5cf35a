// What belongs to runs that are gone: taskflow deletes a run without knowing of our artifacts, and people delete files.

import type { RunId } from "../../../core/index.js";
import { claimOn } from "../../claims/claim-file.js";
import { CONTEXTS } from "../../interop/index.js";
import { META_FOLDER, type PathSegments, pathOf } from "../../layout.js";
import { metaNames, visitAll } from "../../names.js";
import { parseResource, RESOURCE_FOLDERS } from "../../resources.js";
import { hasRunFile } from "../../runs/locate.js";
import { findRun } from "../../runs/read.js";
import type { Store } from "../../store.js";
import { type Op, sys } from "../../sys/index.js";
import { removeSidecars } from "../../workspaces/inspect.js";
import { WORKSPACES } from "../../workspaces/names.js";
import {
  type DeleteContext,
  type Folders,
  inspectFolders,
  moveResources,
  type Resources,
  unshared,
} from "../remove-resources.js";
import type { Sweep } from "./sweep.js";

/** The places of what is named for each id. */
export type Suspects = Map<RunId, PathSegments[]>;

export function addSuspect(suspects: Suspects, id: RunId, segments: PathSegments): void {
  suspects.set(id, [...(suspects.get(id) ?? []), segments]);
}

/** What `.runstore` has of the ids that are not among `known`. */
export function* findSuspects(store: Store, known: Pick<Set<RunId>, "has">): Op<Suspects> {
  const suspects: Suspects = new Map();
  for (const folder of RESOURCE_FOLDERS) {
    yield* visitAll(yield* metaNames(store, folder), (name) => {
      const id = parseResource(folder, name)?.id;
      if (id !== undefined && !known.has(id)) addSuspect(suspects, id, [META_FOLDER, folder, name]);
    });
  }
  return suspects;
}

export interface Orphans extends Resources, Folders {
  /** Sidecars of processes and workspaces, which go once no folder needs them. */
  readonly sidecars: readonly PathSegments[];
}

/**
 * What may go of `found`. Undefined if their run exists or has a living owner. A pass names only what lies in
 * `.runstore`, because taskflow keeps traces, contexts and workspaces for runs that it has yet to save. A sidecar of
 * workspaces shows that they are ours.
 */
export function* orphansAmong(
  store: Store,
  id: RunId,
  found: readonly PathSegments[],
  deleting: DeleteContext,
  lookOnly: boolean,
): Op<Orphans | undefined> {
  const claim = yield* claimOn(store, id);
  if ((claim && !claim.verdict.ownerIsGone) || (yield* findRun(store, id)).state !== "missing") return undefined;
  const now = yield* sys.realNow();
  const hasNamesake = yield* hasRunFile(store, id);
  const stats = yield* sys.lstatAll(found.map((segments) => pathOf(store, segments)));
  const [files, sidecars, homes]: [PathSegments[], PathSegments[], Set<string>] = [[], [], new Set()];
  for (const [slot, segments] of found.entries()) {
    const stat = stats[slot];
    const [top = "", folder = "", entry = ""] = segments;
    const isMeta = top === META_FOLDER;
    const resource = isMeta ? parseResource(folder, entry)?.resource : undefined;
    const kind = resource?.kind ?? (!isMeta && segments.at(-1) === id ? "folder" : "file");
    if (stat?.kind !== (kind === "folder" ? "folder" : "file") || (!isMeta && hasNamesake)) continue;
    if (kind === "folder") homes.add(resource?.folder ?? top);
    else if (kind === "sidecar") sidecars.push(segments);
    else if (!resource?.graceMs || now - stat.mtimeMs > resource.graceMs) files.push(segments);
  }
  if (homes.size + sidecars.length === 0) return { files, sidecars, folders: [] };
  if (sidecars.some((segments) => segments[1] === "spaces")) homes.add(WORKSPACES);
  const seen = yield* inspectFolders(store, id, deleting, { lookOnly });
  const wanted = seen.folders.filter(
    ({ segments: [top] }) => (top !== CONTEXTS && top !== WORKSPACES) || homes.has(top),
  );
  return {
    files,
    sidecars: seen.refusal ? [] : sidecars,
    folders: yield* unshared(store, id, wanted),
    refusal: seen.refusal,
  };
}

const countOf = ({ files, folders, sidecars }: Orphans): number => files.length + folders.length + sidecars.length;

/** Whether all that was due has gone. */
export function clearOrphansOf(sweep: Sweep, id: RunId, found: readonly PathSegments[]): Op<boolean> {
  const { store } = sweep;
  return sweep.locked(id, function* ({ idLock }) {
    const orphans = yield* orphansAmong(store, id, found, sweep, false);
    if (!orphans) return true;
    const moved = yield* moveResources(store, idLock, sweep, orphans);
    if (moved && orphans.sidecars.length > 0) yield* removeSidecars(store, id);
    if (moved && countOf(orphans) > 0) sweep.deletionsLeft--;
    return moved && !orphans.refusal;
  });
}

export function* clearOrphans(sweep: Sweep): Op<void> {
  const { store } = sweep;
  const listed = new Set<RunId>();
  yield* visitAll(yield* sweep.runs(), ({ runId }) => listed.add(runId));
  function* clear(id: RunId, found: PathSegments[]): Op<void> {
    const orphans = yield* orphansAmong(store, id, found, sweep, true);
    if (orphans && countOf(orphans) > 0 && sweep.mayDelete()) yield* clearOrphansOf(sweep, id, found);
  }
  for (const [id, found] of yield* findSuspects(store, listed))
    if (!sweep.ranOut) yield* sweep.tidy(clear(id, found), id);
}
