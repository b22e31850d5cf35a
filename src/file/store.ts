import type { RunId } from "../core/index.js";
import type { Retention } from "../core/retention/policy.js";
import type { Context } from "./context.js";
import type { Entry } from "./index/entry.js";
import type { RunIndex } from "./index/run-index.js";
import type { Mirror } from "./interop/index.js";
import type { Upkeep } from "./runs/upkeep.js";
import type { Op } from "./sys/index.js";

export interface SweepPolicy extends Retention {
  /** Runs that the limits neither count nor remove. */
  readonly spares?: (run: Entry) => boolean;
}

/** Makes the policy to follow from the stored one. */
export type PolicyChoice = (stored: Retention | undefined) => SweepPolicy | undefined;

/** What maintenance needs to know of a write. */
export interface WriteReport {
  readonly entry: Entry | undefined;
  readonly journalBytes: number;
}

export interface Maintenance {
  /** Call once the run's locks are released. It throws no fault. `retention` is false for no sweep. */
  afterWrite(id: RunId, written: WriteReport, retention?: PolicyChoice | false): Op<void>;
}

/** An open store: what the operations in this folder act on. Only while upkeep is under way does it hold a timer. */
export interface Store extends Context {
  readonly index: RunIndex;
  readonly maintenance: Maintenance;
  readonly upkeep: Upkeep;

  /** If set, each write keeps `index.json` current for programs that list from it alone. */
  readonly mirror?: Mirror;
  /** The journal's size at which a write next considers a compaction. */
  compactAtBytes: number;
  hasWritten: boolean;
  /** The traces whose names this store has synced, each with its stamp after our last append. */
  readonly syncedTraces: Map<string, string>;
}
