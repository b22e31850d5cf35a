// `getGroups` and `explainRun` on files. They take no lock and write nothing.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { describeGroups, type Explanation, explain, type GroupInfo } from "../../core/queue/explain.js";
import { stateOf } from "../../core/queue/state.js";
import { dueAt, groupOf } from "../../core/queue/transitions.js";
import { visitAll } from "../names.js";
import { checkedRun, findRun } from "../runs/read.js";
import { readLine } from "../state/exclusive.js";
import { currentQueue } from "../state/view.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { groupRateFreesAt, readLimits } from "./groups.js";

export function* getGroups(store: Store, wait: WaitOptions): Op<GroupInfo[]> {
  const view = yield* currentQueue(store, wait);
  const now = yield* sys.now();
  const groups = new Map<
    string,
    { group: string; queued: number; due: number; running: number; waiting: number; oldestDueAt?: number }
  >();
  yield* visitAll([...view.unfinished], (id) => {
    const { group, substatus, runAt, place } = view.entries.get(id) ?? {};
    const state = substatus === "queued" || substatus === "waiting" ? substatus : "running";
    if (group === undefined || !place || (state === "running" && !view.claimed.get(group)?.has(id))) return;
    const counts = groups.get(group) ?? { group, queued: 0, due: 0, running: 0, waiting: 0 };
    groups.set(group, counts);
    counts[state]++;
    if (runAt === undefined || dueAt(runAt, place.queuedAt) > now) return;
    counts.due++;
    counts.oldestDueAt = Math.min(counts.oldestDueAt ?? Infinity, runAt);
  });
  return describeGroups([...groups.values()], yield* readLimits(store));
}

export function* explainRun(store: Store, id: RunId, wait: WaitOptions): Op<Explanation> {
  const run = checkedRun(id, yield* findRun(store, id));
  if (!run) throw runNotFound(id);
  const now = yield* sys.now();
  const group = groupOf(run);
  if (group === undefined) return explain(run, { now, limits: {} });
  const limits = (yield* readLimits(store)).of(group);
  const exclusive = stateOf(run).queue?.exclusive;
  const view = yield* currentQueue(store, wait);
  return explain(run, {
    now,
    limits,
    holders: [...(view.claimed.get(group) ?? [])],
    unfinished: [...(view.unfinishedChildren.get(id) ?? [])].sort(),
    rateFreesAt: limits.rate && (yield* groupRateFreesAt(store, group, limits.rate)),
    line: exclusive === undefined ? undefined : yield* readLine(store, id, exclusive, wait),
  });
}
