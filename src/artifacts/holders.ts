// Which runs have a workspace.
//
// A run's note in `.runstore/spaces` lists its workspaces. A workspace's folder in `.runstore/holders` has an empty
// file for each run that has it, so that runs under different locks never write the same file. The note is written
// first and removed last: it is how a later pass finds what a crash left. A holder counts only while its run exists.
import { ensureFolder, namesIn, syncFolder } from "../disk/folders.js";
import { inside, withPinned } from "../disk/pin.js";
import { createFile, removeFile } from "../disk/write.js";
import { quote, RunStoreError } from "../model/errors.js";
import { digest } from "../model/hash.js";
import { FLAT, isRunId, keyOf, type RunId, runIdOfKey } from "../model/ids.js";
import { isRecord } from "../model/json.js";
import { flowPath, OWN_FOLDER, ownPath, runIdOfFile } from "../model/layout.js";
import { MAX_WORKSPACES } from "../model/limits.js";
import { isWorkspaceName, SEGMENT_LENGTH, segmentOf, type Workspace } from "../model/spaces.js";
import { damageOf } from "../runs/aside.js";
import { locate } from "../runs/locate.js";
import { findRun } from "../runs/read.js";
import { ensureOwnFolder, listRoot, type Site } from "../runs/site.js";
import { ABSENT, succeeds, tolerate } from "../sys/failure.js";
import type { Op } from "../sys/op.js";
import { readNote, removeIfEmpty, writeNote } from "./notes.js";
import { atParent } from "./trash.js";

const HOLDERS = "holders";
/** No run has this key. */
const WORKTREE_MARKER = "@worktree";

export const workspaceKey = ({ maker, name }: Workspace): string => digest(segmentOf(maker), name).slice(0, 32);
const holdersNames = (workspace: Workspace): string[] => [OWN_FOLDER, HOLDERS, workspaceKey(workspace)];

function isWorkspace(value: unknown): value is Workspace {
  return isRecord(value) && isRunId(value.maker) && isWorkspaceName(value.name);
}

export function* listedWorkspaces(site: Site, id: RunId): Op<Workspace[]> {
  const listed = (yield* readNote(site, "spaces", id))?.workspaces;
  return Array.isArray(listed) ? listed.filter(isWorkspace).slice(0, MAX_WORKSPACES) : [];
}

export function saveListed(site: Site, id: RunId, workspaces: readonly Workspace[]): Op<void> {
  return writeNote(site, "spaces", id, workspaces.length > 0 ? { workspaces } : undefined);
}

/** The workspace that the run means by this name, whether or not it exists. */
export function* workspaceCalled(site: Site, id: RunId, name: string): Op<Workspace> {
  return (yield* listedWorkspaces(site, id)).find((each) => each.name === name) ?? { maker: id, name };
}

export function* addToListed(site: Site, id: RunId, workspace: Workspace): Op<void> {
  const listed = yield* listedWorkspaces(site, id);
  if (listed.some(({ maker, name }) => maker === workspace.maker && name === workspace.name)) return;
  const others = listed.filter(({ name }) => name !== workspace.name);
  if (others.length >= MAX_WORKSPACES) {
    const message = `the run ${quote(id)} has ${MAX_WORKSPACES} workspaces, which is the limit; remove one first`;
    throw new RunStoreError("LIMIT_EXCEEDED", message);
  }
  yield* saveListed(site, id, [...others, workspace]);
}

function* addEntry(site: Site, workspace: Workspace, name: string): Op<void> {
  const folder = ownPath(site, HOLDERS, workspaceKey(workspace));
  function* attempt(): Op<void> {
    yield* ensureOwnFolder(site, HOLDERS);
    yield* ensureFolder(folder);
    yield* tolerate("EEXIST", createFile(`${folder}/${name}`, Buffer.alloc(0)));
    if (site.durable) for (const each of [folder, ownPath(site, HOLDERS), ownPath(site)]) yield* syncFolder(each);
  }
  // Whoever removes the last entry removes the folder too.
  if (!(yield* succeeds("ENOENT", attempt()))) yield* attempt();
}

function* removeEntry(site: Site, workspace: Workspace, name: string): Op<void> {
  const names = holdersNames(workspace);
  yield* withPinned(site.root, names, (folder) => removeFile(inside(folder, name)));
  yield* atParent(site, names, function* (parent, key) {
    yield* removeIfEmpty(inside(parent, key));
    // The note goes next, and an entry that a power cut brought back would then be found by no pass.
    if (site.durable) for (const each of [inside(parent, key), parent.path]) yield* tolerate(ABSENT, syncFolder(each));
  });
}

export const addHolder = (site: Site, workspace: Workspace, id: RunId): Op<void> =>
  addEntry(site, workspace, keyOf(id));

export function removeHolder(site: Site, workspace: Workspace, id: RunId): Op<void> {
  return removeEntry(site, workspace, keyOf(id));
}

export function markWorktree(site: Site, workspace: Workspace, isWorktree: boolean): Op<void> {
  return (isWorktree ? addEntry : removeEntry)(site, workspace, WORKTREE_MARKER);
}

export function* firstExisting(site: Site, ids: readonly RunId[]): Op<RunId | undefined> {
  for (const id of ids) if ((yield* findRun(site, id)).state !== "missing") return id;
  return undefined;
}

/** Another run whose workspaces taskflow would put in the same folder as this one's. */
export function* rivalOf(site: Site, id: RunId): Op<RunId | undefined> {
  const segment = segmentOf(id);
  const candidates = segment.startsWith("_") ? [segment, `.${segment.slice(1)}`].filter(isRunId) : [];
  if (segment.length === SEGMENT_LENGTH) {
    for (const dir of [...(yield* listRoot(site)).flowDirs, FLAT]) {
      const ids = (yield* namesIn(flowPath(site, dir))).flatMap((name) => runIdOfFile(dir, name) ?? []);
      candidates.push(...ids.filter((each) => segmentOf(each) === segment));
    }
  }
  // On a case-blind disk, looking for this run also finds those that are spelt with other capitals.
  for (const copy of (yield* locate(site, id)).copies) {
    const otherId = (yield* damageOf(id, copy))?.otherId;
    if (isRunId(otherId) && otherId.toLowerCase() === id.toLowerCase()) return otherId;
  }
  const rivals = candidates.filter((each) => each !== id);
  return yield* firstExisting(site, rivals);
}

export interface Standing {
  /** Whether the run is one of its holders. */
  readonly holds: boolean;
  /** Another run that has it, or may have. */
  readonly other?: RunId;
  readonly isMarkedWorktree: boolean;
}

/** `rival` is that of `id`. */
export function* standingOf(site: Site, workspace: Workspace, id: RunId, rival: RunId | undefined): Op<Standing> {
  const names = (yield* withPinned(site.root, holdersNames(workspace), (folder) => namesIn(folder.path))) ?? [];
  const holders = names.flatMap((name) => runIdOfKey(name) ?? []);
  // Notes can be forged or lost, so the run in whose segment it lies always counts. Taskflow's have no holders at all.
  const others = [...new Set([...holders, workspace.maker])].filter((each) => each !== id);
  const other = (yield* firstExisting(site, others)) ?? (holders.length === 0 ? rival : undefined);
  return { holds: holders.includes(id), other, isMarkedWorktree: names.includes(WORKTREE_MARKER) };
}
