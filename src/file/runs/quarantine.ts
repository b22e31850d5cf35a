// What stands in a write's way but cannot be read is kept, in `.runstore/damaged`.

import { basename, sep } from "node:path";
import { KIB, type Problem, quote, type RunId } from "../../core/index.js";
import { fieldText } from "../../core/runs/encode.js";
import { type Context, ensureMetaFolder } from "../context.js";
import { createFile, readAt, rename, withFile, withSuffix } from "../fs/index.js";
import { resourcePath } from "../resources.js";
import { ABSENT, type Op, succeeds, sys } from "../sys/index.js";
import type { Copy } from "./locate.js";
import { type Damaged, readCopy } from "./read.js";

const GLANCE_BYTES = 2 * KIB;

function* keptPath(store: Context, path: string): Op<string> {
  const folder = yield* ensureMetaFolder(store, "damaged");
  return withSuffix(folder + sep + basename(path), `.${(yield* sys.random()).slice(-8)}.kept`);
}

/** For a file that is about to be replaced, and must not be missing meanwhile. */
export function* quarantineCopy(store: Context, problem: Problem & { path: string }, bytes: Uint8Array): Op<void> {
  const path = yield* keptPath(store, problem.path);
  yield* createFile(path, bytes, store);
  store.warn({ ...problem, message: `${problem.message}; a copy was kept as ${quote(path)}`, path });
}

/** Moves what `problem.path` names out of the way, and reports where to. */
export function* quarantine(store: Context, problem: Problem & { path: string }): Op<void> {
  const path = yield* keptPath(store, problem.path);
  if (yield* succeeds(ABSENT, rename(problem.path, path))) {
    store.warn({ ...problem, message: `${problem.message}; it was moved to ${quote(path)}`, path });
  }
}

/** Sets a log aside with its tail, which after a power cut may hold the last checkpoints. */
export function* quarantineLog(store: Context, problem: Problem & { path: string; runId: RunId }): Op<void> {
  yield* quarantine(store, problem);
  const path = resourcePath(store, "tail", problem.runId);
  if (yield* sys.lstat(path)) yield* quarantine(store, { ...problem, path });
}

/** The id of another run that this file holds. Mostly its first bytes settle that. */
export function* otherRunIn(id: RunId, copy: Copy): Op<string | undefined> {
  const head = yield* withFile(copy.path, (file, { size }) => readAt(file, 0, Math.min(size, GLANCE_BYTES)));
  if (typeof head !== "string" && head.includes(fieldText("runId", id))) return undefined;
  const reading = yield* readCopy(id, copy);
  return reading.state === "damaged" ? reading.otherId : undefined;
}

/** Why a copy is not this run's to overwrite or remove, if it is not. Unless it is known to be sound, it is parsed. */
export function* damageOf(store: Context, id: RunId, copy: Copy): Op<Damaged | undefined> {
  if (store.known.soundFile(id, copy.stat)) return undefined;
  const reading = yield* readCopy(id, copy);
  if (reading.state === "found") store.known.noteSound(reading.run, reading.stat);
  return reading.state === "damaged" ? reading : undefined;
}
