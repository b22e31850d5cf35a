// Whether a run's children have ended, by the index.

import type { RunId, WaitOptions } from "../../core/index.js";
import { syncFolder } from "../fs/index.js";
import { flowPath } from "../layout.js";
import type { Store } from "../store.js";
import { ABSENT, type Op, tolerate } from "../sys/index.js";
import { currentQueue, isOver } from "./view.js";

/** `Facts.unfinishedChildren`. A child's end shows before it is synced, so an answer that may wake the parent syncs it. */
export function* unfinishedChildren(
  store: Store,
  id: RunId,
  among: readonly string[] | undefined,
  wait: WaitOptions,
): Op<number> {
  const view = yield* currentQueue(store, wait);
  const unfinished = view.unfinishedChildren.get(id);
  const count = among ? among.filter((child) => unfinished?.has(child as RunId)).length : (unfinished?.size ?? 0);
  if (!store.durable || count >= (among?.length ?? 1)) return count;
  const ended = [...(among ?? view.children.get(id) ?? [])]
    .flatMap((child) => view.entries.get(child as RunId) ?? [])
    .filter(isOver);
  for (const dir of new Set(ended.map((child) => child.dir))) yield* tolerate(ABSENT, syncFolder(flowPath(store, dir)));
  return count;
}
