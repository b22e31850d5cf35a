import { describe, expect, onTestFinished, test, vi } from "vitest";
import { defineFlow, NonRetryableError } from "../../src/worker/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { asyncStore, failureOf } from "../support/stores.js";
import { begin, eventually, gate, HOUR, pause, phasesOf, retry, suspended, work } from "./kit.js";

const unread = async (store, { runId }) => (await store.listMessages(runId)).map(({ payload }) => payload);

/** Ways in which a wait for "a" loses to the step "quick". */
const LOSING = {
  "a race": (ctx) => Promise.race([ctx.waitFor("a"), ctx.step("quick", () => 1)]),
  any: (ctx) => Promise.any([ctx.step("quick", () => 1), ctx.waitFor("a", { timeoutMs: HOUR })]),
  "a race, behind then, catch and finally": (ctx) =>
    Promise.race([ctx.waitFor("a").then(String).catch(String).finally(String), ctx.step("quick", () => 1)]),
  "a race with an async function": (ctx) =>
    Promise.race([ctx.waitFor("a"), (async () => ctx.step("quick", () => 1))()]),
  "a race, inside all": (ctx) => Promise.race([Promise.all([1, ctx.waitFor("a")]), ctx.step("quick", () => 1)]),
  "a race, returned by an async function": (ctx) =>
    Promise.race([(async () => ctx.waitFor("a"))(), ctx.step("quick", () => 1)]),
  "a race, deep in async functions": (ctx) => {
    const inner = async () => (await ctx.waitFor("a")).payload;
    const outer = async () => [await ctx.step("before", () => 1).finally(String), await inner()];
    return Promise.race([outer(), ctx.step("quick", () => pause(30))]);
  },
  "an all that failed": (ctx) =>
    Promise.all([ctx.waitFor("a"), ctx.step("quick", () => Promise.reject(new NonRetryableError("no")))]).catch(String),
};

