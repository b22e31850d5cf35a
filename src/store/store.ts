import { resolve } from "node:path";
import { Catalog } from "../catalog/catalog.js";
import type { Mirror } from "../catalog/mirror.js";
import { LEASE_MS, LOCK_TIMEOUT_MS } from "../model/limits.js";
import { DEFAULT_OUTPUT_LIMITS, type OutputLimits } from "../model/outputs.js";
import type { Site } from "../runs/site.js";

/** An open store: what the operations in this folder act on. It holds no descriptor and no timer. */
export interface Store extends Site {
  readonly catalog: Catalog;
  readonly outputs: OutputLimits;
  /** Set for the drop-in, which keeps `index.json` current for taskflow. */
  readonly mirror?: Mirror;
  /** The journal's size at which a write next considers a compaction. */
  compactAtBytes: number;
  hasWritten: boolean;
}

export type Settings = Partial<
  Pick<Store, "durable" | "readOnly" | "warn" | "timeoutMs" | "leaseMs" | "mirror" | "outputs">
>;

export function createStore(root: string, settings: Settings = {}): Store {
  const store: Omit<Store, "catalog"> = {
    ...settings,
    root: resolve(root),
    durable: settings.durable ?? true,
    readOnly: settings.readOnly ?? false,
    warn: settings.warn ?? (() => undefined),
    timeoutMs: settings.timeoutMs ?? LOCK_TIMEOUT_MS,
    leaseMs: settings.leaseMs ?? LEASE_MS,
    outputs: settings.outputs ?? DEFAULT_OUTPUT_LIMITS,
    compactAtBytes: 0,
    hasWritten: false,
  };
  return Object.assign(store, { catalog: new Catalog(store) });
}
