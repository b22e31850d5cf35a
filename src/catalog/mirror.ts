// Taskflow lists from `index.json` alone. This tells whether that file still agrees with a run that we have written.
import { isSameVersion, withFile } from "../disk/read.js";
import type { RunId } from "../model/ids.js";
import { indexPath } from "../model/layout.js";
import { SMALL_STORE_RUNS } from "../model/limits.js";
import type { Site } from "../runs/site.js";
import type { Stat } from "../sys/calls.js";
import { type Op, sys } from "../sys/op.js";
import { hasMore, newReader, readEntries } from "./checkpoint.js";
import type { Entry } from "./entry.js";

const factsOf = (entry: Entry | undefined): string | undefined => entry && `${entry.dir}/${entry.status}`;

export class Mirror {
  private stat?: Stat;
  private listed: Map<RunId, string | undefined> | "large" = new Map();

  /** Whether `index.json` is small enough to be kept current, and lacks this entry's status. No entry means removed. */
  *lags(site: Site, id: RunId, entry: Entry | undefined): Op<boolean> {
    const stat = yield* sys.lstat(indexPath(site));
    if (!isSameVersion(stat, this.stat)) {
      const listed = new Map<RunId, string | undefined>();
      yield* withFile(indexPath(site), function* (file, { size }) {
        const reader = newReader();
        while (hasMore(reader) && listed.size <= SMALL_STORE_RUNS) {
          yield* readEntries(file, size, reader, (one) => listed.set(one.runId, factsOf(one)));
        }
      });
      this.listed = listed.size > SMALL_STORE_RUNS ? "large" : listed;
      this.stat = stat;
    }
    return this.listed !== "large" && this.listed.get(id) !== factsOf(entry);
  }
}
