// What the names of LangGraph's own channels say. It does not tell a saver when a graph stops, or why.

import { type Checkpoint, TASKS } from "@langchain/langgraph-checkpoint";

const INTERNAL = /^(__\w+__$|__pregel_|branch:|join:)/;

export const isInternal = (channel: string): boolean => INTERNAL.test(channel);

/** The nodes that the checkpoint's triggers would start. There are none once the graph has run to its end. */
export function nextNodes({ channel_values: values }: Checkpoint): string[] {
  const nodes = Object.entries(values ?? {}).flatMap(([channel, value]): unknown[] => {
    if (!isInternal(channel)) return [];
    const items: unknown[] = Array.isArray(value) ? value.flat() : [];
    if (channel === "__start__") return [channel];
    if (channel.startsWith("branch:to:")) return [channel.slice("branch:to:".length)];
    if (channel === TASKS) return items.map((send) => (send as { node?: string } | undefined)?.node ?? TASKS);
    // A join holds the names of the sources that have finished.
    const [, sources, node] = /^join:(.*):([^:]*)$/s.exec(channel) ?? [];
    const arrived = items.filter((item) => typeof item === "string").join("+");
    return arrived.length === sources?.length ? [node] : [];
  });
  return [...new Set(nodes.map(String))];
}
