// The runs that an unfinished run needs: see `neededBy`. A sweep learns of them from the index, and reads each run's
// ancestors again before it deletes. A whole tree also stays while it is being cancelled.

import { isRunId, type RunId } from "../../core/index.js";
import { isUnderWay } from "../../core/queue/state.js";
import { covers, type Retention } from "../../core/retention/policy.js";
import {
  damagedAncestor,
  inCancelledTree,
  type Lineage,
  lineageOf,
  MAX_ANCESTORS,
  neededBy,
  type Refusal,
} from "../../core/retention/refusals.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import { hasRunEnded } from "../../core/runs/run.js";
import type { Context } from "../context.js";
import type { Entry } from "../index/entry.js";
import { filesOf } from "../index/reread.js";
import { visitAll } from "../names.js";
import { resourcePath } from "../resources.js";
import { hasRunFile, locate } from "../runs/locate.js";
import { findRun } from "../runs/read.js";
import { syncStatus } from "../runs/sync.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";

/** Maps each run that an unfinished run needs to that run. */
export function* neededAmong(runs: readonly Entry[], policy: Retention): Op<Map<string, string>> {
  const children = new Map<string, string[]>();
  const parents = new Map<string, string>();
  const unfinished: string[] = [];
  const lasting: string[] = [];
  yield* visitAll(runs, (run) => {
    const { runId, parentRunId, status } = run;
    if (!hasRunEnded(status)) unfinished.push(runId);
    if (!hasRunEnded(status) && (isUnderWay(run) || !covers(policy, status))) lasting.push(runId);
    if (parentRunId === undefined) return;
    parents.set(runId, parentRunId);
    if (!children.get(parentRunId)?.push(runId)) children.set(parentRunId, [runId]);
  });
  const storedParents = new Set<string>();
  yield* visitAll(runs, ({ runId }) => children.has(runId) && storedParents.add(runId));

  const needed = new Map<string, string>();
  const addChildren = (parent: string, by: string): void => {
    for (const child of children.get(parent) ?? []) needed.set(child, by);
    children.delete(parent);
  };
  yield* visitAll(unfinished, (id) => addChildren(id, id));
  // A Map's iterator also visits what is added meanwhile.
  yield* visitAll(needed, ([id, by]) => addChildren(id, by));

  const isInTheMiddle = (id?: string): id is string => id !== undefined && storedParents.has(parents.get(id) ?? "");
  yield* visitAll(unfinished, (by) => {
    for (let id = parents.get(by); isInTheMiddle(id) && !needed.has(id); id = parents.get(id)) needed.set(id, by);
  });
  const above = new Map<string, string>();
  yield* visitAll(lasting, (by) => {
    for (let id = parents.get(by); id !== undefined && !above.has(id); id = parents.get(id)) above.set(id, by);
  });
  yield* visitAll(above, ([id, by]) => needed.has(id) || needed.set(id, by));
  return needed;
}

/** The same for one run, by the index: whether it links an unfinished descendant to a stored parent. */
export function* whyLinkNeeded(store: Store, id: RunId, { parentRunId }: Lineage): Op<Refusal | undefined> {
  if (!isRunId(parentRunId) || !(yield* hasRunFile(store, parentRunId))) return undefined;
  return yield* store.index.listing({}, function* ({ table }) {
    const tree = new Set([id]);
    for (const member of tree) {
      for (const child of yield* table.select({ ...EVERY_RUN, parentRunId: member }, Infinity)) {
        if (child.runId !== id && !hasRunEnded(child.status)) return neededBy(child.runId);
        tree.add(child.runId);
      }
    }
    return undefined;
  });
}

function* whileCancelled(store: Context, root: RunId): Op<Refusal | undefined> {
  return (yield* sys.lstat(resourcePath(store, "tree", root))) && inCancelledTree(root);
}

/** Reads ancestors from their files. Many children share a parent, which is read again only if its file has changed. */
export class Ancestors {
  private readonly known = new Map<RunId, { readonly files: string; readonly summary: Lineage }>();

  *whyNeeded(store: Context, childId: RunId, child: Lineage): Op<Refusal | undefined> {
    let cancelled = yield* whileCancelled(store, childId);
    for (let [id, level] = [child.parentRunId, 0]; !cancelled && isRunId(id) && level < MAX_ANCESTORS; level++) {
      const files = filesOf((yield* locate(store, id)).copies);
      const known = this.known.get(id);
      let summary = known?.files === files ? known.summary : undefined;
      if (!summary) {
        const reading = yield* findRun(store, id);
        if (reading.state === "missing") return undefined;
        if (reading.state === "damaged") return damagedAncestor(id);
        summary = lineageOf(reading.run);
        // An ancestor that a power cut set going again would need the run.
        if (hasRunEnded(summary.status)) yield* syncStatus(store, id);
        if (!reading.log) this.known.set(id, { files, summary });
      }
      if (!hasRunEnded(summary.status)) return neededBy(id);
      cancelled = yield* whileCancelled(store, id);
      id = summary.parentRunId;
    }
    return cancelled;
  }
}
