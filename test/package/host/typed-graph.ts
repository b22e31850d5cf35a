// As typed.ts, for the entry point that needs LangGraph.
import { MessagesAnnotation, StateGraph } from "@langchain/langgraph";
import { openStore, openStoreSync } from "runstore";
import { RunStoreSaver } from "runstore/langgraph";

export async function count(): Promise<number> {
  const saver = new RunStoreSaver(await openStore("runs"));
  const graph = new StateGraph(MessagesAnnotation).compile({ checkpointer: saver });
  // @ts-expect-error The store must be asynchronous.
  new RunStoreSaver(openStoreSync("runs"));
  // @ts-expect-error It must be told how many to keep.
  await saver.pruneHistory("t", {});
  const state = await saver.withThread("t", (signal) => graph.invoke({ messages: [] }, { signal }));
  return state.messages.length;
}
