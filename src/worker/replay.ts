// One pass of a flow's function.
//
// Recorded outcomes and new ones reach the flow in the same way: from their stored records, one at a time, lowest
// `order` first, with a turn of the event loop after each. So every pass sees the same values in the same order, and a
// race keeps its winner. A call with no outcome stays pending. Nothing is thrown to suspend a flow.

import { types } from "node:util";
import { nextTurn } from "../core/async/clock.js";
import { RunStoreError } from "../index.js";
import { currentStep, type Ending } from "./attempt.js";
import { check, checkInput, DURATION, FINITE, FLOW, FUNCTION, misuse, NAME, NUMBER, OBJECT, RETRY } from "./checks.js";
import { Child } from "./child.js";
import { asError, fromStored } from "./errors.js";
import type { RunScope } from "./history.js";
import { asFlowCode, hasLost, markAsPlain } from "./promise-graph.js";
import { Step } from "./step.js";
import type { AnyFlow, ChildOptions, FlowContext, PhaseRecord } from "./types.js";
import { openWait, type Wait } from "./wait.js";

/** Steps, waits and children together. Each suspension writes them all, and each waking replays them. */
const MAX_PHASES = 50_000;
const quote = JSON.stringify;

type Call = { promise: Promise<unknown>; resolve: (value: unknown) => void; reject: (error: Error) => void };

export class Replay {
  /** The calls that have no outcome yet, by name. */
  readonly steps = new Map<string, Step>();
  readonly waits = new Map<string, Wait>();
  readonly children = new Map<string, Child>();
  /** Once this is set, the flow gets no further outcome. */
  ending?: Ending;
  /** The name behind each error that the flow has been given. */
  readonly sources = new Map<Error, string>();
  /** The outcomes to deliver, the next one last. */
  readonly ready: { name: string; order: number }[] = [];
  /** The outcomes that were delivered since the flow's last call, which therefore no call depends on. */
  unused: string[] = [];
  private readonly calls = new Map<string, Call>();
  /** The waits that are not known to have lost. A loop of races leaves thousands that are. */
  private readonly awake = new Set<string>();
  private followsDeath = false;

  constructor(private readonly scope: RunScope) {}

  /** Runs the flow up to where its records end. */
  async start(): Promise<void> {
    const { flow, live } = this.scope;
    this.followsDeath = live.attempt > 1;
    const input = await checkInput(flow, copyOf(live.run.input));
    const running = asFlowCode(async () => this.end({ result: await flow.run(this.context(), input) }));
    running.catch((thrown) => this.end({ error: asError(thrown) }));
    await nextTurn();
    await this.deliver();
    this.followsDeath = false;
  }

  end(ending: Ending): void {
    this.ending ??= ending;
    this.scope.wake();
  }

  /** Queues the call's outcome, if its stored record has one, and says whether it has. */
  accept(name: string): boolean {
    const order = this.scope.history.stored(name)?.order;
    if (order === undefined) return false;
    for (const open of [this.steps, this.waits, this.awake, this.children]) open.delete(name);
    const index = this.ready.findIndex((other) => other.order < order);
    this.ready.splice(index < 0 ? this.ready.length : index, 0, { name, order });
    return true;
  }

  async deliver(): Promise<void> {
    while (!this.ending) {
      const { name } = this.ready.pop() ?? {};
      if (name === undefined) return;
      const { promise, resolve, reject } = this.calls.get(name) as Call;
      const { thrown, result } = this.scope.history.stored(name) as PhaseRecord;
      this.unused.push(name);
      if (thrown) {
        const error = fromStored(copyOf(thrown), name);
        this.sources.set(error, name);
        // The flow may be awaiting another call first. That must not end the process.
        promise.catch(() => undefined);
        reject(error);
      } else resolve(copyOf(result));
      await nextTurn();
    }
  }

  /** The waits that have not lost a race. A doubtful one counts if the flow has nothing else to wait for. */
  wantedWaits(): Wait[] {
    const promiseOf = (name: string) => (this.calls.get(name) as Call).promise;
    for (const name of this.awake) if (hasLost(promiseOf(name), () => this.awake.add(name))) this.awake.delete(name);
    const doubtful = [...this.awake].flatMap((name) => this.waits.get(name) ?? []);
    const waits = doubtful.filter(({ name }) => !hasLost(promiseOf(name)));
    return waits.length + this.steps.size + this.children.size > 0 ? waits : doubtful;
  }

