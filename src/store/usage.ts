import { sizeUnder } from "../artifacts/trash.js";
import type { Entry } from "../catalog/entry.js";
import { checkNotAborted } from "../model/errors.js";
import { keyOf } from "../model/ids.js";
import { logPath, OWN_FOLDER, runPath, tracePath } from "../model/layout.js";
import { checkQuery, type Query } from "../model/query.js";
import { scratchNames, segmentOf, WORKSPACES } from "../model/spaces.js";
import { byFlowAndStatus, type RunUsage } from "../model/usage.js";
import { type Op, sys } from "../sys/op.js";
import type { Store } from "./store.js";

function* measure(store: Store, { runId, dir }: Entry): Op<number> {
  const stats = yield* sys.lstatAll([runPath(store, dir, runId), tracePath(store, dir, runId), logPath(store, runId)]);
  let bytes = stats.reduce((sum, stat) => sum + (stat?.size ?? 0), 0);
  const folders = [[OWN_FOLDER, "outputs", keyOf(runId)], [WORKSPACES, segmentOf(runId)], scratchNames(runId)];
  for (const names of folders) bytes += yield* sizeUnder(store, names);
  return bytes;
}

export function* getUsage(store: Store, query: Query = {}): Op<RunUsage[]> {
  const selection = checkQuery(query, Infinity);
  checkNotAborted(query.signal);
  const groups = new Map<string, RunUsage>();
  for (const run of yield* store.catalog.select(selection, Infinity, query)) {
    const { flowName, status } = run;
    const key = JSON.stringify([flowName, status]);
    const group = groups.get(key) ?? { flowName, status, runs: 0, bytes: 0 };
    group.runs++;
    group.bytes += yield* measure(store, run);
    groups.set(key, group);
  }
  return [...groups.values()].sort(byFlowAndStatus);
}
