// Which runs have a workspace.
//
// A run's sidecar in `.runstore/spaces` lists its workspaces. A workspace's folder in `.runstore/holders` has an empty
// file for each run that has it, so that runs under different locks never write the same file. The sidecar is written
// first and removed last: it is how a later sweep finds what a crash left. A holder counts only while its run exists.

import { digest } from "../../core/data/hash.js";
import { isRecord } from "../../core/data/json.js";
import { FLAT, isRunId, keyOf, MAX_WORKSPACES, overLimit, quote, type RunId, runIdOfKey } from "../../core/index.js";
import { type Context, ensureMetaFolder, listRoot } from "../context.js";
import { createFile, ensureFolder, inside, namesIn, removeFile, syncFolder, withFolder } from "../fs/index.js";
import { flowPath, META_FOLDER, metaPath, pathOf, runIdOfFile } from "../layout.js";
import { locate } from "../runs/locate.js";
import { otherRunIn } from "../runs/quarantine.js";
import { findRun } from "../runs/read.js";
import { ABSENT, type Op, succeeds, sys, tolerate } from "../sys/index.js";
import { atParent } from "../trash.js";
import { isWorkspaceName, WORKSPACE_FOLDER_LENGTH, type Workspace, workspaceFolderOf } from "./names.js";
import { readSidecar, removeIfEmpty, writeSidecar } from "./sidecars.js";

const HOLDERS = "holders";
/** Markers lie among a workspace's holders, for users who cannot read its private record. No run has such a key. */
const WORKTREE_MARKER = "@worktree";
const UNFINISHED_MARKER = "@unfinished";

export const workspaceKey = ({ maker, name }: Workspace): string => digest(workspaceFolderOf(maker), name).slice(0, 32);
const holdersNames = (workspace: Workspace): string[] => [META_FOLDER, HOLDERS, workspaceKey(workspace)];

function isWorkspace(value: unknown): value is Workspace {
  return isRecord(value) && isRunId(value.maker) && isWorkspaceName(value.name);
}

export function* listedWorkspaces(store: Context, id: RunId): Op<Workspace[]> {
  const listed = (yield* readSidecar(store, "spaces", id))?.workspaces;
  return Array.isArray(listed) ? listed.filter(isWorkspace).slice(0, MAX_WORKSPACES) : [];
}

export function saveListed(store: Context, id: RunId, workspaces: readonly Workspace[]): Op<void> {
  return writeSidecar(store, "spaces", id, workspaces.length > 0 ? { workspaces } : undefined);
}

/** The workspace that the run means by this name, whether or not it exists. */
export function* workspaceCalled(store: Context, id: RunId, name: string): Op<Workspace> {
  return (yield* listedWorkspaces(store, id)).find((each) => each.name === name) ?? { maker: id, name };
}

export function* addToListed(store: Context, id: RunId, workspace: Workspace): Op<void> {
  const listed = yield* listedWorkspaces(store, id);
  if (listed.some(({ maker, name }) => maker === workspace.maker && name === workspace.name)) return;
  const others = listed.filter(({ name }) => name !== workspace.name);
  if (others.length >= MAX_WORKSPACES) {
    throw overLimit(`the run ${quote(id)} has ${MAX_WORKSPACES} workspaces, which is the limit; remove one first`);
  }
  yield* saveListed(store, id, [...others, workspace]);
}

function* addEntry(store: Context, workspace: Workspace, name: string): Op<void> {
  const folder = metaPath(store, HOLDERS, workspaceKey(workspace));
  function* attempt(): Op<void> {
    yield* ensureMetaFolder(store, HOLDERS);
    yield* ensureFolder(folder);
    yield* tolerate("EEXIST", createFile(`${folder}/${name}`, Buffer.alloc(0)));
    if (store.durable) for (const each of [folder, metaPath(store, HOLDERS), metaPath(store)]) yield* syncFolder(each);
  }
  // Whoever removes the last entry removes the folder too.
  if (!(yield* succeeds("ENOENT", attempt()))) yield* attempt();
}