  /** `open` is called if the phase has no outcome. It checks the call's other arguments, and takes the phase up. */
  private call(kind: PhaseRecord["kind"], name: string, open: () => void): Promise<never> {
    let settle!: Omit<Call, "promise">;
    const promise = new Promise<unknown>((resolve, reject) => (settle = { resolve, reject }));
    markAsPlain(promise);
    if (this.ending) return promise as Promise<never>;
    try {
      this.checkCall(kind, name);
      this.calls.set(name, { promise, ...settle });
      this.unused = [];
      if (!this.accept(name)) open();
      if (this.waits.has(name)) this.awake.add(name);
      this.scope.wake();
    } catch (error) {
      // A mistake in the program fails the run, whatever the flow catches.
      this.end({ error: asError(error) });
    }
    return promise as Promise<never>;
  }

  private checkCall(kind: PhaseRecord["kind"], name: string): void {
    if (kind !== "message") check(`a ${kind}'s name`, name, NAME);
    const [outer, stored] = [currentStep.getStore(), this.scope.history.stored(name)];
    if (outer?.claim === this.scope.live.signal) {
      throw misuse(`ctx was called for ${quote(name)} inside the step ${quote(outer.name)}; move the call out`);
    }
    if (this.calls.has(name))
      throw misuse(`the name ${quote(name)} is used twice; each step, sleep and child needs its own`);
    if (stored !== undefined && stored?.kind !== kind) {
      throw misuse(`${quote(name)} is a ${kind} now, but this run has recorded something else under that name`);
    }
    if (this.calls.size < MAX_PHASES) return;
    const limit = `the limit of ${MAX_PHASES} steps, waits and children in a run; split the work among child runs`;
    throw new RunStoreError("LIMIT_EXCEEDED", `${quote(name)} is past ${limit}`);
  }

  private context(): FlowContext {
    const { scope, steps, waits, children } = this;
    const waitCounts = new Map<string, number>();
    return {
      runId: scope.live.run.runId,
      version: scope.history.version,
      step: (name, work, options) =>
        this.call("step", name, () => {
          check("a step's work", work, FUNCTION);
          if (options !== undefined) check("a step's options", options, { retry: RETRY, timeoutMs: DURATION });
          steps.set(name, new Step(scope, name, work, options ?? {}, this.followsDeath));
        }),
      sleep: (name, duration) =>
        this.call("sleep", name, () => {
          const ms = types.isDate(duration) ? duration.getTime() - Date.now() : duration;
          check("a sleep's duration", ms, FINITE);
          waits.set(name, openWait(scope, name, ms));
        }),
      waitFor: (message: string, options: { timeoutMs?: number } = {}) => {
        const count = (waitCounts.get(message) ?? 0) + 1;
        const name = count === 1 ? message : `${message} #${count}`;
        waitCounts.set(message, count);
        return this.call("message", name, () => {
          check("a message's name", message, NAME);
          check("the options of waitFor", options, { timeoutMs: NUMBER });
          waits.set(name, openWait(scope, name, options.timeoutMs ?? Infinity, message));
        });
      },
      child: (name: string, flow: AnyFlow, input?: unknown, options: ChildOptions = {}) =>
        this.call("child", name, () => {
          check("a child's flow", flow, FLOW);
          check("a child's options", options, OBJECT);
          children.set(name, new Child(scope, name, { flow, input, options }));
        }),
    };
  }
}

/** A deep copy of a value that has been through the store, so that the flow cannot change the record. */
function copyOf<T>(value: T): T;
function copyOf(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(copyOf);
  if (types.isDate(value)) return new Date(value.getTime());
  if (types.isMap(value)) return new Map(copyOf([...value]));
  if (types.isSet(value)) return new Set(copyOf([...value]));
  if (types.isUint8Array(value)) return Buffer.isBuffer(value) ? Buffer.from(value) : value.slice();
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, copyOf(field)]));
}
