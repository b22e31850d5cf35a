// Where things are in a store. Paths are built from checked values only, so none can lead outside.

import { sep } from "node:path";
import { FLAT, type FlowDir, isRunId, keyOf, type RunId } from "../core/index.js";

export interface Root {
  /** The absolute path of the runs folder. */
  readonly root: string;
}

export const META_FOLDER = ".runstore";
/** An empty folder in it, which `lock/bin.ts` borrows. */
export const SPARE_BIN = "bin";
export const INDEX_NAME = "index.json";

/** A path in the folder that is ours alone. */
export function metaPath({ root }: Root, name?: string, child?: string): string {
  const own = root + sep + META_FOLDER;
  if (name === undefined) return own;
  return child === undefined ? own + sep + name : own + sep + name + sep + child;
}

export const flowPath = ({ root }: Root, dir: FlowDir): string => (dir === FLAT ? root : root + sep + dir);
export const runPath = (at: Root, dir: FlowDir, id: RunId): string => `${flowPath(at, dir)}${sep}${id}.json`;
export const runLockPath = (at: Root, dir: FlowDir, id: RunId): string => `${runPath(at, dir, id)}.lock`;
export const tracePath = (at: Root, dir: FlowDir, id: RunId): string => `${flowPath(at, dir)}${sep}${id}.trace.jsonl`;
export const traceLockPath = (at: Root, dir: FlowDir, id: RunId): string => `${tracePath(at, dir, id)}.lock`;

export const indexPath = ({ root }: Root): string => root + sep + INDEX_NAME;
export const idLockPath = (at: Root, id: RunId): string => metaPath(at, `id.${keyOf(id)}.lock`);

/** The names that lead from the store's root to a file or folder. */
export type PathSegments = readonly string[];

export const pathOf = ({ root }: Root, segments: PathSegments): string => [root, ...segments].join(sep);

export const traceSegments = (dir: FlowDir, id: RunId): PathSegments => [
  ...(dir === FLAT ? [] : [dir]),
  `${id}.trace.jsonl`,
];

/** In the root, `index.json` is the index and not a run called "index". */
export function canLieIn(dir: FlowDir, id: RunId): boolean {
  return dir !== FLAT || id.length !== 5 || id.toLowerCase() !== "index";
}

/** The run that a file of this name would hold. */
export function runIdOfFile(dir: FlowDir, name: string): RunId | undefined {
  const id = name.endsWith(".json") ? name.slice(0, -".json".length) : undefined;
  return isRunId(id) && canLieIn(dir, id) ? id : undefined;
}
