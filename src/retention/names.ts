// The names in a store's folders, for the passes that look at all of them.
import { namesIn } from "../disk/folders.js";
import { FLAT, type FlowDir } from "../model/ids.js";
import { flowPath, ownPath } from "../model/layout.js";
import { hasOwnFolder, listRoot, type Site } from "../runs/site.js";
import { ABSENT, failedWith, type SysError, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

/** How many names are handled between two turns of the event loop. A name costs more than an entry of the index. */
const STRIDE = 2048;

export function* visitAll<T>(items: Iterable<T>, visit: (item: T) => void): Op<void> {
  let seen = 0;
  for (const item of items) {
    if (seen++ % STRIDE === 0) yield* sys.breathe();
    visit(item);
  }
}

/** Shows `visit` each name in the flow folders and in the root. Returns why some folders may not be read. */
export function* visitNames(site: Site, visit: (name: string, dir: FlowDir) => void): Op<SysError[]> {
  const denied: SysError[] = [];
  for (const dir of [...(yield* listRoot(site)).flowDirs, FLAT]) {
    try {
      yield* visitAll(yield* namesIn(flowPath(site, dir)), (name) => visit(name, dir));
    } catch (error) {
      if (!failedWith(error, ["EACCES", "EPERM"])) throw error;
      denied.push(error);
    }
  }
  return denied;
}

/** The names in `.runstore`, or in one of its folders. None if the way there is a link. */
export function* ownNames(site: Site, folder?: string): Op<string[]> {
  const isReal = folder === undefined ? (yield* listRoot(site)).hasOwn : yield* hasOwnFolder(site, folder);
  return isReal ? yield* namesIn(ownPath(site, folder)) : [];
}

/** Those of `ownNames` that are real folders. */
export function* ownSubfolders(site: Site, folder: string): Op<string[]> {
  if (!(yield* hasOwnFolder(site, folder))) return [];
  return (yield* tolerate(ABSENT, sys.subfolders(ownPath(site, folder)))) ?? [];
}
