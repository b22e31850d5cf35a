import type { Log } from "./log.js";
import { FIRST_CHANNEL_SLOT, type Ref } from "./records.js";
import { type Step, writesOf } from "./window.js";

/** A write to a channel or, without a task, the value that the writes start from. */
export interface Inherited {
  readonly channel: string;
  readonly task?: string;
  readonly ref: Ref;
}

/**
 * What rebuilds channels that a checkpoint does not store, newest first: its ancestors' writes, back to a stored value.
 * `count` is the number of channels wanted, where that is known. Undefined if an ancestor has been pruned away.
 */
export async function inheritance(
  log: Log,
  start: Step,
  isWanted: (channel: string) => boolean,
  count = Infinity,
): Promise<Inherited[] | undefined> {
  const found: Inherited[] = [];
  const seeded = new Set<string>();
  function take(item: Inherited): void {
    if (seeded.has(item.channel) || !isWanted(item.channel)) return;
    found.push(item);
    if (item.task === undefined) seeded.add(item.channel);
  }
  // A checkpoint that is put again can be made its own ancestor.
  const visited = new Set<string>();
  for (let step = start; seeded.size < count && !visited.has(step.id); ) {
    visited.add(step.id);
    const { ancestry, checkpoint } = step;
    if (ancestry) {
      for (const [slot, { name, task }] of ancestry.values.entries())
        take({ channel: name, task, ref: [ancestry.seq, slot] });
      break;
    }
    if (checkpoint?.parent === undefined) break;
    const parent = await log.step(step.ns, checkpoint.parent);
    if (!parent?.checkpoint) return log.window.floor > 1 ? undefined : found;
    for (const write of writesOf(parent).reverse()) take(write);
    for (const [slot, { name }] of parent.checkpoint.values.entries()) {
      if (slot >= FIRST_CHANNEL_SLOT) take({ channel: name, ref: [parent.checkpoint.seq, slot] });
    }
    step = parent;
  }
  return found;
}
