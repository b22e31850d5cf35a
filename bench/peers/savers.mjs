// LangGraph's checkpointers, each in a folder of its own, and a graph that adds one message at each step.
import fs from "node:fs";
import { AIMessage } from "@langchain/core/messages";
import { END, MessagesDeltaValue, MessagesValue, START, StateGraph, StateSchema } from "@langchain/langgraph";
import { SqliteSaver } from "@langchain/langgraph-checkpoint-sqlite";
import { openStore } from "../../dist/index.js";
import { RunStoreSaver } from "../../dist/langgraph.js";

// With these, LangGraph would send a trace of each step to LangSmith.
for (const name of Object.keys(process.env)) if (/^LANG(SMITH|CHAIN)_/.test(name)) delete process.env[name];

export const THREAD = { configurable: { thread_id: "bench" } };
export const CHANNELS = { MessagesValue, MessagesDeltaValue };

/** In WAL mode, NORMAL survives a kill as "process" does, and FULL a power cut. */
const SYNCHRONOUS = { process: "NORMAL", power: "FULL" };

export const SAVERS = {
  async runstore(dir, durability) {
    const store = await openStore(dir, { durability });
    return { saver: new RunStoreSaver(store), close: () => store.close() };
  },
  async SQLite(dir, durability) {
    fs.mkdirSync(dir, { recursive: true });
    const saver = SqliteSaver.fromConnString(`${dir}/checkpoints.db`);
    saver.setup();
    saver.db.pragma(`synchronous = ${SYNCHRONOUS[durability]}`);
    return { saver, close: () => saver.db.close() };
  },
};

/** Text in which nothing repeats, so that a delta gains nothing within a message. */
function textOf(seed, length) {
  let [state, text] = [seed + 1, ""];
  while (text.length < length) {
    state = (Math.imul(state, 1_103_515_245) + 12_345) >>> 0;
    text += `${state.toString(36)} `;
  }
  return text.slice(0, length);
}

const messageOf = (step) => new AIMessage({ id: `message-${step}`, content: textOf(step, 1024) });

/** Runs `steps` steps of 1 KB. Without a `channel`, each message replaces the last, so the state keeps its size. */
export function converse(checkpointer, steps, channel) {
  let step = 0;
  return new StateGraph(channel ? new StateSchema({ messages: CHANNELS[channel] }) : { channels: { messages: null } })
    .addNode("reply", () => ({ messages: [messageOf(step++)] }))
    .addEdge(START, "reply")
    .addConditionalEdges("reply", () => (step < steps ? "reply" : END))
    .compile({ checkpointer })
    .invoke({ messages: [] }, { ...THREAD, recursionLimit: steps + 1 });
}
