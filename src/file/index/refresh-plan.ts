// How much work it takes to make a view current. Pure.

export interface RefreshOptions {
  /** `page` reads the whole snapshot only if the store is small, and `journal` only if it is suspect. */
  readonly read: "journal" | "page" | "all";
  /** Checks every entry against its file's metadata, however recently that was done. */
  readonly reconcile?: boolean;
  /** Leaves the files of the index as they are, even if they are wrong. */
  readonly lookOnly?: boolean;
  /** For a worker, who asks often and reads each run anyway: it looks less often for what other programs have written. */
  readonly quick?: boolean;
  /** For one who will ask again: during a compaction, what another program has just put into `index.json` may be missed. */
  readonly mayLag?: boolean;
  /** Takes only what the journal has confirmed. Writes under way stay pending, and checkpoints are not followed. */
  readonly glance?: boolean;
}

export interface ViewFacts {
  /** The index cannot be shown to be ours and whole. */
  readonly suspect: boolean;
  /** By the manifest at first, and by the entries once all have been read. */
  readonly small: boolean;
  /** Whether it is time to look for files that other programs have edited. */
  readonly checkIsDue: boolean;
}

export interface RefreshPlan {
  readonly readsSnapshot: boolean;
  /** `files` takes an `lstat` of each run. `names` only lists the folders that have changed. */
  readonly check: "files" | "names" | "none";
  /** Whether to save the result, which other processes would otherwise each work out again. */
  readonly save: boolean;
}

export function planRefresh(
  { read, reconcile, quick }: RefreshOptions,
  { suspect, small, checkIsDue }: ViewFacts,
): RefreshPlan {
  const checksFiles = reconcile || suspect || checkIsDue;
  return {
    readsSnapshot: checksFiles || read === "all" || (read === "page" && small),
    check: checksFiles ? "files" : small && !quick ? "names" : "none",
    save: checksFiles && !small && (suspect || !reconcile),
  };
}
