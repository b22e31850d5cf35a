// Taking a folder out of the store:
//
// 1. Identify it by its inode, and decide whether it may go.
// 2. Check that its name still means that folder, and rename it into `.runstore/trash`. This is the commit.
// 3. Check what arrived, and put it back if it was swapped at the last moment.
// 4. Remove it from the trash, with no lock held.
//
// A name in the trash tells who put it there, so what a crash leaves is removed by a later sweep.

import { sep } from "node:path";
import { checkNotAborted, quote } from "../core/index.js";
import { type Refusal, refusal } from "../core/retention/refusals.js";
import { type Context, ensureMetaFolder } from "./context.js";
import {
  type FolderHandle,
  IN_USE,
  inside,
  isPlainName,
  NO_FOLDER,
  newTempPath,
  onWindows,
  openChild,
  removeTree,
  sizeOfTree,
  syncFolder,
  unlessUnmeasurable,
  withFolder,
} from "./fs/index.js";
import { META_FOLDER, type Root } from "./layout.js";
import {
  ABSENT,
  type Fault,
  type Folder,
  failedWith,
  faultOf,
  type Op,
  type SysError,
  succeeds,
  sys,
  tolerate,
} from "./sys/index.js";

export const TRASH = [META_FOLDER, "trash"] as const;

export interface FolderIdentity {
  /** The names that lead from the store's root. */
  readonly segments: readonly string[];
  readonly path: string;
  readonly realPath: string;
  readonly dev: string;
  readonly ino: string;
  readonly born?: string;
}

export interface RetryOptions {
  /** Tries again 10 times, 300 ms apart, while the system says "in use". Never set inside a save. */
  readonly retry?: boolean;
  readonly signal?: AbortSignal;
}

const RETRIES = 10;
const RETRY_MS = 300;

/** Runs `use` on the open parent folder of what `segments` lead to. Undefined if there is no such parent. */
export function* atParent<T>(
  { root }: Root,
  segments: readonly string[],
  use: (parent: FolderHandle, name: string) => Op<T>,
): Op<T | undefined> {
  const name = segments.at(-1) ?? "";
  return isPlainName(name) ? yield* withFolder(root, segments.slice(0, -1), (parent) => use(parent, name)) : undefined;
}

function* identifyIn(parent: FolderHandle, name: string, segments: readonly string[]): Op<FolderIdentity | undefined> {
  const folder = yield* openChild(parent, name);
  if (!folder) return undefined;
  try {
    const realPath = yield* tolerate(ABSENT, sys.realpath(folder.path));
    return realPath === undefined
      ? undefined
      : { segments, path: folder.shown, realPath, dev: folder.dev, ino: folder.ino, born: folder.born };
  } finally {
    yield* sys.closeFolder(folder);
  }
}

/** Undefined unless every one of `names` is a real folder. */
export function identifyFolder(store: Root, segments: readonly string[]): Op<FolderIdentity | undefined> {
  return atParent(store, segments, (parent, name) => identifyIn(parent, name, segments));
}

/** The bytes that removing what `names` lead to would free. */
export function* sizeUnder(
  store: Root,
  segments: readonly string[],
  onUnmeasured: (fault: SysError) => void,
  signal?: AbortSignal,
): Op<number> {
  const measuring = atParent(store, segments, (parent, name) => sizeOfTree(parent, name, onUnmeasured, signal));
  return (yield* unlessUnmeasurable(measuring, onUnmeasured)) ?? 0;
}

/** Whether the system refused because something is in use. Outside Windows, EPERM and EACCES are about rights. */
export function* saysInUse(error: unknown): Op<boolean> {
  return failedWith(error, ["EBUSY", "ENOTEMPTY"]) || (failedWith(error, IN_USE) && (yield* onWindows()));
}

function* whileInUse<T>({ retry, signal }: RetryOptions, attempt: () => Op<T>): Op<T> {
  for (let tries = 0; ; tries++) {
    try {
      return yield* attempt();
    } catch (error) {
      if (!retry || tries === RETRIES || !(yield* saysInUse(error))) throw error;
      yield* sys.sleep(RETRY_MS, signal);
      checkNotAborted(signal);
    }
  }
}

