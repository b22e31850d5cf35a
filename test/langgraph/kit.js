import { emptyCheckpoint, uuid6 } from "@langchain/langgraph-checkpoint";
import { RunStoreSaver } from "../../src/langgraph/index.js";

export const on = (thread_id, rest) => ({ configurable: { thread_id, checkpoint_ns: "", ...rest } });

/** Text that shares nothing with that of another seed. */
export function noise(seed, length) {
  let [state, text] = [seed + 1, ""];
  while (text.length < length) {
    state = (Math.imul(state, 1_103_515_245) + 12_345) >>> 0;
    text += state.toString(36);
  }
  return text.slice(0, length);
}

/** Puts a child of `config` in which every channel is new. */
export function putValues(saver, config, values, metadata) {
  const versions = Object.fromEntries(Object.keys(values).map((name) => [name, 1]));
  const checkpoint = { ...emptyCheckpoint(), id: uuid6(0), channel_values: values, channel_versions: versions };
  return saver.put(config, checkpoint, { source: "loop", step: 0, parents: {}, ...metadata }, versions);
}

/** Returns the configs of a chain of checkpoints. */
export async function putChain(saver, config, count, valuesAt) {
  const configs = [];
  for (let n = 0; n < count; n++) configs.push(await putValues(saver, configs.at(-1) ?? config, valuesAt(n)));
  return configs;
}

/** What a process that has just started finds. */
export const valuesAt = async (store, config) =>
  (await new RunStoreSaver(store).getTuple(config))?.checkpoint.channel_values;

export const bytesIn = async (store) => (await store.getUsage()).reduce((sum, { bytes }) => sum + bytes, 0);

/** The store, with `before(name, args)` awaited ahead of each call that returns a promise, and a count of events read. */
export function watched(store, before = () => undefined) {
  const view = { ...store, eventsRead: 0 };
  for (const name of ["appendEventsAfter", "dropEvents", "updateRun", "saveRun", "loadRun"]) {
    view[name] = async (...args) => {
      await before(name, args);
      return store[name](...args);
    };
  }
  view.readEvents = async function* (...args) {
    for await (const record of store.readEvents(...args)) {
      view.eventsRead++;
      yield record;
    }
  };
  return view;
}
