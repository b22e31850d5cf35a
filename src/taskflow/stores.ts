// Taskflow's calls name a folder and not a store, so what a store has read of its index is kept here between them.

import type { Warn } from "../core/index.js";
import { warn } from "../core/warn.js";
import { createStore } from "../file/create.js";
import { noteSyncStore } from "../file/drivers/sync.js";
import { runsFolder } from "../file/interop/index.js";
import { Mirror } from "../file/maintenance/mirror.js";
import type { Store } from "../file/store.js";
import type { Op } from "../file/sys/index.js";
import { isDurable, WAIT } from "./call.js";

/** A host works in a few projects at a time. One that is dropped only has to read its index again. */
const MAX_STORES = 16;

/** The one used longest ago comes first. */
const stores = new Map<string, Store>();

/** A host would show its user a warning for each run that retention removes. */
const warnOfFaults: Warn = (problem) => (problem.code === "RUN_REMOVED" ? undefined : warn(problem));

export function* storeFor(cwd: string): Op<Store> {
  const root = yield* runsFolder(cwd);
  const durable = isDurable();
  noteSyncStore();
  const known = stores.get(root);
  const store =
    known?.durable === durable
      ? known
      : createStore(root, { ...WAIT, warn: warnOfFaults, durable, mirror: new Mirror() });
  stores.delete(root);
  stores.set(root, store);
  if (stores.size > MAX_STORES) stores.delete(stores.keys().next().value as string);
  return store;
}
