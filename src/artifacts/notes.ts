// Small JSON files about a run's processes and workspaces, each changed only under that run's lock.
//
// A note lies in the store, where anyone may have written it, so it can only make us keep something or look somewhere
// else in the store. A private record lies in the user's agent folder, and alone can make us signal or run git.
import { dirname, resolve, sep } from "node:path";
import { makeFolders, namesIn, syncFolder } from "../disk/folders.js";
import { readFile } from "../disk/read.js";
import { createFile, removeFile, rename } from "../disk/write.js";
import { quote, RunStoreError } from "../model/errors.js";
import { digest } from "../model/hash.js";
import { keyOf, type RunId, runIdOfKey } from "../model/ids.js";
import { parseRecord } from "../model/json.js";
import { ownPath } from "../model/layout.js";
import { MIB } from "../model/limits.js";
import { OUT_OF_REACH } from "../runs/project.js";
import { ensureOwnFolder, hasOwnFolder, type Site } from "../runs/site.js";
import { ABSENT, succeeds, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

/** Room for 50,000 living processes, or for the most workspaces that a run can have. */
const MAX_NOTE_BYTES = 16 * MIB;
const STAGE = ".new";

export type Fields = Record<string, unknown>;
export type NoteKind = "tracked" | "spaces";

/** A file that is there but cannot be understood has no fields. */
function* read(path: string): Op<Fields | undefined> {
  const content = yield* readFile(path, MAX_NOTE_BYTES);
  if (content === "missing") return undefined;
  return (typeof content === "string" ? undefined : parseRecord(content.bytes)) ?? {};
}

/** The stage has a fixed name, so what a crash leaves goes with the next change. */
function* write({ durable }: Site, path: string, fields: object, permissions?: number): Op<void> {
  yield* removeFile(path + STAGE);
  yield* createFile(path + STAGE, Buffer.from(`${JSON.stringify(fields, null, 2)}\n`), { durable, permissions });
  yield* rename(path + STAGE, path);
  if (!durable) return;
  yield* syncFolder(dirname(path));
  yield* syncFolder(dirname(dirname(path)));
}

function* remove(path: string): Op<void> {
  yield* removeFile(path + STAGE);
  yield* removeFile(path);
}

export const notePath = (site: Site, kind: NoteKind, id: RunId): string => ownPath(site, kind, `${keyOf(id)}.json`);

export function* readNote(site: Site, kind: NoteKind, id: RunId): Op<Fields | undefined> {
  return (yield* hasOwnFolder(site, kind)) ? yield* read(notePath(site, kind, id)) : undefined;
}

/** No `fields` removes it. */
export function* writeNote(site: Site, kind: NoteKind, id: RunId, fields: object | undefined): Op<void> {
  if (fields) {
    yield* ensureOwnFolder(site, kind);
    yield* write(site, notePath(site, kind, id), fields);
  } else if (yield* hasOwnFolder(site, kind)) yield* remove(notePath(site, kind, id));
}

export function* runsWithNote(site: Site, kind: NoteKind): Op<RunId[]> {
  const names = (yield* hasOwnFolder(site, kind)) ? yield* namesIn(ownPath(site, kind)) : [];
  const ids = new Set<RunId>();
  for (const [slot, name] of names.entries()) {
    const id = runIdOfKey(/^(.*)\.json(\.new)?$/.exec(name)?.[1] ?? "");
    if (id) ids.add(id);
    if (slot % 2048 === 2047) yield* sys.breathe();
  }
  return [...ids];
}

function* privateFolder(site: Site): Op<string> {
  return resolve(yield* sys.agentDir(), "runstore", digest(yield* sys.realpath(site.root)));
}

/** The first of the folder and its parent that is missing, or that someone else could have written to. */
function* flawedFolder(folder: string): Op<string | undefined> {
  const { uid } = yield* sys.self();
  for (const path of [dirname(folder), folder]) {
    const stat = yield* tolerate(OUT_OF_REACH, sys.lstat(path));
    if (stat?.kind !== "folder" || (uid !== undefined && (stat.uid !== uid || stat.mode & 0o077))) return path;
  }
  return undefined;
}

/** A record in a folder that is not private counts as missing. */
export function* readPrivate(site: Site, name: string): Op<Fields | undefined> {
  const folder = yield* privateFolder(site);
  return (yield* flawedFolder(folder)) ? undefined : yield* read(folder + sep + name);
}

export function* writePrivate(site: Site, name: string, fields: object): Op<void> {
  const folder = yield* privateFolder(site);
  function* attempt(): Op<void> {
    yield* makeFolders(folder, 0o700);
    const path = yield* flawedFolder(folder);
    if (path !== undefined && (path !== folder || (yield* sys.lstat(path)))) {
      const message = `${quote(path)} must be a real folder that belongs to this user and has mode 0700`;
      throw new RunStoreError("UNSAFE_PATH", message, { path });
    }
    yield* write(site, folder + sep + name, fields, 0o600);
  }
  // Whoever removes the last record removes the folder too.
  for (let retry = 0; retry < 8; retry++) if (yield* succeeds("ENOENT", attempt())) return;
  yield* attempt();
}

export function* removePrivate(site: Site, name: string): Op<void> {
  const folder = yield* privateFolder(site);
  if (yield* flawedFolder(folder)) return;
  yield* remove(folder + sep + name);
  yield* removeIfEmpty(folder);
}

export function removeIfEmpty(folder: string): Op<void> {
  return tolerate([...ABSENT, "ENOTEMPTY", "EEXIST", "EBUSY"], sys.rmdir(folder));
}
