import { resolve } from "node:path";
import { checkSettings, type Settings } from "../core/index.js";
import { RunIndex } from "./index/run-index.js";
import { KnownRuns } from "./known-runs.js";
import { FileMaintenance } from "./maintenance/maintenance.js";
import type { Mirror } from "./maintenance/mirror.js";
import type { Store } from "./store.js";

/** The public entry points give their own `warn`. */
const DEFAULTS = checkSettings({ onWarning: () => undefined });

export function createStore(
  root: string,
  { mirror, ...settings }: Partial<Settings> & { mirror?: Mirror } = {},
): Store {
  const state: Omit<Store, "index" | "maintenance"> = {
    ...DEFAULTS,
    ...settings,
    root: resolve(root),
    known: new KnownRuns(),
    syncedFolders: new Map(),
    syncedTraces: new Map(),
    isTaskflows: mirror !== undefined,
    writers: 0,
    hasWritten: false,
  };
  return Object.assign(state, { index: new RunIndex(state), maintenance: new FileMaintenance(state as Store, mirror) });
}