/** `gone` means that nothing arrived, because the folder was gone already or had to be removed where it was. */
export type Move = "moved" | "gone" | "changed";

/** A folder that is removed and made again mostly gets the same inode. */
function isSameFolder({ dev, ino, born }: Folder | FolderIdentity, planned: FolderIdentity): boolean {
  return dev === planned.dev && ino === planned.ino && (planned.born === undefined || born === planned.born);
}

/** Steps 2 and 3, to any place in `.runstore`. A refused rename throws; ask `saysInUse` what it means. */
export function moveFolder(store: Context, planned: FolderIdentity, to: string, options: RetryOptions): Op<Move> {
  function* move(parent: FolderHandle, name: string): Op<Move> {
    const from = inside(parent, name);
    const current = yield* identifyIn(parent, name, planned.segments);
    if (!current) return (yield* sys.lstat(from)) ? "changed" : "gone";
    if (!isSameFolder(current, planned) || current.realPath !== planned.realPath) return "changed";
    try {
      if (!(yield* renameFolder(from, to))) return (yield* sys.lstat(from)) ? "changed" : "gone";
    } catch (error) {
      // The parent is a mount of its own, or the folder is in a lower layer of a container's image.
      if (!failedWith(error, "EXDEV")) throw error;
      yield* removeTree(parent, name, options.signal);
      return "gone";
    }
    const arrived = yield* tolerate(NO_FOLDER, sys.openFolder(to));
    if (arrived) yield* sys.closeFolder(arrived);
    if (arrived && isSameFolder(arrived, planned)) return "moved";
    return (yield* succeeds("ENOENT", sys.rename(to, from))) ? "changed" : "gone";
  }
  return whileInUse(options, function* () {
    return (yield* atParent(store, planned.segments, move)) ?? "gone";
  });
}

/** Call after `prepareToWrite`. Gives the folder's name in the trash, if it went there, or why it stays. */
export function* trashFolder(
  store: Context,
  planned: FolderIdentity,
  options: RetryOptions = {},
): Op<Refusal | string[]> {
  try {
    yield* ensureMetaFolder(store, "trash", 0o700);
    const item = yield* newTempPath("folder");
    const move = yield* withFolder(store.root, TRASH, (trash) =>
      moveFolder(store, planned, inside(trash, item), options),
    );
    if (move === "gone") return [];
    if (move !== "moved") return refusal("changed", `${quote(planned.path)} was replaced while it was being checked`);
    // Otherwise a power cut could bring the folder back half emptied.
    if (store.durable) yield* atParent(store, planned.segments, (parent) => syncFolder(parent.path));
    return [item];
  } catch (error) {
    if (yield* saysInUse(error)) return refusal("in-use", `the system says that ${quote(planned.path)} is in use`);
    throw error;
  }
}

/** Moving a folder rewrites its "..", so it must be writable. False if it is gone. */
function* renameFolder(from: string, to: string): Op<boolean> {
  try {
    return yield* succeeds("ENOENT", sys.rename(from, to));
  } catch (error) {
    if (!failedWith(error, "EACCES") || ((yield* sys.lstat(from))?.mode ?? 0) & 0o200) throw error;
    yield* tolerate(NO_FOLDER, sys.unlockFolder(from));
    return yield* succeeds("ENOENT", sys.rename(from, to));
  }
}

/** Removes these items from the trash. What cannot be removed stays for a later sweep, and is reported as a warning. */
export function* emptyTrash(
  store: Context,
  items: readonly string[],
  options: RetryOptions = {},
): Op<Fault | undefined> {
  let first: Fault | undefined;
  for (const item of items) {
    const remove = () => atParent(store, [...TRASH, item], (trash) => removeTree(trash, item, options.signal));
    const fault = yield* faultOf(whileInUse(options, remove));
    if (options.signal?.aborted) return fault;
    if (!fault) continue;
    first ??= fault;
    const path = [store.root, ...TRASH, item].join(sep);
    store.warn({ code: "LEFTOVER", message: `the trash could not be emptied: ${fault.message}`, path });
  }
  return first;
}
