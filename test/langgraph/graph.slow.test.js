import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import {
  Command,
  END,
  MessagesDeltaValue,
  MessagesValue,
  Send,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { RunStoreSaver } from "../../src/langgraph/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { PG_URL } from "../support/postgres.js";
import { asyncStore, collect } from "../support/stores.js";
import { fanOut, Notes, withQuestion } from "./graphs.mjs";
import { bytesIn, on, putChain, valuesAt } from "./kit.js";

const WORKER = fileURLToPath(new URL("worker.mjs", import.meta.url));
const THREAD = { configurable: { thread_id: "t" } };
/** With a saver of its own, as in a new process. */
const compile = (builder, store, options) => builder.compile({ checkpointer: new RunStoreSaver(store), ...options });

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("a graph that is killed in a parallel step is taken over, and only its unfinished node runs again", async () => {
    const store = await open();
    const place = JSON.stringify({ dir: store.dir, url: PG_URL, schema: store.schema });
    const worker = spawn(process.execPath, [WORKER, place], { stdio: "inherit" });
    onTestFinished(() => worker.kill("SIGKILL"));
    const [saver, visited] = [new RunStoreSaver(store), []];
    const isHalfDone = async () =>
      expect((await saver.getTuple(THREAD))?.pendingWrites.map((write) => write[2])).toContainEqual(["quick"]);
    await vi.waitFor(isHalfDone, { timeout: 100_000, interval: 50 });
    await expect(saver.withThread("t", () => 0, { timeoutMs: 0 })).rejects.toMatchObject({ code: "TIMEOUT" });
    worker.kill("SIGKILL");
    await once(worker, "exit");

    const graph = fanOut((name) => visited.push(name)).compile({ checkpointer: saver });
    const { notes } = await saver.withThread("t", () => graph.invoke(null, THREAD), { timeoutMs: 0 });
    expect(notes).toEqual(["input", "plan", "quick", "slow", "join"]);
    expect(visited).toEqual(["slow", "join"]);
    expect(await store.loadRun("thread-t")).toMatchObject({ status: "completed", values: { notes } });
  });

  test("an interrupt in a subgraph survives pruning, and is resumed there", async () => {
    const [store, visited] = [await open(), []];
    const builder = withQuestion((name) => void visited.push(name));
    for (const answer of ["yes", "no"]) {
      await compile(builder, store).invoke({}, THREAD);
      expect(await store.loadRun("thread-t")).toMatchObject({
        status: "blocked",
        next: ["review"],
        interrupts: [{ value: "approve the draft?" }],
      });
      await new RunStoreSaver(store).pruneHistory("t", { keep: 1 });
      expect(await collect(new RunStoreSaver(store).list(THREAD))).toHaveLength(2);
      expect(await compile(builder, store).invoke(new Command({ resume: answer }), THREAD)).toEqual({
        draft: "a draft",
        answer,
      });
    }
    expect(visited).toEqual(["write", "write"]);
    expect(await store.loadRun("thread-t")).not.toHaveProperty("interrupts");
  });

  test("a fork in time leaves the first history as it was", async () => {
    const store = await open();
    const input = { notes: ["input".repeat(100)] };
    const first = await compile(fanOut(), store).invoke(input, THREAD);
    const graph = compile(fanOut(), store);
    const history = await collect(graph.getStateHistory(THREAD));
    const fork = await graph.updateState(
      history.find(({ next }) => next.includes("quick")).config,
      { notes: ["edit"] },
      "plan",
    );
    expect((await graph.invoke(null, fork)).notes.slice(1)).toEqual(["plan", "edit", "quick", "slow", "join"]);
    expect((await compile(fanOut(), store).getState(history[0].config)).values).toEqual(first);
    expect(await graph.invoke(null, await graph.updateState(history.at(-1).config, undefined, "__copy__"))).toEqual(
      first,
    );
  });

  test("a value of 100 MiB comes back exactly, and a small change to it stays small", async () => {
    const store = await open();
    const bytes = randomBytes(100 * 2 ** 20);
    await putChain(new RunStoreSaver(store), on("t"), 2, (n) => ({ bytes: bytes.fill(n, 5000, 6000) }));
    expect(Buffer.compare((await valuesAt(store, on("t"))).bytes, bytes)).toBe(0);
    expect(await bytesIn(store)).toBeLessThan(1.4 * bytes.length);
  });
});

describe.each(Object.entries({ MessagesValue, MessagesDeltaValue }))("with %s", (_, messages) => {
  test.each(["async", "exit"])(
    "a conversation goes on whole after each prune, and can be searched (%s)",
    async (durability) => {
      const store = await asyncStore();
      const builder = new StateGraph(new StateSchema({ messages }))
        .addNode("reply", (state) => ({ messages: [{ role: "ai", content: `re: ${state.messages.at(-1).content}` }] }))
        .addEdge(START, "reply");
      const said = [];
      for (const content of ["one", "two", "three", "four"]) {
        const state = await compile(builder, store).invoke(
          { messages: [{ role: "user", content }] },
          { ...THREAD, durability },
        );
        said.push(content, `re: ${content}`);
        expect(state.messages.map((message) => message.content)).toEqual(said);
        expect(await collect(store.searchRuns(`re: ${content}`))).not.toEqual([]);
        await new RunStoreSaver(store).pruneHistory("t", { keep: 2 });
      }
    },
  );
});

test.each([
  ["runs to its end", fanOut(), {}, { status: "completed", next: [] }],
  ["stops before a node", fanOut(), { interruptBefore: ["quick"] }, { status: "paused", next: ["quick", "slow"] }],
  ["stops before a join", fanOut(), { interruptBefore: ["join"] }, { status: "paused", next: ["join"] }],
  ["stops after a node", fanOut(), { interruptAfter: ["plan"] }, { status: "paused", next: ["quick", "slow"] }],
  [
    "stops before what it has sent",
    new StateGraph(Notes)
      .addNode("map", () => ({}))
      .addConditionalEdges(START, () => [new Send("map", {})], ["map", END]),
    { interruptBefore: ["map"] },
    { status: "paused", next: ["map"] },
  ],
  ["fails", fanOut(() => Promise.reject(new Error("no luck"))), {}, { status: "failed", error: "no luck" }],
])("the run of a graph that %s says so", async (_, builder, options, expected) => {
  const store = await asyncStore();
  await Promise.allSettled([compile(builder, store, options).invoke({ notes: [] }, THREAD)]);
  expect(await store.loadRun("thread-t")).toMatchObject({ labels: { thread: "t" }, ...expected });
});
