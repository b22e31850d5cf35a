// A thread's status, against `getState` over generated graphs.
import { Command, END, INTERRUPT, interrupt, isGraphInterrupt, Send, START, StateGraph } from "@langchain/langgraph";
import fc from "fast-check";
import { expect, test } from "vitest";
import { RunStoreSaver } from "../../src/langgraph/index.js";
import { cases } from "../support/kit.js";
import { asyncStore } from "../support/stores.js";
import { Notes } from "./graphs.mjs";

const pick = (...values) => fc.noBias(fc.constantFrom(...values));
const rarely = pick(false, false, false, true);
const nodes = fc.record({
  questions: pick(0, 0, 0, 1, 2),
  failures: pick(0, 0, 0, 1),
  hasHandler: rarely,
  isSubgraph: rarely,
  defer: rarely,
  breakpoint: pick("none", "none", "none", "none", "before", "after"),
  // `from` picks among START and the earlier nodes.
  edge: pick("plain", "plain", "conditional", "send", "join", "two"),
  from: fc.tuple(fc.nat(9), fc.nat(9)),
});
const actions = fc.record({
  is: pick("input", "continue", "continue", "answer", "answer", "answer", "answer one", "update", "goto", "prune"),
  durability: pick("async", "sync", "exit"),
  node: fc.nat(9),
});

/** `seen.hasAsked` is set when a node raises an interrupt. */
function workOf({ questions, failures }, name, seen) {
  let failuresLeft = failures;
  return () => {
    try {
      for (let count = 0; count < questions; count++) interrupt(`${name} asks ${count}`);
    } catch (error) {
      seen.hasAsked ||= isGraphInterrupt(error);
      throw error;
    }
    if (failuresLeft-- > 0) throw new Error("planned");
    return { notes: [name] };
  };
}

function build(specs, checkpointer, seen) {
  const builder = new StateGraph(Notes);
  const names = specs.map((_, slot) => `n${slot}`);
  for (const [slot, spec] of specs.entries()) {
    const name = names[slot];
    const work = workOf(spec, name, seen);
    const subgraph = () => new StateGraph(Notes).addNode("inner", work).addEdge(START, "inner").compile();
    const errorHandler = spec.hasHandler ? () => ({ notes: ["handled"] }) : undefined;
    builder.addNode(name, spec.isSubgraph ? subgraph() : work, { defer: spec.defer, errorHandler });
    const sources = [...new Set(spec.from.map((each) => [START, ...names][each % (slot + 1)]))];
    const route = Object.defineProperty(
      () => (spec.edge === "send" ? [new Send(name, {}), new Send(name, {})] : name),
      "name",
      { value: name },
    );
    if (spec.edge === "join" && !sources.includes(START)) builder.addEdge(sources, name);
    else if (spec.edge === "two") for (const source of sources) builder.addEdge(source, name);
    else if (spec.edge === "plain" || builder.branches[sources[0]]) builder.addEdge(sources[0], name);
    else builder.addConditionalEdges(sources[0], route, [name, END]);
  }
  const at = (when) => names.filter((_, slot) => specs[slot].breakpoint === when);
  return {
    names,
    graph: builder.compile({ checkpointer, interruptBefore: at("before"), interruptAfter: at("after") }),
  };
}

function inputFor({ is, node }, names, state) {
  const questions = state.tasks.flatMap(({ interrupts }) => interrupts);
  if (is === "input" || !state.createdAt) return { notes: ["input"] };
  if (is === "goto") return new Command({ goto: names[node % names.length] });
  if (is === "continue" || questions.length === 0) return null;
  return new Command({ resume: is === "answer" ? "yes" : { [questions[node % questions.length].id]: "yes" } });
}

const sorted = (items) => [...new Set(items)].sort();

test("after every call the run says what getState and the call's outcome say", async () => {
  const store = await asyncStore();
  const saver = new RunStoreSaver(store);
  const statuses = new Set();
  let threads = 0;
  async function tell(specs, steps) {
    const [id, seen] = [`t${threads++}`, {}];
    const thread = { configurable: { thread_id: id } };
    const { graph, names } = build(specs, saver, seen);
    for (const step of steps) {
      const before = await graph.getState(thread);
      seen.hasAsked = false;
      if (step.is === "prune") await saver.pruneHistory(id, { keep: 1 });
      const call =
        step.is === "update"
          ? graph.updateState(thread, { notes: ["edit"] }, names[step.node % names.length])
          : graph.invoke(inputFor(step, names, before), {
              ...thread,
              durability: step.durability,
              recursionLimit: 100,
            });
      const [{ value, reason }] = await Promise.allSettled([call]);
      if (reason) expect((reason.errors?.[0] ?? reason).message).toBe("planned");

      const [{ tasks }, run] = [await graph.getState(thread), await store.loadRun(saver.runIdOf(id))];
      const questions = value?.[INTERRUPT] ?? [];
      // The summary of a paused thread may be a little late.
      await expect
        .poll(async () => sorted((await store.loadRun(run.runId)).next), { timeout: 30_000 })
        .toEqual(sorted(tasks.map(({ name }) => name)));
      statuses.add(run.status);
      if (tasks.length === 0) expect(run.status).toBe("completed");
      // A failure aborts the other nodes of its step, so their interrupts may or may not have been stored.
      else if (reason) expect(seen.hasAsked ? ["failed", "blocked"] : ["failed"]).toContain(run.status);
      else expect(run.status).toBe(questions.length > 0 ? "blocked" : "paused");

      const idsOf = (interrupts = []) => sorted(interrupts.map((each) => each.id));
      if (!reason) expect(idsOf(run.interrupts)).toEqual(idsOf(questions));
      expect(idsOf(tasks.flatMap(({ interrupts }) => interrupts))).toEqual(
        expect.arrayContaining(idsOf(run.interrupts)),
      );
      if (run.status === "failed" || run.error)
        expect(tasks.flatMap(({ error }) => error?.message ?? [])).toContain(run.error);
    }
  }
  const graphs = fc.array(nodes, { minLength: 1, maxLength: 5 });
  await fc.assert(fc.asyncProperty(graphs, fc.array(actions, { minLength: 3, maxLength: 8 }), tell), cases(50));
  expect(sorted(statuses)).toEqual(["blocked", "completed", "failed", "paused"]);
});

test.each([
  ["an answer", () => new Command({ resume: "yes" })],
  ["an answer by id", (id) => new Command({ resume: { [id]: "yes" } })],
])("after %s a thread is paused while its node works, and failed if that throws", async (_, answer) => {
  const store = await asyncStore();
  async function review() {
    interrupt("approve?");
    await expect.poll(async () => (await store.loadRun("thread-t")).status).toBe("paused");
    throw new Error("planned");
  }
  const checkpointer = new RunStoreSaver(store);
  const graph = new StateGraph(Notes).addNode("review", review).addEdge(START, "review").compile({ checkpointer });
  const thread = { configurable: { thread_id: "t" } };
  const [{ id }] = (await graph.invoke({ notes: [] }, thread))[INTERRUPT];
  await expect(graph.invoke(answer(id), thread)).rejects.toThrow("planned");
  const { status, error, interrupts } = await store.loadRun("thread-t");
  expect([status, error, interrupts]).toEqual(["failed", "planned", undefined]);
});
