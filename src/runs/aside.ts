// What stands in a write's way but cannot be read is kept, in `.runstore/damaged`.
import { basename, sep } from "node:path";
import { readAt, withFile } from "../disk/read.js";
import { withSuffix } from "../disk/temp.js";
import { createFile, rename } from "../disk/write.js";
import { fieldText } from "../model/encode.js";
import { quote } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { KIB } from "../model/limits.js";
import type { Problem } from "../model/problems.js";
import type { File } from "../sys/calls.js";
import { ABSENT, succeeds } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import type { Copy } from "./locate.js";
import { type Damaged, readCopy } from "./read.js";
import { ensureOwnFolder, type Site } from "./site.js";

const GLANCE_BYTES = 2 * KIB;

function* keptPath(site: Site, path: string): Op<string> {
  const folder = yield* ensureOwnFolder(site, "damaged");
  return withSuffix(folder + sep + basename(path), `.${(yield* sys.random()).slice(-8)}.kept`);
}

/** For a file that is about to be replaced, and must not be missing meanwhile. */
export function* keepCopy(site: Site, problem: Problem & { path: string }, bytes: Uint8Array): Op<void> {
  const path = yield* keptPath(site, problem.path);
  yield* createFile(path, bytes, site);
  site.warn({ ...problem, message: `${problem.message}; a copy was kept as ${quote(path)}`, path });
}

/** Moves what `problem.path` names out of the way, and reports where to. */
export function* setAside(site: Site, problem: Problem & { path: string }): Op<void> {
  const path = yield* keptPath(site, problem.path);
  if (yield* succeeds(ABSENT, rename(problem.path, path))) {
    site.warn({ ...problem, message: `${problem.message}; it was moved to ${quote(path)}`, path });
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
