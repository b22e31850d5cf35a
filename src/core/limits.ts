export const KIB = 1024;
export const MIB = 1024 * KIB;

/** Half of the longest string that V8 can hold, and 32 times the largest run seen in use. */
export const MAX_RUN_BYTES = 256 * MIB;

/** A claimed run stays this far below the limit, so that there is always room for the status and error that end it. */
export const ENDING_BYTES = 16 * KIB;

/** `JSON.stringify` fills Node's stack at about 4,000 levels. The rest is left to whoever must write the run again. */
export const MAX_DEPTH = 2500;

/** Taskflow's limit. With our longest suffix a file name still fits in 255 bytes. */
export const MAX_RUN_ID_LENGTH = 160;

/** What common file systems allow for one name. */
export const MAX_NAME_BYTES = 255;

/** Labels and these texts are copied into the index, which a listing process holds in memory. */
export const MAX_LABELS = 64;
export const MAX_LABELS_BYTES = 16 * KIB;
export const MAX_INDEXED_TEXT_LENGTH = 4096;

/** No entry within the limits above is longer, even with every character escaped. */
export const MAX_INDEX_ENTRY_BYTES = 288 * KIB;

/** Up to this many runs, every listing looks at the folders, and the drop-in keeps `index.json` current. */
export const SMALL_STORE_RUNS = 1000;

/** Taskflow refuses to read a larger lock. */
export const MAX_LOCK_BYTES = 4096;

/** Taskflow's age for a stale lock, and our lease for an owner that cannot be probed. */
export const LEASE_MS = 30_000;

/** Longer than a lease, so that a waiter outlasts a dead owner on another host. */
export const LOCK_TIMEOUT_MS = 45_000;

/** The list of a run's workspaces is rewritten for each new one. */
export const MAX_WORKSPACES = 4096;

/** Node fires a longer timer at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** A flow definition, its sidecar or a define file. Real ones are a few kilobytes. */
export const MAX_FLOW_BYTES = 16 * MIB;

/** For the files that people write. Parsers and `JSON.stringify` recurse, and run out of stack at about 5,000. */
export const MAX_JSONC_DEPTH = 200;

/** One line of a trace. A reader holds it whole, and must get by in a small heap. */
export const MAX_EVENT_BYTES = 16 * MIB;

/** The events of one call go to the disk in one write. */
export const MAX_EVENT_BATCH_BYTES = 64 * MIB;

/** Six renewals to a lease, so that a busy event loop can miss a few. Others may judge us by the default lease. */
export function refreshIntervalMs(leaseMs: number): number {
  return Math.min(leaseMs || LEASE_MS, LEASE_MS) / 6;
}

/** How often a waiting call or an owner asks the store, in case a notification was lost. */
export const POLL_MS = 500;
/** How often a waiting worker probes the owners of running runs. */
export const PROBE_MS = 180;
