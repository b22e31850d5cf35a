// Every listing of a small store looks at its folders. This keeps that look to one `lstat` for a folder at rest.
import { sep } from "node:path";
import { namesIn } from "../disk/folders.js";
import { isSameVersion, tickMs } from "../disk/read.js";
import type { Stat } from "../sys/calls.js";
import { type Op, sys } from "../sys/op.js";

export type Names = readonly string[];

interface Seen {
  readonly names: Names;
  readonly stat: Stat | undefined;
  readonly firstSeenAt: number;
  /** Whether any later change to the folder is sure to change `stat`. */
  readonly settled: boolean;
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
    const unchanged = known && isSameVersion(known.stat, stat);
    if (unchanged && known.settled) return known.names;
    const now = yield* sys.monotonic();
    const found = yield* namesIn(path);
    const names = known && areSame(found, known.names) ? known.names : found;
    const firstSeenAt = unchanged ? known.firstSeenAt : now;
    this.seen.set(path, { names, stat, firstSeenAt, settled: stat !== undefined && now - firstSeenAt > tickMs(stat) });
    return names;
  }

  /** Forgets every folder once more are known than exist. */
  keepTo(count: number): void {
    if (this.seen.size > count) this.seen.clear();
  }
}
