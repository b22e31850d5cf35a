// What belongs to runs that are gone: taskflow deletes a run without knowing of our artifacts, and people delete files.

import type { RunId } from "../../core/index.js";
import { claimOn } from "../claims/claim-file.js";
import { CONTEXTS } from "../interop/index.js";
import { META_FOLDER, type PathSegments, pathOf } from "../layout.js";
import { metaNames, visitAll } from "../names.js";
import {
  parseResource,
  RESOURCE_FOLDERS,
  RESOURCES,
  resourcePath,
  resourceSegments,
  resourcesWhere,
} from "../resources.js";
import { hasRunFile } from "../runs/locate.js";
import { findRun } from "../runs/read.js";
import type { LockedId, Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { removeSidecars } from "../workspaces/inspect.js";
import { WORKSPACES } from "../workspaces/names.js";
import {
  type DeleteContext,
  type Folders,
  inspectFolders,
  moveResources,
  type Resources,
  unshared,
} from "./remove-resources.js";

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
 * What may go of `found`. Undefined if their run exists or has a living owner. A sweep names only what lies in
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

export const countOf = ({ files, folders, sidecars }: Orphans): number =>
  files.length + folders.length + sidecars.length;

/** Moves the orphans among `found` into the trash. Gives how many went, and whether that was all. */
export function* removeOrphans(
  { store, id, idLock }: LockedId,
  found: readonly PathSegments[],
  deleting: DeleteContext,
): Op<{ count: number; isWhole: boolean }> {
  const orphans = yield* orphansAmong(store, id, found, deleting, false);
  if (!orphans) return { count: 0, isWhole: true };
  const moved = yield* moveResources(store, idLock, deleting, orphans);
  if (moved && orphans.sidecars.length > 0) yield* removeSidecars(store, id);
  return { count: moved ? countOf(orphans) : 0, isWhole: moved && !orphans.refusal };
}

/** A cancel request may be meant for the new run. */
const INHERITABLE = resourcesWhere((resource) => resource !== RESOURCES.cancel);
/** A tail means nothing without its log, so most new runs are spared the look for it. */
const TELLING = INHERITABLE.filter((name) => name !== "tail");

/**
 * Before a run is created: removes what an earlier run of its id has left, and says whether there was anything. `trace`
 * is where its events will be.
 */
export function* removeInheritance(held: LockedId, deleting: DeleteContext, trace?: PathSegments): Op<boolean> {
  const { store, id } = held;
  const traces = trace ? [trace] : [];
  const paths = [...TELLING.map((name) => resourcePath(store, name, id)), ...traces.map((each) => pathOf(store, each))];
  if (!(yield* sys.lstatAll(paths)).some(Boolean)) return false;
  yield* removeOrphans(held, [...INHERITABLE.map((name) => resourceSegments(name, id)), ...traces], deleting);
  return true;
}
