// Which files of a scope may hold a flow: those at its top, and then those anywhere below its `flows` folder.

import { join, sep } from "node:path";
import { namesIn } from "../../file/fs/index.js";
import { type Op, SysError, sys } from "../../file/sys/index.js";
import { type FlowFolder, isFlowFile } from "./names.js";
import { type LoadFailure, unparseable } from "./read.js";

export interface Discovered {
  /** In order of precedence. */
  readonly files: string[];
  readonly unreadableFolders: LoadFailure[];
}

const NESTED = "flows";
/** What taskflow compiles a flow to. */
const COMPILED = ".flowir.json";

/** UTF-8 sorts as code points do, and JavaScript's own UTF-16 does not. */
export const byCodePoint = (a: string, b: string): number => Buffer.compare(Buffer.from(a), Buffer.from(b));
const byPath = (a: string, b: string): number => byCodePoint(a.replaceAll(sep, "/"), b.replaceAll(sep, "/"));

/** Never enters a linked folder, so the walk ends and stays inside the scope. */
export function* discover(folder: FlowFolder): Op<Discovered> {
  const top: string[] = [];
  const nested: string[] = [];
  const unreadableFolders: LoadFailure[] = [];

  function* visit(dir: string): Op<void> {
    const isTop = dir === folder.path;
    try {
      for (const name of yield* namesIn(dir)) {
        const path = join(dir, name);
        if (isTop && isFlowFile(name)) top.push(path);
        if (isTop ? name !== NESTED : name.startsWith(".")) continue;
        if ((yield* sys.lstat(path))?.kind === "folder") yield* visit(path);
        else if (isFlowFile(name) && !name.endsWith(COMPILED)) nested.push(path);
      }
    } catch (error) {
      if (!(error instanceof SysError)) throw error;
      unreadableFolders.push(unparseable(dir, error.message));
    }
  }

  yield* visit(folder.path);
  return { files: [...top.sort(byPath), ...nested.sort(byPath)], unreadableFolders };
}
