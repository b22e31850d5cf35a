// Taskflow's calls name a folder and not a store, so what a store has read of its index is kept here between them.
import { Mirror } from "../catalog/mirror.js";
import { runsFolder } from "../runs/project.js";
import { createStore, type Store } from "../store/store.js";
import type { Op } from "../sys/op.js";
import { isDurable, WAIT } from "./call.js";

/** A host works in a few projects at a time. One that is dropped only has to read its index again. */
const MAX_STORES = 16;

/** The one used longest ago comes first. */
const stores = new Map<string, Store>();

export function* storeFor(cwd: string): Op<Store> {
  const root = yield* runsFolder(cwd);
  const durable = isDurable();
  const known = stores.get(root);
  const store = known?.durable === durable ? known : createStore(root, { ...WAIT, durable, mirror: new Mirror() });
  stores.delete(root);
  stores.set(root, store);
  if (stores.size > MAX_STORES) stores.delete(stores.keys().next().value as string);
  return store;
}
