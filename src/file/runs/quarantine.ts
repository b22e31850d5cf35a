// What stands in a write's way but cannot be read is kept, in `.runstore/damaged`.

import { basename, sep } from "node:path";
import { KIB, type Problem, quote, type RunId } from "../../core/index.js";
import { fieldText } from "../../core/runs/encode.js";
import { type Context, ensureMetaFolder } from "../context.js";
import { createFile, readAt, rename, withFile, withSuffix } from "../fs/index.js";
import { ABSENT, type File, type Op, succeeds, sys } from "../sys/index.js";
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

/** Why a copy is not this run's to overwrite or remove, if it is not. Mostly a glance at both ends settles it. */
export function* damageOf(id: RunId, copy: Copy): Op<Damaged | undefined> {
  if ((yield* withFile(copy.path, (file, { size }) => looksIntact(id, file, size))) === true) return undefined;
  const reading = yield* readCopy(id, copy);
  return reading.state === "damaged" ? reading : undefined;
}

function* looksIntact(id: RunId, file: File, size: number): Op<boolean> {
  const head = yield* readAt(file, 0, Math.min(size, GLANCE_BYTES));
  if (!head.includes(fieldText("runId", id))) return false;
  const tail = size === head.length ? head : yield* readAt(file, size - 2, 2);
  return tail.toString("latin1", tail.length - 2) === "\n}";
}
