// Generated puts, forks, writes and prunes, against LangGraph's MemorySaver.
import { ERROR, emptyCheckpoint, INTERRUPT, MemorySaver } from "@langchain/langgraph-checkpoint";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RunStoreSaver } from "../../src/langgraph/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { cases } from "../support/kit.js";
import { collect } from "../support/stores.js";
import { noise, on } from "./kit.js";

const pick = (...values) => fc.noBias(fc.constantFrom(...values));
const CHANNELS = ["list", "text", "rare"];
const EDITS = {
  append: (old = [], seed) => [...old, noise(seed, 900)],
  slide: (old = [], seed) => [...old.slice(1), noise(seed, 900)],
  replace: (_, seed) => [noise(seed, 3000), "é😀\u0000"],
  shrink: (_, seed) => [seed],
  clear: () => undefined,
};

const common = {
  saver: pick(0, 0, 0, 1, 2),
  ns: pick("", "", "", "child"),
  back: pick(0, 0, 0, 0, 1, 3),
  seed: fc.nat(999),
};
const changes = fc.dictionary(pick(...CHANNELS), pick("append", "append", ...Object.keys(EDITS)), { maxKeys: 2 });
const channelsToWrite = fc.array(pick(...CHANNELS, "delta", "delta", ERROR, INTERRUPT), { maxLength: 3 });
const commands = fc.oneof(
  // `lag` is a clock that is behind, and `early` a write that overtakes its checkpoint.
  {
    weight: 10,
    arbitrary: fc.record({
      ...common,
      is: pick("put"),
      changes,
      lag: pick(0, 0, 0, 0, 25),
      early: pick(false, false, true),
    }),
  },
  {
    weight: 6,
    arbitrary: fc.record({
      ...common,
      is: pick("write"),
      channels: channelsToWrite,
      task: pick("a", "b"),
      path: pick("", "p", "q"),
    }),
  },
  { weight: 2, arbitrary: fc.record({ ...common, is: pick("prune"), keep: pick(1, 2, 5) }) },
  { weight: 3, arbitrary: fc.record({ ...common, is: pick("read") }) },
);

/** The model forgets nothing, so `alive` says what pruning has left. */
class Story {
  model = new MemorySaver();
  alive = { "": [], child: [] };
  time = 1000;

  constructor(store, threadId) {
    // Each has a cache of its own, as in three processes.
    this.savers = [{}, {}, { cacheBytes: 0 }].map((options) => new RunStoreSaver(store, options));
    this.at = (ns, id) => on(threadId, { checkpoint_ns: ns, checkpoint_id: id });
    this.threadId = threadId;
  }

  both = (saver, call) => Promise.all([call(this.model), call(this.savers[saver])]);
  target = ({ ns, back }) => this.at(ns, this.alive[ns].at(-1 - back) ?? this.alive[ns][0]);

  async put({ saver, ns, back, seed, changes, lag, early }) {
    const config = this.target({ ns, back });
    const parent = config.configurable.checkpoint_id
      ? (await this.model.getTuple(config)).checkpoint
      : emptyCheckpoint();
    this.time += 10;
    // The model would order a child before its parent, and so lose it.
    const time = this.time - lag > Number(config.configurable.checkpoint_id ?? 0) ? this.time - lag : this.time;
    const checkpoint = { ...structuredClone(parent), id: `${time}`.padStart(6, "0") };
    const newVersions = {};
    for (const [name, edit] of Object.entries(changes)) {
      checkpoint.channel_values[name] = EDITS[edit](parent.channel_values[name], seed);
      if (edit === "clear") delete checkpoint.channel_values[name];
      newVersions[name] = checkpoint.channel_versions[name] = (parent.channel_versions[name] ?? 0) + 1;
    }
    if (early && config.configurable.checkpoint_id)
      await this.both(saver, (each) => each.putWrites(this.at(ns, checkpoint.id), [["delta", noise(seed, 9000)]], "c"));
    await this.both(saver, (each) =>
      each.put(config, checkpoint, { source: "loop", step: seed % 2, parents: {} }, newVersions),
    );
    this.alive[ns] = [...this.alive[ns], checkpoint.id].sort();
  }

  async write({ saver, seed, channels, task, path, ...where }) {
    const config = this.target(where);
    const writes = channels.map((name, slot) => [name, [noise(seed + slot, seed * 4)]]);
    if (config.configurable.checkpoint_id) await this.both(saver, (each) => each.putWrites(config, writes, task, path));
  }

  async prune({ saver, keep }) {
    let removed = 0;
    for (const ids of Object.values(this.alive)) removed += ids.splice(0, Math.max(0, ids.length - keep)).length;
    expect(await this.savers[saver].pruneHistory(this.threadId, { keep })).toEqual({ removed });
  }

  async read({ saver, ns, back }) {
    const config = this.target({ ns, back });
    for (const wanted of [this.at(ns), config]) {
      const [expected, actual] = await this.both(saver, (each) => each.getTuple(wanted));
      expect(actual).toEqual(expected);
    }
    const stored = (await this.model.getTuple(config))?.checkpoint.channel_values ?? {};
    const channels = [...CHANNELS, "delta"].filter((name) => !(name in stored));
    const [expected, actual] = await this.both(saver, (each) => each.getDeltaChannelHistory({ config, channels }));
    expect(actual).toEqual(expected);
  }

  async list() {
    for (const [ns, ids] of Object.entries(this.alive)) {
      for (const options of [{}, { before: this.at(ns, ids.at(-1)), filter: { step: 1 } }]) {
        const [expected, actual] = await this.both(2, (each) => collect(each.list(this.at(ns), options)));
        expect(actual).toEqual(expected.filter(({ checkpoint }) => ids.includes(checkpoint.id)));
      }
      for (const back of ids.keys()) await this.read({ saver: 1, ns, back });
    }
  }
}

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("the saver answers as MemorySaver does, less what was pruned", async () => {
    const store = await open();
    let threads = 0;
    const property = fc.asyncProperty(fc.array(commands, { maxLength: 40, size: "max" }), async (steps) => {
      const story = new Story(store, `t${threads++}`);
      for (const step of steps) await story[step.is](step);
      await story.list();
    });
    await fc.assert(property, cases(12));
    expect(store.warnings).toEqual([]);
  });
});
