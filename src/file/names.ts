// The names in a store's folders, for the sweeps that look at all of them.

import { FLAT, type FlowDir } from "../core/index.js";
import { type Context, hasMetaFolder, listRoot } from "./context.js";
import { namesIn } from "./fs/index.js";
import { flowPath, metaPath } from "./layout.js";
import { ABSENT, DENIED, failedWith, type Op, type SysError, sys, tolerate } from "./sys/index.js";

/** How many names are handled between two turns of the event loop. A name costs more than an entry of the index. */
const STRIDE = 512;

export function* visitAll<T>(items: Iterable<T>, visit: (item: T) => void): Op<void> {
  let seen = 0;
  for (const item of items) {
    if (++seen % STRIDE === 0) yield* sys.yieldToLoop();
    visit(item);
  }
}

/** Shows `visit` each name in the flow folders and in the root. Returns why some folders may not be read. */
export function* visitNames(store: Context, visit: (name: string, dir: FlowDir) => void): Op<SysError[]> {
  const denied: SysError[] = [];
  for (const dir of [...(yield* listRoot(store)).flowDirs, FLAT]) {
    try {
      yield* visitAll(yield* namesIn(flowPath(store, dir)), (name) => visit(name, dir));
    } catch (error) {
      if (!failedWith(error, DENIED)) throw error;
      denied.push(error);
    }
  }
  return denied;
}

/** The names in `.runstore`, or in one of its folders. None if the way there is a link. */
export function* metaNames(store: Context, folder?: string): Op<string[]> {
  const isReal = folder === undefined ? (yield* listRoot(store)).hasMeta : yield* hasMetaFolder(store, folder);
  return isReal ? yield* namesIn(metaPath(store, folder)) : [];
}

/** Those of `ownNames` that are real folders. */
export function* metaSubfolders(store: Context, folder: string): Op<string[]> {
  if (!(yield* hasMetaFolder(store, folder))) return [];
  return (yield* tolerate(ABSENT, sys.subfolders(metaPath(store, folder)))) ?? [];
}