/** Ways in which a wait for "a" is still wanted after the step "quick" has ended. */
const WANTING = {
  all: async (ctx) => (await Promise.all([1, ctx.waitFor("a"), ctx.step("quick", () => 1)]))[1],
  "an await after a lost race": async (ctx) => {
    const wait = ctx.waitFor("a");
    await Promise.race([wait, ctx.step("quick", () => 1)]);
    return await wait;
  },
  "an await some steps after a lost race": async (ctx) => {
    const wait = ctx.waitFor("a").then((message) => message);
    await Promise.race([wait, ctx.step("quick", () => 1)]);
    await ctx.step("between", () => 1);
    return await wait;
  },
  "a second race": async (ctx) => {
    const wait = ctx.waitFor("a");
    await Promise.race([wait, ctx.step("quick", () => 1)]);
    return Promise.race([wait, ctx.sleep("long", HOUR)]);
  },
  "an await beside an unrelated race": async (ctx) => {
    const wait = ctx.waitFor("a");
    const race = Promise.race([ctx.step("quick", () => 1), ctx.sleep("long", HOUR)]);
    return [await wait, await race][0];
  },
  "an await after a promise of the flow's own has lost": async (ctx) => {
    const own = new Promise(() => {});
    await ctx.step("first", () => 1);
    await Promise.race([own, ctx.step("quick", () => 1)]);
    return await ctx.waitFor("a");
  },
  "a callback": (ctx) =>
    new Promise((resolve) => {
      ctx.waitFor("a").then((message) => resolve(message));
      ctx.step("quick", () => 1);
    }),
};

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test.each(Object.keys(LOSING))("a wait that lost %s takes no later message", async (how) => {
    const store = await open();
    const run = await begin(store, async (ctx) => {
      await LOSING[how](ctx);
      await ctx.waitFor("go");
      return (await ctx.waitFor("a")).payload;
    });
    await suspended(store, run, "go");
    expect((await store.loadRun(run.runId)).$runstore.waitingFor).toEqual({ message: "go" });
    for (const payload of [1, 2]) await run.send("a", payload);
    await run.send("go");
    expect([await run.result(), await unread(store, run)]).toEqual([1, [2]]);
  });

  test.each(Object.keys(WANTING))("a wait that is wanted by %s gets its message", async (how) => {
    const store = await open();
    const run = await begin(store, async (ctx) => (await WANTING[how](ctx)).payload);
    await suspended(store, run, "a");
    await run.send("a", "sent");
    expect(await run.result({ timeoutMs: 20_000 })).toBe("sent");
  });

  test("parallel branches take the messages of one name in the order in which they asked", async () => {
    const store = await open();
    const run = await begin(store, (ctx) =>
      Promise.all([50, 0].map((ms) => ctx.step(`${ms}`, () => pause(ms)).then(() => ctx.waitFor("vote")))),
    );
    await suspended(store, run, "vote #2");
    for (const payload of [1, 2]) await run.send("vote", payload);
    expect(await run.result()).toMatchObject([{ payload: 2 }, { name: "vote", payload: 1 }]);
  });

  test("a message ends a race with a running step, which is aborted", async () => {
    const started = gate();
    const run = await begin(await open(), (ctx) =>
      Promise.race([
        ctx.waitFor("stop"),
        ctx.step("long", ({ signal }) => pause(HOUR, started.open(signal), { signal })),
      ]),
    );
    const signal = await started;
    await run.send("stop", "enough");
    expect([(await run.result()).payload, signal.aborted]).toEqual(["enough", true]);
  });

  test("a flow may await something of its own after a race", async () => {
    const run = await begin(await open(), async (ctx) => {
      await Promise.race([ctx.sleep("long", HOUR), ctx.waitFor("a"), ctx.step("quick", () => 1)]);
      return pause(50, "done");
    });
    expect(await run.result({ timeoutMs: 20_000 })).toBe("done");
  });

  test("a promise of a subclass keeps its own then in a flow", async () => {
    class Lazy extends Promise {
      // biome-ignore lint/suspicious/noThenProperty: some clients of APIs give such promises.
      then(...handlers) {
        return Promise.resolve("lazy").then(...handlers);
      }
    }
    const run = await begin(await open(), async () => await new Lazy((resolve) => resolve(null)));
    expect(await run.result()).toBe("lazy");
  });

  test("a retry gives a wait that timed out its time again", async () => {
    const store = await open();
    const run = await begin(store, async (ctx) => {
      const approval = await ctx.waitFor("approval", { timeoutMs: 10 });
      if (!approval) throw new NonRetryableError("nobody approved it");
      return approval.payload;
    });
    expect(await failureOf(run.result)).toBeInstanceOf(NonRetryableError);
    await run.send("approval", "late");
    await retry(store, run);
    expect(await run.result()).toBe("late");
  });

  /** Suspends a run, lets `meanwhile` happen with no worker there, and gives its result. */
  async function lookingLate(body, meanwhile) {
    const store = await open();
    const flow = defineFlow("flow", body);
    const run = await flow.start(store, new Date(Date.now() + 1500));
    const worker = work(store, flow);
    await suspended(store, run, "a");
    await worker.stop();
    const { input } = await store.loadRun(run.runId);
    await meanwhile(run, () => pause(input - Date.now() + 100));
    work(store, flow);
    return [await run.result(), await unread(store, run)];
  }

  test("messages that came in time beat their timeouts and sleeps however late a worker looks, and no others", async () => {
    async function body(ctx, end) {
      const timeout = { timeoutMs: end - Date.now() };
      const first = Promise.all([ctx.waitFor("early", timeout), ctx.waitFor("late", timeout)]);
      const [over, taken] = [ctx.sleep("end", end), []];
      for (
        let next = await Promise.race([over, ctx.waitFor("a")]);
        next;
        next = await Promise.race([over, ctx.waitFor("a")])
      ) {
        taken.push(next.payload);
      }
      return [...(await first).map((message) => message?.payload ?? "timed out"), ...taken];
    }
    async function meanwhile(run, untilTheEnd) {
      await run.send("early", "early");
      for (const payload of [1, 2]) await run.send("a", payload);
      await untilTheEnd();
      await run.send("late", "late");
      await run.send("a", 3);
    }
    expect(await lookingLate(body, meanwhile)).toEqual([
      ["early", "timed out", 1, 2],
      ["late", 3],
    ]);
  });

  test("of two messages that race, the first to be sent wins, and the other stays unread", async () => {
    const body = async (ctx) => (await Promise.race([ctx.waitFor("a"), ctx.waitFor("b")])).payload;
    async function meanwhile(run) {
      await run.send("b", "first");
      await pause(5);
      await run.send("a", "second");
    }
    expect(await lookingLate(body, meanwhile)).toEqual(["first", ["second"]]);
  });
});

test("a day's sleep ends when the clock is set forward, with every timer faked", async () => {
  const store = await asyncStore();
  const run = await begin(store, (ctx) => ctx.sleep("a day", 24 * HOUR).then(() => "awake"));
  await suspended(store, run, "a day");
  onTestFinished(() => vi.useRealTimers());
  vi.useFakeTimers({ now: Date.now() + 24 * HOUR });
  expect(await run.result()).toBe("awake");
});

test("a sleep beside a long step is stored, so that a crash does not start it anew", async () => {
  const store = await asyncStore();
  const run = await begin(store, (ctx) =>
    Promise.all([ctx.sleep("nap", HOUR), ctx.step("long", ({ signal }) => pause(HOUR, 0, { signal }))]),
  );
  await eventually(async () => expect((await phasesOf(store, run)).nap?.until).toBeGreaterThan(Date.now()));
});
