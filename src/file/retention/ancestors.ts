// The descendants of a run that is under way stay. A pass learns of them from the index, and then from the run files.
// So does a whole tree while it is being cancelled.

import { isRunId, type RunId } from "../../core/index.js";
import { isUnderWay } from "../../core/queue/state.js";
import {
  damagedAncestor,
  inCancelledTree,
  type Lineage,
  lineageOf,
  MAX_ANCESTORS,
  neededBy,
  type Refusal,
} from "../../core/retention/refusals.js";
import type { Context } from "../context.js";
import type { Entry } from "../index/entry.js";
import { filesOf } from "../index/reread.js";
import { visitAll } from "../names.js";
import { resourcePath } from "../resources.js";
import { locate } from "../runs/locate.js";
import { findRun } from "../runs/read.js";
import { type Op, sys } from "../sys/index.js";

/** Maps each descendant of a run that is under way to that run. */
export function* neededAmong(runs: readonly Entry[]): Op<Map<string, string>> {
  const children = new Map<string, string[]>();
  const needed = new Map<string, string>();
  const roots: string[] = [];
  yield* visitAll(runs, (run) => {
    if (isUnderWay(run)) roots.push(run.runId);
    if (run.parentRunId === undefined) return;
    if (!children.get(run.parentRunId)?.push(run.runId)) children.set(run.parentRunId, [run.runId]);
  });
  const adopt = (parent: string, root: string): void => {
    for (const child of children.get(parent) ?? []) needed.set(child, root);
    children.delete(parent);
  };
  yield* visitAll(roots, (root) => adopt(root, root));
  // A Map's iterator also visits what is added meanwhile.
  yield* visitAll(needed, ([id, root]) => adopt(id, root));
  return needed;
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
        if (!reading.log) this.known.set(id, { files, summary });
      }
      if (isUnderWay(summary)) return neededBy(id);
      cancelled = yield* whileCancelled(store, id);
      id = summary.parentRunId;
    }
    return cancelled;
  }
}
