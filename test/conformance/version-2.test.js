// test/fixtures/format-2 and schema-2.sql are one store at version 2, as a worker left it that was killed with two runs.
import { describe, expect, test } from "vitest";
import { fixturesOf } from "./fixtures.js";

describe.each(fixturesOf(2))("a store of %s", (_, open) => {
  test("gives its queue, keys, messages and metrics", async () => {
    const store = await open();
    expect(await store.getSummary("later")).toMatchObject({ substatus: "queued", runAt: 4_102_444_800_000 });
    expect(await store.enqueue({ flowName: "review" }, { key: "pr 41" })).toMatchObject({ run: { runId: "later" } });
    expect((await store.loadRun("retried")).$runstore).toMatchObject({
      attempt: 2,
      queue: { priority: 5, maxAttempts: 4 },
      errors: [{ attempt: 1, message: "rate limit" }],
      metrics: { tokens: 120 },
    });
    await store.sendMessage("approval", "note", "a repeat", { key: "n1" });
    expect(await store.listMessages("approval")).toMatchObject([{ name: "note", payload: { text: "unread" } }]);
    expect(await store.getSummary("killed")).toMatchObject({
      labels: { stage: "two" },
      metrics: { tokens: 7, usd: 0.5 },
    });
    expect(await store.getCancelRequest("doomed")).toMatchObject({ reason: "wrong branch", final: true });
  });

  test("is worked off from where it stood", async () => {
    const store = await open();
    await store.sendMessage("approval", "approval");
    const taken = [];
    for (let live = await store.claimNext(); live; live = await store.claimNext()) {
      taken.push([live.run.runId, live.attempt, live.run.phases]);
      await live.finish("completed");
    }
    expect(taken).toEqual([
      ["retried", 2, undefined],
      ["killed", 2, { a: { output: "one" } }],
      ["approval", 1, undefined],
      ["parent", 1, undefined],
    ]);
    expect((await store.loadRun("doomed")).error).toBe("cancelled: wrong branch");
    expect(await store.verify()).toEqual({ problems: [] });
  });
});
