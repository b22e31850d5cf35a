// The queue's groups and its schedules.

import { groupsOf } from "../../admin/groups.js";
import type { Schedule } from "../../index.js";
import type { Call, Fields } from "./call.js";

const PAGE_ROWS = 100;
const MAX_HOLDERS = 3;

/** One page of those whose name has the text that was typed. */
function pageOf<T>(all: readonly T[], nameOf: (each: T) => string, params: Fields) {
  const text = params.optional("q")?.toLowerCase() ?? "";
  const matching = all.filter((each) => nameOf(each).toLowerCase().includes(text));
  const skip = params.count("skip") ?? 0;
  return {
    rows: matching.slice(skip, skip + PAGE_ROWS),
    total: all.length,
    matching: matching.length,
    pageSize: PAGE_ROWS,
  };
}

export async function groups({ store, params, signal }: Call) {
  const page = pageOf(await groupsOf(store, { signal }), ({ group }) => group, params);
  return { ...page, rows: page.rows.map((group) => ({ ...group, heldBy: group.heldBy.slice(0, MAX_HOLDERS) })) };
}

export async function pauseGroup({ store, params }: Call, body: Fields) {
  const [name, paused] = [params.text("name"), body.flag("paused")];
  await store.setLimits(name, { paused });
  const isStillPaused =
    !paused && (await store.getGroups()).some(({ group, limits }) => group === name && limits.paused);
  return { refusal: isStillPaused ? "the pause of a prefix, whose name ends in *, still holds" : undefined };
}

export async function schedules({ store, params, signal }: Call) {
  async function rowOf({ run, options, ...schedule }: Schedule) {
    const { lastRunId } = schedule;
    // One damaged run must not hide every schedule.
    const lastRun =
      lastRunId === undefined ? undefined : await store.getSummary(lastRunId, { signal }).catch(() => undefined);
    return { ...schedule, flowName: run.flowName, replaces: Boolean(options.replace), lastRun };
  }
  const page = pageOf(await store.listSchedules({ signal }), ({ name }) => name, params);
  return { ...page, rows: await Promise.all(page.rows.map(rowOf)) };
}

export async function pauseSchedule({ store, params }: Call, body: Fields) {
  await store.setSchedule(params.text("name"), { paused: body.flag("paused") });
  return {};
}

export async function runSchedule({ store, params }: Call) {
  return { runId: (await store.runSchedule(params.text("name"))).lastRunId };
}
