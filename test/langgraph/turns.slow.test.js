// No accepted turn is lost, and a deleted thread stays deleted.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { promisify } from "node:util";
import {
  Annotation,
  Command,
  interrupt,
  MessagesDeltaValue,
  MessagesValue,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { RunStoreSaver } from "../../src/langgraph/index.js";
import { ASYNCHRONOUS, codeOf } from "../conformance/backends.js";
import { cases } from "../support/kit.js";
import { asyncStore, collect } from "../support/stores.js";
import { Notes } from "./graphs.mjs";
import { bytesIn, noise, on, putValues, valuesAt } from "./kit.js";

const THREAD = { configurable: { thread_id: "t" } };
const DURABILITIES = ["async", "sync", "exit"];
const compile = (builder, store, options) => builder.compile({ checkpointer: new RunStoreSaver(store, options) });
const oneNode = (work = () => ({}), State = Notes) => new StateGraph(State).addNode("a", work).addEdge(START, "a");
const notesIn = async (store) => (await compile(oneNode(), store).getState(THREAD)).values.notes;

/** A place at which a node waits, the first time, until `open` is called. */
function gate() {
  let arrive;
  let open;
  const reached = new Promise((resolve) => (arrive = resolve));
  const opened = new Promise((resolve) => (open = resolve));
  let isFirst = true;
  async function pass() {
    if (!isFirst) return {};
    isFirst = false;
    arrive();
    await opened;
    return {};
  }
  return { pass, reached, open };
}

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  const pick = (...values) => fc.constantFrom(...values);
  const turns = fc.array(
    fc.record({
      by: pick("invoke", "invoke", "resume", "update"),
      saver: pick(0, 1),
      durability: pick(...DURABILITIES),
    }),
    { minLength: 2, maxLength: 3 },
  );
  const stories = fc.record({
    turns,
    isDelta: fc.boolean(),
    start: pick("new", "completed", "blocked"),
    delays: fc.array(fc.nat(6), { minLength: 12, maxLength: 12 }),
  });

  test("of turns that meet, one at least is accepted, and the thread has every accepted one", async () => {
    const store = await open();
    let threads = 0;
    async function tell({ turns, isDelta, start, delays }) {
      const thread = { configurable: { thread_id: `t${threads++}` } };
      let calls = 0;
      const delay = () => new Promise((resolve) => setTimeout(resolve, delays[calls++ % delays.length]));
      const State = new StateSchema({ messages: isDelta ? MessagesDeltaValue : MessagesValue });
      const saying = (content) => ({ messages: [{ role: "user", content, id: content }] });
      const answered = [];
      async function reply({ messages }) {
        await delay();
        if (messages.at(-1)?.content !== "ask") return {};
        answered.push(interrupt("what?"));
        return saying(answered.at(-1));
      }
      const builder = oneNode(oneNode(reply, State).compile(), State);
      const graphs = [compile(builder, store), compile(builder, store)];
      if (start !== "new") await graphs[0].invoke(saying(start === "blocked" ? "ask" : "hello"), thread);

      async function take({ by, saver, durability }, slot) {
        const [graph, text] = [graphs[saver], `turn ${slot}`];
        await delay();
        if (by === "update") return graph.updateState(thread, saying(text), "a").then(() => [text]);
        const input = by === "resume" && start === "blocked" ? new Command({ resume: text }) : saying(text);
        const { messages } = await graph.invoke(input, { ...thread, durability });
        return messages.map(({ content }) => content).filter((content) => content === text);
      }
      const outcomes = await Promise.allSettled(turns.map(take));
      const accepted = outcomes.filter(({ status }) => status === "fulfilled");
      for (const { reason } of outcomes) if (reason) expect(reason.message).toContain("another call has written");
      const { values, tasks } = await graphs[1].getState(thread);
      expect(accepted).not.toEqual([]);
      expect(values.messages.map(({ content }) => content)).toEqual(
        expect.arrayContaining(accepted.flatMap(({ value }) => value)),
      );
      expect(tasks).toEqual([]);
    }
    await fc.assert(fc.asyncProperty(stories, tell), cases(40));
  });

  test.each(DURABILITIES)("a thread that is deleted under an invocation stays deleted (%s)", async (durability) => {
    const store = await open();
    await compile(oneNode(), store).invoke({ notes: ["old"] }, THREAD);
    const { pass, reached, open: goOn } = gate();
    const asking = oneNode(() => ({ notes: [interrupt("private")] })).compile();
    const builder = oneNode(pass).addNode("b", asking).addEdge("a", "b");
    const outcome = codeOf(() => compile(builder, store).invoke({ notes: ["private"] }, { ...THREAD, durability }));
    await reached;
    await new RunStoreSaver(store).deleteThread("t");
    goOn();
    expect([await outcome, await store.countRuns()]).toEqual(["RUN_NOT_FOUND", 0]);
  });
});

