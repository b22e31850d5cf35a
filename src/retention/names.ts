// The names in a store's folders, for the passes that look at all of them.
import { sep } from "node:path";
import { STRIDE } from "../catalog/order.js";
import { namesIn } from "../disk/folders.js";
import { FLAT, type FlowDir } from "../model/ids.js";
import { flowPath, ownPath } from "../model/layout.js";
import { hasOwnFolder, listRoot, type Site } from "../runs/site.js";
import { failedWith, type SysError } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

export interface Name {
  readonly dir: FlowDir;
  readonly name: string;
  readonly path: string;
}

export interface Found<T> {
  readonly found: T[];
  /** How many names were looked at. */
  readonly seen: number;
  /** The folders that may not be read. Finding nothing then proves nothing. */
  readonly denied: SysError[];
}

/** What `pick` makes of each name in the root and in the flow folders. */
export function* pickNames<T>(site: Site, pick: (name: string, dir: FlowDir) => T | undefined): Op<Found<T>> {
  const [found, denied]: [T[], SysError[]] = [[], []];
  let seen = 0;
  for (const dir of [...(yield* listRoot(site)).flowDirs, FLAT]) {
    try {
      for (const name of yield* namesIn(flowPath(site, dir))) {
        if (++seen % STRIDE === 0) yield* sys.breathe();
        const picked = pick(name, dir);
        if (picked !== undefined) found.push(picked);
      }
    } catch (error) {
      if (!failedWith(error, ["EACCES", "EPERM"])) throw error;
      denied.push(error);
    }
  }
  return { found, seen, denied };
}

export function findNames(site: Site, isWanted: (name: string, dir: FlowDir) => boolean): Op<Found<Name>> {
  return pickNames(site, (name, dir) =>
    isWanted(name, dir) ? { dir, name, path: flowPath(site, dir) + sep + name } : undefined,
  );
}

/** The names in `.runstore`, or in one of its folders. None if the way there is a link. */
export function* ownNames(site: Site, folder?: string): Op<string[]> {
  const isReal = folder === undefined ? (yield* listRoot(site)).hasOwn : yield* hasOwnFolder(site, folder);
  return isReal ? yield* namesIn(ownPath(site, folder)) : [];
}
