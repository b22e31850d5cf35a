// What the names and values of LangGraph's own channels say.

import { type Checkpoint, TASKS } from "@langchain/langgraph-checkpoint";

const INTERNAL = /^(__\w+__$|__pregel_|branch:|join:)/;
const START = "__start__";
const BRANCH = "branch:to:";
const JOIN = /^join:(.*):([^:]*)$/s;

export const isInternal = (channel: string): boolean => INTERNAL.test(channel);

/** Whether a write to the channel starts a node at once. Of nodes' channels, a finished checkpoint has only deferred ones. */
export function isTrigger(channel: string, stored: readonly { readonly name: string }[]): boolean {
  return channel === TASKS || (channel.startsWith(BRANCH) && !stored.some(({ name }) => name === channel));
}

/** A deferred node's channel holds a pair, whose flag is set once all other nodes have finished. */
const isDeferred = (value: unknown): value is [unknown, boolean] =>
  Array.isArray(value) && value.length === 2 && typeof value[1] === "boolean";

function nodesStartedBy(channel: string, value: unknown): unknown[] {
  if (value === undefined || !isInternal(channel)) return [];
  if (channel === START) return [START];
  if (isDeferred(value) && !value[1]) return [];
  if (channel.startsWith(BRANCH)) return [channel.slice(BRANCH.length)];
  const items: unknown[] = Array.isArray(value) ? value.flat() : [];
  if (channel === TASKS) return items.map((send) => (send as { node?: string } | undefined)?.node ?? TASKS);
  // A join holds the names of the sources that have finished. Lengths are compared, since a name may have a plus in it.
  const [, sources, node] = JOIN.exec(channel) ?? [];
  const arrived = items.filter((item) => typeof item === "string").join("+");
  return arrived.length === sources?.length ? [node] : [];
}

/** The nodes of the step that follows the checkpoint. There are none once the graph has run to its end. */
export function nextNodes({ channel_values: values }: Checkpoint): string[] {
  const nodes = Object.entries(values ?? {}).flatMap(([channel, value]) => nodesStartedBy(channel, value));
  return [...new Set(nodes.map(String))];
}
