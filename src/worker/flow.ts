// Defining a flow, starting its runs, and their handles.

import { check, checkInput, FLOW_OPTIONS, FUNCTION, misuse, NAME, OBJECT, STORE } from "./checks.js";
import { errorOfRun } from "./errors.js";
import type { AnyFlow, AnyStore, Flow, FlowContext, FlowOptions, FlowRun, RunHandle, StandardSchema } from "./types.js";

/** `start` takes the function's input, or with a schema whatever that takes. */
export function defineFlow<Input, Result, Given = Input>(
  name: string,
  run: (ctx: FlowContext, input: Input) => Result | PromiseLike<Result>,
  options: FlowOptions<StandardSchema<Given, Input>> = {},
): Flow<NoInfer<Given>, Result> {
  check("a flow's name", name, NAME);
  check("a flow's function", run, FUNCTION);
  check("a flow's options", options, FLOW_OPTIONS);

  function handle(store: AnyStore, runId: string): RunHandle<Result> {
    return {
      runId,
      async result(wait) {
        const ended: FlowRun = await store.waitForRun(runId, wait);
        if (ended.flowName !== name) throw misuse(`the run ${runId} is of the flow ${JSON.stringify(ended.flowName)}`);
        if (ended.status === "completed") return ended.result as Result;
        const error = errorOfRun(ended);
        // The run's text names the step too.
        throw "step" in error && ended.error ? Object.assign(error, { message: ended.error }) : error;
      },
      async cancel(how = {}) {
        check("the options of cancel", how, OBJECT);
        return store.cancelRun(runId, { ...how, tree: true });
      },
      send: (message, payload, how) => store.sendMessage(runId, message, payload, how),
    };
  }

  async function start(store: AnyStore, input?: unknown, how: Pick<FlowRun, "labels"> = {}) {
    check("the store", store, STORE);
    check("the options of start", how, OBJECT);
    const { labels, ...terms } = how;
    const { run: started, created } = await store.enqueue(await newRun(flow, input, labels), terms);
    return { ...handle(store, started.runId), created };
  }

  const flow: Flow<Given, Result> = { name, run, options, start, handle };
  return flow;
}

/** The input is stored as it was given, so that a schema which converts it never sees its own output. */
export async function newRun(flow: AnyFlow, input: unknown, labels: FlowRun["labels"]) {
  await checkInput(flow, input);
  return { flowName: flow.name, input, version: flow.options.version, labels };
}
