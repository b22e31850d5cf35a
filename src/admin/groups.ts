// The groups of the queue, with the runs that use up their limits.

import type { GroupInfo, RunStore, WaitOptions } from "../index.js";

export interface Group extends GroupInfo {
  /** Its running runs, oldest first. */
  readonly heldBy: string[];
}

export async function groupsOf(store: RunStore, wait: WaitOptions = {}): Promise<Group[]> {
  const groups = new Map(
    (await store.getGroups(wait)).map((each) => [each.group, { ...each, heldBy: [] as string[] }]),
  );
  for await (const { runId, group } of store.scanRuns({
    ...wait,
    status: "running",
    orderBy: "createdAt",
    order: "asc",
  })) {
    if (group !== undefined) groups.get(group)?.heldBy.push(runId);
  }
  return [...groups.values()];
}
