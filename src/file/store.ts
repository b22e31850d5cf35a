import { resolve } from "node:path";
import { checkSettings, type Settings } from "../core/index.js";
import type { Context } from "./context.js";
import { RunIndex } from "./index/run-index.js";
import type { Mirror } from "./interop/index.js";
import { KnownRuns } from "./known-runs.js";
import { Upkeep } from "./runs/upkeep.js";

/** An open store: what the operations in this folder act on. Only while upkeep is under way does it hold a timer. */
export interface Store extends Context {
  readonly index: RunIndex;
  readonly upkeep: Upkeep;

  /** If set, each write keeps `index.json` current for programs that list from it alone. */
  readonly mirror?: Mirror;
  /** The journal's size at which a write next considers a compaction. */
  compactAtBytes: number;
  hasWritten: boolean;
  /** The traces whose names this store has synced, each with its stamp after our last append. */
  readonly syncedTraces: Map<string, string>;
}

const DEFAULTS = checkSettings({});

export function createStore(root: string, settings: Partial<Settings> & { mirror?: Mirror } = {}): Store {
  const store = {
    ...DEFAULTS,
    ...settings,
    root: resolve(root),
    known: new KnownRuns(),
    syncedFolders: new Map(),
    compactAtBytes: 0,
    hasWritten: false,
  };
  return Object.assign(store, { index: new RunIndex(store), upkeep: new Upkeep(), syncedTraces: new Map() });
}
