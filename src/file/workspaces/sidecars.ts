// Small JSON files about a run's processes and workspaces, each changed only under that run's lock.
//
// A sidecar lies in the store, where anyone may have written it, so it can only make us keep something or look somewhere
// else in the store. A private record lies in the user's agent folder, and alone can make us signal or run git.

import { dirname, resolve, sep } from "node:path";
import { digest } from "../../core/data/hash.js";
import { MIB, quote, type RunId, RunStoreError } from "../../core/index.js";
import { type Context, ensureMetaFolder, hasMetaFolder } from "../context.js";
import { createFile, makeFolders, readRecord, removeFile, rename, syncFolder, syncName } from "../fs/index.js";
import { resourcePath, SIDECAR_STAGE } from "../resources.js";
import { ABSENT, type Op, OUT_OF_REACH, succeeds, sys, tolerate } from "../sys/index.js";

/** Room for 50,000 living processes, or for the most workspaces that a run can have. */
const MAX_SIDECAR_BYTES = 16 * MIB;

export type Fields = Record<string, unknown>;
export type SidecarKind = "tracked" | "spaces";

const read = (path: string): Op<Fields | undefined> => readRecord(path, MAX_SIDECAR_BYTES);

/** The temp file has a fixed name, so the next write removes one that a crash has left. */
export function* writeStaged({ durable }: Context, path: string, bytes: Buffer, permissions?: number): Op<void> {
  yield* removeFile(path + SIDECAR_STAGE);
  yield* createFile(path + SIDECAR_STAGE, bytes, { durable, permissions });
  yield* rename(path + SIDECAR_STAGE, path);
  if (!durable) return;
  yield* syncName(path);
  yield* syncFolder(dirname(dirname(path)));
}

function write(store: Context, path: string, fields: object, permissions?: number): Op<void> {
  return writeStaged(store, path, Buffer.from(`${JSON.stringify(fields, null, 2)}\n`), permissions);
}

function* remove(path: string): Op<void> {
  yield* removeFile(path + SIDECAR_STAGE);
  yield* removeFile(path);
}

export function* readSidecar(store: Context, kind: SidecarKind, id: RunId): Op<Fields | undefined> {
  return (yield* hasMetaFolder(store, kind)) ? yield* read(resourcePath(store, kind, id)) : undefined;
}

/** Removes the sidecar if `fields` is undefined. */
export function* writeSidecar(store: Context, kind: SidecarKind, id: RunId, fields: object | undefined): Op<void> {
  if (fields) {
    yield* ensureMetaFolder(store, kind);
    yield* write(store, resourcePath(store, kind, id), fields);
  } else if (yield* hasMetaFolder(store, kind)) yield* remove(resourcePath(store, kind, id));
}

function* privateFolder(store: Context): Op<string> {
  return resolve(yield* sys.agentDir(), "runstore", digest(yield* sys.realpath(store.root)));
}

/** Returns the folder or its parent, if that is missing or is not private to this user. */
function* flawedFolder(folder: string): Op<string | undefined> {
  const { uid } = yield* sys.self();
  for (const path of [dirname(folder), folder]) {
    const stat = yield* tolerate(OUT_OF_REACH, sys.lstat(path));
    if (stat?.kind !== "folder" || (uid !== undefined && (stat.uid !== uid || stat.mode & 0o077))) return path;
  }
  return undefined;
}

/** A record in a folder that is not private counts as missing. */
export function* readPrivate(store: Context, name: string): Op<Fields | undefined> {
  const folder = yield* privateFolder(store);
  return (yield* flawedFolder(folder)) ? undefined : yield* read(folder + sep + name);
}

export function* writePrivate(store: Context, name: string, fields: object): Op<void> {
  const folder = yield* privateFolder(store);
  function* attempt(): Op<void> {
    yield* makeFolders(folder, 0o700);
    const path = yield* flawedFolder(folder);
    if (path !== undefined && (path !== folder || (yield* sys.lstat(path)))) {
      const message = `${quote(path)} must be a real folder that belongs to this user and has mode 0700`;
      throw new RunStoreError("UNSAFE_PATH", message, { path });
    }
    yield* write(store, folder + sep + name, fields, 0o600);
  }
  // Whoever removes the last record removes the folder too.
  for (let retry = 0; retry < 8; retry++) if (yield* succeeds("ENOENT", attempt())) return;
  yield* attempt();
}

export function* removePrivate(store: Context, name: string): Op<void> {
  const folder = yield* privateFolder(store);
  if (!(yield* flawedFolder(folder))) yield* removePrivateFile(folder + sep + name);
}

export function* removePrivateFile(file: string): Op<void> {
  yield* remove(file);
  yield* removeIfEmpty(dirname(file));
}

/**
 * The records of this name that other stores have left behind by moving: their field `path` no longer exists as
 * a real path. The caller must find out whether one of them is this store's.
 */
export function* readStranded(store: Context, name: string): Op<{ fields: Fields; file: string }[]> {
  const parent = dirname(yield* privateFolder(store));
  const stranded: { fields: Fields; file: string }[] = [];
  for (const folder of (yield* tolerate(OUT_OF_REACH, sys.subfolders(parent))) ?? []) {
    const file = resolve(parent, folder, name);
    const fields = (yield* flawedFolder(dirname(file))) ? undefined : yield* read(file);
    if (typeof fields?.path !== "string") continue;
    if ((yield* tolerate(OUT_OF_REACH, sys.realpath(fields.path))) !== fields.path) stranded.push({ fields, file });
  }
  return stranded;
}

export function removeIfEmpty(folder: string): Op<void> {
  return tolerate([...ABSENT, "ENOTEMPTY", "EEXIST", "EBUSY"], sys.rmdir(folder));
}