test("a subgraph that a resumed node starts after the deletion does not bring the thread back", async () => {
  const store = await asyncStore();
  const subgraph = oneNode().compile();
  const graph = compile(
    oneNode(async () => {
      interrupt("go on?");
      await graph.checkpointer.deleteThread("t");
      return subgraph.invoke({ notes: ["private"] });
    }),
    store,
  );
  await graph.invoke({ notes: [] }, THREAD);
  const outcome = await codeOf(() => graph.invoke(new Command({ resume: "yes" }), THREAD));
  expect([outcome, await store.countRuns()]).toEqual(["RUN_NOT_FOUND", 0]);
});

test("an invocation writes nothing into a new thread that has its deleted thread's id", async () => {
  const store = await asyncStore();
  const { pass, reached, open } = gate();
  const graph = compile(oneNode(pass), store);
  const outcome = codeOf(() => graph.invoke({ notes: ["private"] }, { ...THREAD, durability: "sync" }));
  await reached;
  await graph.checkpointer.deleteThread("t");
  await graph.invoke({ notes: ["new"] }, THREAD);
  const before = await collect(store.readEvents("thread-t"));
  open();
  expect([await outcome, await collect(store.readEvents("thread-t"))]).toEqual(["RUN_NOT_FOUND", before]);
});

test("writes by hand do not bring a deleted thread back, but a checkpoint can be restored", async () => {
  const store = await asyncStore();
  const saver = new RunStoreSaver(store);
  const config = await putValues(saver, on("t"), { n: 1 });
  const { checkpoint, metadata } = await saver.getTuple(config);
  await saver.deleteThread("t");
  for (const write of [() => putValues(saver, config, { n: 2 }), () => saver.putWrites(config, [["n", 2]], "task")]) {
    expect([await codeOf(write), await store.countRuns()]).toEqual(["RUN_NOT_FOUND", 0]);
  }
  await saver.put(on("t"), checkpoint, metadata, checkpoint.channel_versions);
  expect(await valuesAt(store, on("t"))).toEqual({ n: 1 });
});

test.each(["a prune", "a look at the history"])("%s meanwhile neither fails a turn nor hides a rival", async (what) => {
  for (const hasRival of [false, true]) {
    const store = await asyncStore();
    await compile(oneNode(), store).invoke({ notes: ["old"] }, THREAD);
    const { pass, reached, open } = gate();
    const graph = compile(oneNode(pass), store);
    const slow = graph.invoke({ notes: ["slow"] }, { ...THREAD, durability: "exit" }).catch(({ code }) => code);
    await reached;
    if (hasRival) await graph.invoke({ notes: ["quick"] }, THREAD);
    if (what === "a prune") await graph.checkpointer.pruneHistory("t", { keep: 1 });
    else for (const { config } of await collect(graph.getStateHistory(THREAD))) await graph.getState(config);
    open();
    const notes = ["old", hasRival ? "quick" : "slow"];
    expect([await slow, await notesIn(store)]).toEqual([hasRival ? "CONDITION_FAILED" : { notes }, notes]);
  }
});

/** A graph whose saver waits at `pass` before it calls `method`. */
function pausing(builder, store, method, pass) {
  const graph = compile(builder, store);
  const original = graph.checkpointer[method].bind(graph.checkpointer);
  graph.checkpointer[method] = (...args) => pass().then(() => original(...args));
  return graph;
}

