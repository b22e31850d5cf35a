// Dropping a thread's old checkpoints while other processes go on writing:
//
// 1. Append an index with a cut. From then on no writer makes a record depend on one before the cut.
// 2. Choose what stays, and append a copy of each of its records, with values that begin after the cut.
// 3. For a checkpoint whose parent goes, append what its delta channels need of its ancestors.
// 4. Append an index whose floor is the cut. This is the commit.
// 5. Drop the events below the floor.
//
// A crash before 4 leaves copies that change no answer. One before 5 leaves bytes that the next prune drops.

import { inheritance } from "./ancestors.js";
import { isInternal } from "./channels.js";
import type { Head, Label, Ref, Stored } from "./records.js";
import type { Thread } from "./thread.js";
import { byRank, orderOf, type Step, type Window } from "./window.js";

interface Plan {
  /** Oldest first, so that each is a good base for the next. */
  readonly kept: Step[];
  readonly removed: number;
}

const recordsOf = ({ checkpoint, ancestry, writes }: Step): Stored[] =>
  [checkpoint ?? [], ancestry ?? [], ...writes.values()].flat();

function plan({ namespaces }: Window, keep: number, cut: number): Plan {
  const checkpointsIn = (ns: string): Step[] =>
    [...(namespaces.get(ns)?.steps.values() ?? [])].filter((step) => step.checkpoint).sort(byRank);
  const keptRoots = new Set(
    checkpointsIn("")
      .slice(-keep)
      .map(({ id }) => id),
  );
  /** Whether a checkpoint of the root graph goes, or has gone. An unknown one may also be on its way. */
  const isDropped = (id: string): boolean =>
    namespaces.get("")?.steps.get(id)?.checkpoint
      ? !keptRoots.has(id)
      : keptRoots.size > 0 && [...keptRoots].every((each) => id < each);
  const kept: Step[] = [];
  let removed = 0;
  for (const [ns, { steps }] of namespaces) {
    const newest = checkpointsIn(ns).slice(-keep);
    const under = newest.at(-1)?.checkpoint?.under;
    // A namespace with a task's id in it serves one call of a subgraph, and goes with the checkpoint that made the call.
    const isSpent = ns.includes(":") && under !== undefined && isDropped(under);
    const [oldest] = newest;
    const since = oldest?.checkpoint ? orderOf(oldest.checkpoint) : 0;
    // Writes without a checkpoint count too, since theirs may be on its way.
    const isRecent = (step: Step): boolean =>
      !oldest ||
      byRank(step, oldest) >= 0 ||
      (!step.checkpoint && recordsOf(step).some((each) => orderOf(each) > since));
    for (const step of steps.values()) {
      const stays = (!isSpent && isRecent(step)) || recordsOf(step).some(({ seq }) => seq > cut);
      if (stays) kept.push(step);
      else if (step.checkpoint) removed++;
    }
  }
  return { kept: kept.sort(byRank), removed };
}

async function appendValues({ values }: Thread, head: Head, sources: (Label & { ref: Ref })[]): Promise<void> {
  const inputs = [];
  for (const { ref, ...label } of sources) inputs.push({ label, serialized: await values.load(ref) });
  await values.append([{ head, inputs }]);
}

function copy(thread: Thread, { log, at, seq, values, text, base64, parts, ...head }: Stored): Promise<void> {
  const sources = values.map(({ name, version, task }, slot) => ({ name, version, task, ref: [seq, slot] as const }));
  return appendValues(thread, { was: seq, ...head }, sources);
}

/** Steps 2 and 3 for one checkpoint. What an earlier attempt or another prune has copied is passed over. */
async function carryOver(
  thread: Thread,
  { ns, id }: Step,
  cut: number,
  stays: (ns: string, id: string) => boolean,
): Promise<void> {
  const { log } = thread;
  const step = await log.step(ns, id);
  if (!step) return;
  const { checkpoint, ancestry } = step;
  const parent = checkpoint?.parent;
  const isOrphan = checkpoint && parent !== undefined && !stays(ns, parent);
  // Before version 4, a checkpoint's pending sends are among its parent's writes.
  const sends = isOrphan && checkpoint.v < 4 ? ((await log.step(ns, parent))?.writes.values() ?? []) : [];
  for (const record of [...recordsOf(step), ...sends]) if (record.seq < cut) await copy(thread, record);
  if (!isOrphan || ancestry) return;
  const stored = new Set(checkpoint.values.map(({ name }) => name));
  const inherited = await inheritance(log, step, (channel) => !stored.has(channel) && !isInternal(channel));
  const sources = inherited?.map(({ channel, task, ref }) => ({ name: channel, task, ref }));
  if (sources) await appendValues(thread, { kind: "ancestry", ns, id }, sources);
}

/** Returns how many checkpoints went. */
export async function prune(thread: Thread, keep: number): Promise<number> {
  const { log } = thread;
  const planAt = (cut: number): Promise<Plan> =>
    thread.attempt(async () => {
      await log.refresh();
      await log.readAll();
      return plan(log.window, keep, cut);
    });
  let { removed } = await planAt(Infinity);
  if (removed > 0) {
    const marker = await thread.attempt(() => log.append((seq) => log.window.nextIndex(undefined, seq)));
    const cut = marker.seq;
    // The thread may be deleted, and begun again, at any moment.
    const onThisLog = (work: () => Promise<unknown>) =>
      thread.attempt(async () => log.window.newest?.log === marker.log && work());
    const chosen = await planAt(cut);
    const kept = new Set(chosen.kept.flatMap(({ ns, id, checkpoint }) => (checkpoint ? JSON.stringify([ns, id]) : [])));
    const stays = (ns: string, id: string): boolean => kept.has(JSON.stringify([ns, id]));
    for (const step of chosen.kept) await onThisLog(() => carryOver(thread, step, cut, stays));
    await onThisLog(() => log.append(() => log.window.nextIndex(Math.max(cut, log.window.floor))));
    removed = chosen.removed;
  }
  await thread.attempt(() => log.dropPruned());
  return removed;
}
