// Ten ways in which the users of other step engines get hurt.
import { describe, expect, test } from "vitest";
import { defineFlow } from "../../src/worker/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { failureOf } from "../support/stores.js";
import { begin, eventually, HOUR, intercepted, never, pause, phasesOf, suspended, work } from "./kit.js";

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("no catch, finally or allSettled swallows a wait", async () => {
    const store = await open();
    const reached = [];
    const run = await begin(store, async (ctx) => {
      try {
        await Promise.allSettled([ctx.sleep("an hour", HOUR), ctx.waitFor("go").catch(() => reached.push("catch"))]);
      } finally {
        reached.push("finally");
      }
    });
    await suspended(store, run, "an hour");
    await run.send("go");
    await eventually(async () => expect((await phasesOf(store, run)).go.status).toBe("completed"));
    await suspended(store, run, "an hour");
    expect(reached).toEqual([]);
  });

  test("a step beside a sleep runs once, and the sleep ends while it runs", async () => {
    const store = await open();
    const log = [];
    const run = await begin(store, async (ctx) => {
      const slow = ctx.step("slow", async () => {
        log.push("slow");
        await eventually(() => expect(log).toContain("woke"));
      });
      const short = ctx.sleep("short", 10).then(() => ctx.step("woke", () => log.push("woke")));
      await Promise.all([slow, short, ctx.waitFor("go")]);
    });
    await suspended(store, run, "go");
    await run.send("go");
    await run.result();
    expect(log).toEqual(["slow", "woke"]);
  });

  test("a race keeps its winner on replay, however deep each branch is", async () => {
    const store = await open();
    const winners = [];
    const run = await begin(store, async (ctx) => {
      const slow = ctx.step("slow", () => eventually(() => expect(winners).toHaveLength(1)).then(() => "slow"));
      let fast = ctx.step("fast", () => "fast");
      for (let depth = 0; depth < 50; depth++) fast = fast.then((value) => value);
      winners.push(await Promise.race([slow, fast]));
      await ctx.waitFor("go");
    });
    await suspended(store, run, "go");
    expect((await phasesOf(store, run)).slow.status).toBe("completed");
    await run.send("go");
    await run.result();
    expect(winners).toEqual(["fast", "fast"]);
  });

  test("parallel branches keep their own results, whichever is ahead", async () => {
    const store = await open();
    const run = await begin(store, async (ctx) => {
      async function branch(name, ms) {
        const first = await ctx.step(`${name} 1`, () => pause(ms, `${name} 1`));
        return [first, await ctx.step(`${name} 2`, () => `${name} 2`)];
      }
      const results = await Promise.all([branch("a", 30), branch("b", 0)]);
      await ctx.waitFor("go");
      return results.flat();
    });
    await suspended(store, run, "go");
    await run.send("go");
    expect(await run.result()).toEqual(["a 1", "a 2", "b 1", "b 2"]);
  });

  test("a name that is used twice fails the run, whatever the flow catches", async () => {
    const run = await begin(await open(), async (ctx) => {
      for (const n of [1, 2]) await ctx.step("same", () => n).catch(() => {});
    });
    expect((await failureOf(run.result)).message).toMatch(/the name "same" is used twice/);
  });

  test("a deploy that adds and drops steps strands no waiting run, which keeps its version", async () => {
    const store = await open();
    const old = async (ctx) => [
      await ctx.step("dropped", () => 1),
      await ctx.step("kept", () => "old"),
      await ctx.waitFor("go"),
    ];
    const run = await begin(store, old, { version: 1 });
    await suspended(store, run, "go");
    await run.worker.stop();

    async function changed(ctx) {
      const steps = [await ctx.step("added", () => "added"), await ctx.step("kept", () => "new")];
      return [...steps, (await ctx.waitFor("go")).payload, ctx.version];
    }
    work(store, defineFlow("flow", changed, { version: 2 }));
    await run.send("go", "sent");
    expect(await run.result()).toEqual(["added", "old", "sent", 1]);
    const { run: plain } = await store.enqueue({ flowName: "flow" });
    await store.sendMessage(plain.runId, "go");
    expect(await store.waitForRun(plain.runId)).toMatchObject({ version: 2, result: ["added", "new", null, 2] });
  });

  test("messages that are sent early wait for their turn", async () => {
    const store = await open();
    const flow = defineFlow("flow", async (ctx) => {
      await ctx.sleep("first", 5);
      const messages = [await ctx.waitFor("vote"), ...(await Promise.all([ctx.waitFor("vote"), ctx.waitFor("vote")]))];
      return messages.map(({ payload }) => payload);
    });
    const run = await flow.start(store);
    for (const vote of [1, 2, 3, 4]) await run.send("vote", vote);
    work(store, flow);
    expect(await run.result()).toEqual([1, 2, 3]);
    expect((await store.listMessages(run.runId)).map(({ payload }) => payload)).toEqual([4]);
  });

  test("steps go on without a replay, at one checkpoint each", async () => {
    const store = await open();
    const calls = [];
    const counting = intercepted(store, (name, call) => calls.push(name) && call());
    const run = await begin(counting, async (ctx) => {
      for (let n = 0; n < 50; n++) await ctx.step(`step ${n}`, () => n);
    });
    await run.result();
    expect([run.passes, calls.filter((name) => name === "checkpoint").length]).toEqual([1, 50]);
  });

  test("a run past the limit on steps fails at once, and the error states it", async () => {
    const run = await begin(await open(), (ctx) =>
      Promise.all(Array.from({ length: 50_001 }, (_, n) => ctx.step(`step ${n}`, never))),
    );
    const { code, message } = await failureOf(run.result);
    expect([code, message]).toEqual([
      "LIMIT_EXCEEDED",
      expect.stringMatching(/"step 50000" is past the limit of 50000/),
    ]);
  });

  test("values and errors are the same the first time and on replay, and changing them changes no record", async () => {
    const store = await open();
    class QuotaError extends Error {
      name = "QuotaError";
      status = 429;
    }
    const typed = () => ({ at: new Date(5), map: new Map([[1n, new Set([Number.NaN])]]), bytes: Buffer.from("hi") });
    const seen = [];
    const flow = async (ctx, input) => {
      const value = await ctx.step("value", () => ({ ...typed(), url: new URL("https://a.example"), gone: undefined }));
      const failing = () => Promise.reject(new QuotaError("over", { cause: new TypeError("inner") }));
      const error = await ctx.step("error", failing, { retry: { maxAttempts: 1 } }).catch((thrown) => thrown);
      const { name, message, status, step, stack, cause } = error;
      const classes = [error instanceof Error, error instanceof QuotaError, cause instanceof TypeError];
      seen.push(structuredClone({ input, value, isBuffer: Buffer.isBuffer(value.bytes), classes }));
      Object.assign(seen.at(-1), { name, message, status, step, stack });
      input.list.push("changed");
      value.at.setTime(6);
      value.map.get(1n).clear();
      value.bytes.fill(0);
      error.cause.message = "changed";
      await ctx.waitFor("go");
    };
    const run = await begin(store, flow, { input: { list: [] } });
    await suspended(store, run, "go");
    await run.send("go");
    await run.result();
    expect(seen[1]).toStrictEqual(seen[0]);
    expect(seen[0].value).toStrictEqual(structuredClone({ ...typed(), url: "https://a.example/" }));
    expect(seen[0]).toMatchObject({ name: "QuotaError", message: "over", status: 429, step: "error", isBuffer: true });
    expect([seen[0].classes, seen[0].stack]).toEqual([[true, false, true], expect.stringContaining("pitfalls.test")]);
    const { value, error } = await phasesOf(store, run);
    expect([value.result, error.thrown.cause.message]).toMatchObject([typed(), "inner"]);
  });

  test.each(["sleep", "waitFor", "step"])("ctx.%s inside a step fails the run, and names both", async (method) => {
    let attempts = 0;
    const argument = { sleep: 10, step: () => 1 }[method];
    const run = await begin(await open(), (ctx) =>
      ctx.step("outer", async ({ signal }) => {
        attempts++;
        await pause(1);
        await Promise.race([ctx[method]("inner", argument).catch(() => {}), pause(HOUR, 0, { signal })]);
      }),
    );
    expect((await failureOf(run.result)).message).toMatch(/for "inner" inside the step "outer"/);
    expect(attempts).toBe(1);
  });
});
