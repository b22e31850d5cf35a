import { checkNotAborted } from "../model/errors.js";
import { checkQuery, type Query } from "../model/query.js";
import { byFlowAndStatus, type RunUsage } from "../model/usage.js";
import { measureRuns } from "../retention/sizes.js";
import type { Op } from "../sys/op.js";
import type { Store } from "./store.js";

export function* getUsage(store: Store, query: Query = {}): Op<RunUsage[]> {
  const selection = checkQuery(query, Infinity);
  checkNotAborted(query.signal);
  const runs = yield* store.catalog.select(selection, Infinity, query);
  const sizes = yield* measureRuns(store, runs, false, query.signal);
  const groups = new Map<string, RunUsage>();
  for (const [slot, { flowName, status }] of runs.entries()) {
    const key = JSON.stringify([flowName, status]);
    const group = groups.get(key) ?? { flowName, status, runs: 0, bytes: 0 };
    group.runs++;
    group.bytes += sizes[slot] ?? 0;
    groups.set(key, group);
  }
  return [...groups.values()].sort(byFlowAndStatus);
}
