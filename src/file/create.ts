import { resolve } from "node:path";
import { checkSettings, type Settings } from "../core/index.js";
import { RunIndex } from "./index/run-index.js";
import type { Mirror } from "./interop/index.js";
import { KnownRuns } from "./known-runs.js";
import { afterWrite } from "./runs/maintenance.js";
import { Upkeep } from "./runs/upkeep.js";
import type { Store } from "./store.js";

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
  const whole: Store = Object.assign(store, {
    maintenance: {
      afterWrite: (...args: Parameters<Store["maintenance"]["afterWrite"]>) => afterWrite(whole, ...args),
    },
    index: new RunIndex(store),
    upkeep: new Upkeep(),
    syncedTraces: new Map(),
  });
  return whole;
}
