// Two stores, and how runs go from one to the other.

import { type StoreTransfer, transferOf } from "../api/transfer.js";
import type { FileRunStore, RunStore } from "../api/types.js";
import { type ErrorCode, invalid, RunStoreError } from "../core/errors.js";
import { checkFlag, type RunId, type WaitOptions, waitOf } from "../core/index.js";
import { isActive } from "../core/retention/policy.js";

export interface Route {
  readonly from: RunStore;
  readonly to: RunStore;
  readonly wait: WaitOptions;
  /** Whether the target's run is to become the source's, whatever it is now. */
  readonly overwrite: boolean;
}

/** Hides the wait for each sync or round trip. Memory holds this many runs at most. */
export const LANES = 8;

export function checkStore(what: string, store: unknown): RunStore {
  if (typeof (store as RunStore | undefined)?.waitForRun === "function") return store as RunStore;
  throw invalid(what, "an asynchronous store", store);
}

export function requireTransfer(store: RunStore): StoreTransfer {
  const transfer = transferOf(store);
  if (transfer) return transfer;
  const message =
    "moving, overwriting and messages need the store that runstore opened, or a wrapper that spreads or proxies it";
  throw new RunStoreError("INVALID_ARGUMENT", message);
}

interface RouteOptions extends WaitOptions {
  overwrite?: boolean;
  allowRetention?: boolean;
}

export async function openRoute(from: RunStore, to: RunStore, options: RouteOptions): Promise<Route> {
  const overwrite = checkFlag("overwrite", options.overwrite);
  const allowRetention = checkFlag("allowRetention", options.allowRetention);
  const wait = waitOf(options);
  if (overwrite) requireTransfer(to);
  const identify = (store: RunStore) =>
    transferOf(store)?.identify(wait) ?? (store as Partial<FileRunStore>).dir ?? store;
  if ((await identify(from)) === (await identify(to))) {
    throw new RunStoreError("INVALID_ARGUMENT", "the source and the target are the same store");
  }
  const policy = allowRetention ? undefined : await to.getRetention(wait);
  if (isActive(policy)) {
    const message = `the target's retention policy, ${JSON.stringify(policy)}, may remove what is copied; clear it, or set allowRetention`;
    throw new RunStoreError("RETENTION_CONFLICT", message);
  }
  return { from, to, wait, overwrite };
}

/** What the next run would meet too. */
const FATAL: ErrorCode[] = [
  "ABORTED",
  "CLOSED",
  "DISK_FULL",
  "FORMAT_TOO_NEW",
  "READ_ONLY",
  "UNAVAILABLE",
  "UPGRADE_BLOCKED",
];

/** What went wrong with one run. It does not keep the run's other parts, or other runs, from being copied. */
export class Faults {
  readonly errors: RunStoreError[] = [];

  async attempt<T>(step: Promise<T>): Promise<T | undefined> {
    try {
      return await step;
    } catch (error) {
      if (!(error instanceof RunStoreError) || FATAL.includes(error.code)) throw error;
      this.errors.push(error);
      return undefined;
    }
  }
}

/** Copies what the target lacks of one part of a run, and returns whether it wrote. It may be repeated. */
export type Delivery = (faults: Faults) => Promise<boolean>;

/** Looks at what the source has of one part, before anything is written. */
export type Part = (route: Route, id: RunId) => Promise<Delivery | undefined>;
