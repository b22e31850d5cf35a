// Taskflow lists from `index.json` alone. This tells whether that file still agrees with a run that we have written.

import { type RunId, SMALL_STORE_RUNS } from "../../core/index.js";
import type { Context } from "../context.js";
import { isSameVersion, withFile } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { hasMore, newReader, readEntries } from "../index/snapshot.js";
import { indexPath } from "../layout.js";
import { faultOf, type Op, type Stat, sys } from "../sys/index.js";

const listedAs = (entry: Entry | undefined): string | undefined => entry && `${entry.dir}/${entry.status}`;

export class Mirror {
  private stat?: Stat;
  private listed: Map<RunId, string | undefined> | "large" = new Map();

  /** Whether the store is small enough for each write to keep `index.json` current. */
  *isKept(store: Context): Op<boolean> {
    yield* faultOf(this.read(store));
    return this.listed !== "large";
  }

  /** Whether `index.json` is kept current, and lacks this entry's status. No entry means that the run was removed. */
  *lags(store: Context, id: RunId, entry: Entry | undefined): Op<boolean> {
    yield* this.read(store);
    return this.listed !== "large" && this.listed.get(id) !== listedAs(entry);
  }

  private *read(store: Context): Op<void> {
    const stat = yield* sys.lstat(indexPath(store));
    if (isSameVersion(stat, this.stat)) return;
    const listed = new Map<RunId, string | undefined>();
    yield* withFile(indexPath(store), function* (file, { size }) {
      const reader = newReader();
      while (hasMore(reader) && listed.size <= SMALL_STORE_RUNS) {
        yield* readEntries(file, size, reader, (one) => listed.set(one.runId, listedAs(one)));
      }
    });
    this.listed = listed.size > SMALL_STORE_RUNS ? "large" : listed;
    this.stat = stat;
  }
}
