// Every listing of a small store looks at its folders. This keeps that look to one `lstat` for a folder at rest.
import { sep } from "node:path";
import { namesIn } from "../disk/folders.js";
import { isAtRest, type Look, lookAfter } from "../disk/read.js";
import { type Op, sys } from "../sys/op.js";

export type Names = readonly string[];

interface Seen extends Look {
  readonly names: Names;
}

export const areSame = <T>(a: readonly T[], b: readonly T[] | undefined): boolean =>
  a.length === b?.length && a.every((item, slot) => item === b[slot]);

export class FolderNames {
  private readonly seen = new Map<string, Seen>();

  /** The names in a folder: the very same array for as long as they stay the same. */
  *in(path: string): Op<Names> {
    // The dot leads through a root that is a symlink.
    const stat = yield* sys.lstat(`${path}${sep}.`);
    const known = this.seen.get(path);
    if (known && isAtRest(known, stat)) return known.names;
    const look = yield* lookAfter(known, stat);
    const found = yield* namesIn(path);
    const names = known && areSame(found, known.names) ? known.names : found;
    this.seen.set(path, { ...look, names });
    return names;
  }

  /** Forgets every folder once more are known than exist. */
  keepTo(count: number): void {
    if (this.seen.size > count) this.seen.clear();
  }
}
