// Pages that miss no run while the store changes.
//
// Newest first by `updatedAt`, a write moves a run to the front, which the cursor has passed. Such a run is listed at
// the place of its `createdAt` instead, which does not move and is no newer than the place that the run had:
//
// 1. Select the runs behind the cursor.
// 2. Select the runs that were created in the stretch of time that those cover, and are now ahead of the cursor.
// 3. Leave out those that an earlier page has shown, and merge the rest by `createdAt`.
//
// For step 3, the cursor lists each run that was shown before its `createdAt` was reached. Once that list is full, the
// newest run that it lacks is the horizon, and step 2 takes only runs that are ahead of it. A run that is not in the
// list then comes a second time if it is written again.
//
// In the other orders, a write never moves a run to where the cursor has been.

import { quickHash } from "../data/hash.js";
import { encodeCursor, type OrderBy, type Position, type Shown } from "./cursor.js";
import type { Page, Selection } from "./query.js";
import type { RunSummary } from "./summary.js";

/** Keeps a cursor short enough for a URL. */
const MAX_SHOWN_RUNS = 100;

/** A back end that keeps its summaries can keep the `quickHash` of each id too, which is most of a cursor's cost. */
type Listed = RunSummary & { readonly idHash?: number };

const hashOf = (run: Listed): number => run.idHash ?? quickHash(run.runId);
const positionOf = (run: RunSummary, orderBy: OrderBy): Position => ({ time: run[orderBy], runId: run.runId });
const isNewer = (a: Position, b: Position): boolean => (a.time === b.time ? a.runId > b.runId : a.time > b.time);
const canMove = ({ orderBy, ascending }: Selection): boolean => orderBy === "updatedAt" && !ascending;

/** Step 2, given up to `limit + 1` runs of step 1. Undefined if no run can have moved. */
export function selectMoved(selection: Selection, found: readonly RunSummary[]): Selection | undefined {
  const { after, shown, limit, until } = selection;
  if (!after || !canMove(selection)) return undefined;
  return {
    ...selection,
    orderBy: "createdAt",
    since: found[limit]?.updatedAt ?? -Infinity,
    until: Infinity,
    updated: { after: shown?.horizon ?? after, until },
    limit: limit + 1 + (shown?.runs.length ?? 0),
  };
}

/** The filter `updated` of a selection. */
export function wasUpdated(run: RunSummary, { updated }: Selection): boolean {
  return !updated || (run.updatedAt < updated.until && isNewer(positionOf(run, "updatedAt"), updated.after));
}

/** Makes a page from the runs of steps 1 and 2. A run past the limit only shows that there is more. */
export function mergePage(selection: Selection, found: Listed[], moved: readonly Listed[] = []): Page {
  const { limit, orderBy } = selection;
  const late = notYetShown(moved, found, selection.shown);
  const placeOf = (run: RunSummary): Position => positionOf(run, late.has(run) ? "createdAt" : orderBy);
  const all = late.size === 0 ? found : [...found, ...late].sort((a, b) => (isNewer(placeOf(a), placeOf(b)) ? -1 : 1));
  if (all.length <= limit) return { runs: all };
  const runs = all.slice(0, limit);
  const after = placeOf(runs[limit - 1] as RunSummary);
  const shown = canMove(selection) ? remember(selection.shown, runs, moved, after) : undefined;
  return { runs, cursor: encodeCursor(selection, { after, shown }) };
}

/** A run that is written between steps 1 and 2 is found by both. */
function notYetShown(moved: readonly RunSummary[], found: readonly RunSummary[], shown?: Shown): Set<RunSummary> {
  if (moved.length === 0) return new Set();
  const ids = new Set(found.map(({ runId }) => runId));
  return new Set(moved.filter((run) => !ids.has(run.runId) && !shown?.runs.includes(hashOf(run))));
}

function remember(earlier: Shown | undefined, page: RunSummary[], moved: readonly RunSummary[], after: Position) {
  const isToCome = ({ createdAt, runId }: RunSummary): boolean =>
    createdAt === after.time ? runId < after.runId : createdAt < after.time;
  const passed = earlier && new Set(moved.filter((run) => !isToCome(run)).map(hashOf));
  const runs = earlier?.runs.filter((hash) => !passed?.has(hash)) ?? [];
  let horizon = earlier?.horizon;
  for (const run of page) {
    if (!isToCome(run)) continue;
    if (runs.length < MAX_SHOWN_RUNS) runs.push(hashOf(run));
    else horizon ??= positionOf(run, "updatedAt");
  }
  return runs.length > 0 || horizon ? { runs, horizon } : undefined;
}