test.each([
  ["a new thread", [], "put"],
  // LangGraph rebuilds a delta channel from the first writes that were stored, whichever checkpoint follows them.
  ["a delta channel", ["hello"], "putWrites"],
])("of two updates of %s, the one that is accepted is the one that is read", async (_, earlier, firstWrite) => {
  const store = await asyncStore();
  const builder = oneNode(undefined, new StateSchema({ messages: MessagesDeltaValue }));
  const saying = (content) => ({ messages: [{ role: "user", content }] });
  const graph = compile(builder, store);
  for (const content of earlier) await graph.invoke(saying(content), THREAD);
  const update = (each, text) =>
    each.updateState(THREAD, saying(text), "a").then(
      () => [text],
      () => [],
    );
  const [slowPut, quickStart] = [gate(), gate()];
  const quick = update(pausing(builder, store, firstWrite, quickStart.pass), "quick");
  await quickStart.reached;
  const slow = update(pausing(builder, store, "put", slowPut.pass), "slow");
  await slowPut.reached;
  quickStart.open();
  await quick;
  slowPut.open();
  const accepted = [...(await quick), ...(await slow)];
  const { messages } = (await graph.getState(THREAD)).values;
  expect([accepted.length, messages.map(({ content }) => content)]).toEqual([1, [...earlier, ...accepted]]);
});

test("an invocation that has lost in a subgraph does not go on to defeat the winner", async () => {
  const store = await asyncStore();
  const gates = [gate(), gate()];
  const subgraphWith = (work) => oneNode(oneNode(work).compile());
  const failing = subgraphWith(() => Promise.reject(new Error("planned")));
  await expect(compile(failing, store).invoke({ notes: [] }, THREAD)).rejects.toThrow("planned");
  const loser = codeOf(() => compile(subgraphWith(gates[0].pass), store).invoke(null, THREAD));
  await gates[0].reached;
  // The winner has written in the subgraph, and has yet to in the root graph.
  const graph = compile(subgraphWith(), store);
  let paused;
  for (const method of ["put", "putWrites"]) {
    const original = graph.checkpointer[method].bind(graph.checkpointer);
    graph.checkpointer[method] = async (config, ...rest) => {
      if (config.configurable.checkpoint_ns === "") {
        paused ??= gates[1].pass();
        await paused;
      }
      return original(config, ...rest);
    };
  }
  const winner = graph.invoke(null, { ...THREAD, durability: "sync" });
  await gates[1].reached;
  gates[0].open();
  expect(await loser).toBe("CONDITION_FAILED");
  gates[1].open();
  await expect(winner).resolves.toEqual({ notes: [] });
});

test("the last writes of an aborted invocation do not fail the next", async () => {
  const store = await asyncStore();
  await compile(oneNode(), store).invoke({ notes: ["old"] }, THREAD);
  const [first, second, controller] = [gate(), gate(), new AbortController()];
  const graph = compile(oneNode(first.pass), store);
  const aborted = graph.invoke({ notes: ["aborted"] }, { ...THREAD, durability: "exit", signal: controller.signal });
  const next = compile(oneNode(second.pass), store).invoke({ notes: ["next"] }, { ...THREAD, durability: "exit" });
  await Promise.all([first.reached, second.reached]);
  controller.abort();
  await expect(aborted).rejects.toThrow();
  await expect.poll(() => notesIn(store)).toContain("aborted");
  second.open();
  expect([(await next).notes, await notesIn(store)]).toEqual(Array(2).fill(["old", "next"]));
});

test.each(DURABILITIES)("a stream that its reader leaves does not fail the next turn (%s)", async (durability) => {
  const store = await asyncStore();
  const pause = () => new Promise((resolve) => setTimeout(resolve, 5, {}));
  const graph = compile(oneNode(pause).addNode("b", pause).addEdge("a", "b"), store);
  for (let turn = 0; turn < 5; turn++) {
    const stream = await graph.stream({ notes: ["left"] }, { ...THREAD, durability });
    await stream.next();
    await stream.cancel();
    await graph.invoke({ notes: [`turn ${turn}`] }, { ...THREAD, durability });
    expect((await notesIn(store)).at(-1)).toBe(`turn ${turn}`);
  }
});

test.each(DURABILITIES)("forks from an earlier checkpoint can run side by side (%s)", async (durability) => {
  const store = await asyncStore();
  const graph = compile(
    oneNode(() => ({ notes: ["reply"] })),
    store,
  );
  await graph.invoke({ notes: ["one"] }, THREAD);
  const { config } = await graph.getState(THREAD);
  await graph.invoke({ notes: ["two"] }, THREAD);
  const edited = [
    await graph.updateState(config, { notes: ["x"] }, START),
    await graph.updateState(config, { notes: ["y"] }, START),
  ];
  const forks = [
    ...edited.map((each) => graph.invoke(null, { ...each, durability })),
    ...["p", "q"].map((note) => graph.invoke({ notes: [note] }, { ...config, durability })),
  ];
  const ends = (await Promise.all(forks)).map(({ notes }) => notes);
  expect(ends).toEqual(["x", "y", "p", "q"].map((note) => ["one", "reply", note, "reply"]));
  expect(ends).toContainEqual(await notesIn(store));
});