function* removeEntry(store: Context, workspace: Workspace, name: string): Op<void> {
  const names = holdersNames(workspace);
  yield* withFolder(store.root, names, (folder) => removeFile(inside(folder, name)));
  yield* atParent(store, names, function* (parent, key) {
    yield* removeIfEmpty(inside(parent, key));
    // Sync before the sidecar is removed. Without the sidecar, no sweep would find an entry that a power cut brought back.
    if (store.durable) for (const each of [inside(parent, key), parent.path]) yield* tolerate(ABSENT, syncFolder(each));
  });
}

export const addHolder = (store: Context, workspace: Workspace, id: RunId): Op<void> =>
  addEntry(store, workspace, keyOf(id));

export function removeHolder(store: Context, workspace: Workspace, id: RunId): Op<void> {
  return removeEntry(store, workspace, keyOf(id));
}

export function markWorktree(store: Context, workspace: Workspace, isWorktree: boolean): Op<void> {
  return (isWorktree ? addEntry : removeEntry)(store, workspace, WORKTREE_MARKER);
}

export function markUnfinished(store: Context, workspace: Workspace, isUnfinished: boolean): Op<void> {
  return (isUnfinished ? addEntry : removeEntry)(store, workspace, UNFINISHED_MARKER);
}

export function* isMarkedUnfinished(store: Context, workspace: Workspace): Op<boolean> {
  return (yield* sys.lstat(pathOf(store, [...holdersNames(workspace), UNFINISHED_MARKER]))) !== undefined;
}

/** Held by whoever checks the worktree out, or discards a half-made one. It is taken before the run's lock. */
export const checkoutLockPath = (store: Context, workspace: Workspace): string =>
  metaPath(store, `checkout.${workspaceKey(workspace)}.lock`);

export const isCheckoutLock = (name: string): boolean => /^checkout\.\w+\.lock$/.test(name);

export function* firstExisting(store: Context, ids: readonly RunId[]): Op<RunId | undefined> {
  for (const id of ids) if ((yield* findRun(store, id)).state !== "missing") return id;
  return undefined;
}

/** Another run whose workspaces taskflow would put in the same folder as this one's. */
export function* collidingRun(store: Context, id: RunId): Op<RunId | undefined> {
  const segment = workspaceFolderOf(id);
  const candidates = segment.startsWith("_") ? [segment, `.${segment.slice(1)}`].filter(isRunId) : [];
  if (segment.length === WORKSPACE_FOLDER_LENGTH) {
    for (const dir of [...(yield* listRoot(store)).flowDirs, FLAT]) {
      const ids = (yield* namesIn(flowPath(store, dir))).flatMap((name) => runIdOfFile(dir, name) ?? []);
      candidates.push(...ids.filter((each) => workspaceFolderOf(each) === segment));
    }
  }
  // On a case-insensitive disk, looking for this run also finds ids that differ only in case.
  for (const copy of (yield* locate(store, id)).copies) {
    const otherId = yield* otherRunIn(id, copy);
    if (isRunId(otherId) && otherId.toLowerCase() === id.toLowerCase()) return otherId;
  }
  const collisions = candidates.filter((each) => each !== id);
  return yield* firstExisting(store, collisions);
}

export interface Sharing {
  /** Whether the run is one of its holders. */
  readonly holds: boolean;
  /** Another run that has it, or may have. */
  readonly other?: RunId;
  readonly isMarkedWorktree: boolean;
}

/** `collision` is the result of `collidingRun` for `id`. */
export function* sharingOf(store: Context, workspace: Workspace, id: RunId, collision: RunId | undefined): Op<Sharing> {
  const names = (yield* withFolder(store.root, holdersNames(workspace), (folder) => namesIn(folder.path))) ?? [];
  const holders = names.flatMap((name) => runIdOfKey(name) ?? []);
  // Sidecars can be forged or lost, so the run in whose folder it lies always counts. Taskflow's have no holders at all.
  const others = [...new Set([...holders, workspace.maker])].filter((each) => each !== id);
  const other = (yield* firstExisting(store, others)) ?? (holders.length === 0 ? collision : undefined);
  return { holds: holders.includes(id), other, isMarkedWorktree: names.includes(WORKTREE_MARKER) };
}