test("a fork fails if a turn has built on it meanwhile", async () => {
  const store = await asyncStore();
  const graph = compile(oneNode(), store);
  await graph.invoke({ notes: ["one"] }, THREAD);
  const { config } = await graph.getState(THREAD);
  await graph.invoke({ notes: ["two"] }, THREAD);
  const { pass, reached, open } = gate();
  const fork = codeOf(() =>
    compile(oneNode(pass), store).invoke({ notes: ["fork"] }, { ...config, durability: "sync" }),
  );
  await reached;
  await graph.invoke({ notes: ["three"] }, THREAD);
  open();
  expect([await fork, await notesIn(store)]).toEqual(["CONDITION_FAILED", ["one", "fork", "three"]]);
});

test("after a process whose clock is ahead, turns, history, forks and pruning keep their order", async () => {
  const store = await asyncStore();
  const source = `
    const now = Date.now;
    Date.now = () => now() + 3_600_000;
    const { openStore } = await import("../../dist/index.js");
    const { RunStoreSaver } = await import("../../dist/langgraph.js");
    const { fanOut } = await import("./graphs.mjs");
    const checkpointer = new RunStoreSaver(await openStore(process.argv[1]));
    await fanOut().compile({ checkpointer }).invoke({ notes: ["ahead"] }, ${JSON.stringify(THREAD)});`;
  await promisify(execFile)(process.execPath, ["--input-type=module", "-e", source, store.dir], {
    cwd: import.meta.dirname,
  });
  const said = await notesIn(store);
  for (let turn = 0; turn < 5; turn++) {
    said.push(noise(turn, 5000));
    await compile(oneNode(), store).invoke({ notes: said.slice(-1) }, THREAD);
  }
  const graph = compile(oneNode(), store);
  const stepsIn = async (options) =>
    (await collect(graph.getStateHistory(THREAD, options))).map(({ metadata }) => metadata.step);
  const steps = Array.from({ length: 20 }, (_, slot) => 18 - slot);
  expect([await notesIn(store), await stepsIn()]).toEqual([said, steps]);
  const history = await collect(graph.getStateHistory(THREAD));
  expect(await stepsIn({ before: history[2].config })).toEqual(steps.slice(3));
  await graph.updateState(history[15].config, { notes: ["fork"] }, "a");
  await graph.checkpointer.pruneHistory("t", { keep: 2 });
  expect([await notesIn(store), await stepsIn()]).toEqual([
    [...said.slice(0, 5), "fork"],
    [4, 18],
  ]);
});

describe("a value that a node changes in place", () => {
  const State = Annotation.Root({ draft: Annotation, step: Annotation });

  test.each([10, 1000, 1_000_000].flatMap((size) => DURABILITIES.map((each) => [size, each])))(
    "is stored at %i bytes (%s)",
    async (size, durability) => {
      const store = await asyncStore();
      const count = ({ draft }) => ({ step: ++draft.count });
      const input = { draft: { text: noise(1, size), count: 0 } };
      for (const each of [input, { step: 0 }])
        await compile(oneNode(count, State), store).invoke(each, { ...THREAD, durability });
      expect((await valuesAt(store, on("t"))).draft.count).toBe(2);
    },
  );

  test("is told from an unchanged one under a serializer that never gives the same bytes", async () => {
    const store = await asyncStore();
    const mask = (bytes, key) => Buffer.from(bytes).map((byte, at) => byte ^ key[at % key.length]);
    const serde = {
      dumpsTyped: async (value, key = randomBytes(64)) => [
        "masked",
        Buffer.concat([key, mask(JSON.stringify(value ?? null), key)]),
      ],
      loadsTyped: async (_, bytes) => JSON.parse(mask(bytes.subarray(64), bytes.subarray(0, 64))),
    };
    const graph = compile(
      oneNode(({ draft, step }) => ({ step: step === 9 ? ++draft.count : step }), State),
      store,
      { serde },
    );
    await graph.invoke({ draft: { text: noise(1, 100_000), count: 0 } }, THREAD);
    const before = await bytesIn(store);
    for (let step = 0; step < 10; step++) await graph.invoke({ step }, { ...THREAD, durability: "sync" });
    expect((await graph.getState(THREAD)).values.draft.count).toBe(1);
    expect((await bytesIn(store)) - before).toBeLessThan(350_000);
  });
});
