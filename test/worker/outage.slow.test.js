// A worker whose way to PostgreSQL breaks in the middle of a write.
import { describe, expect, test } from "vitest";
import { defineFlow } from "../../src/worker/index.js";
import { startProxy } from "../postgres/proxy.js";
import { newSchema, PG_URL, postgresStore } from "../support/postgres.js";
import { pause, work } from "./kit.js";

describe.skipIf(!PG_URL)("openPostgresStore", () => {
  test.each(["the step's result", "the first message", "the flow's result"])(
    "an outage that takes the answer to the write of %s makes nothing happen twice",
    async (text) => {
      const [schema, proxy] = [newSchema(), await startProxy()];
      const direct = await postgresStore(schema);
      const store = await postgresStore(schema, { locks: { timeoutMs: 500 } }, proxy.url);
      const [errors, attempts] = [[], []];
      const flow = defineFlow("flow", async (ctx) => {
        await ctx.step("step", ({ attempt, add }) => {
          attempts.push(attempt);
          add({ tokens: 1 });
          return "the step's result";
        });
        return ["the flow's result", (await ctx.waitFor("a")).payload, (await ctx.waitFor("a")).payload];
      });
      const run = await flow.start(direct);
      for (const payload of ["the first message", 2, 3]) await run.send("a", payload);

      const broken = proxy.loseAnswerTo(text, () => {
        proxy.state = "down";
        // Another connection of the pool would carry the worker through.
        proxy.cutAll();
      });
      work(store, flow, { onError: (error) => errors.push(error.code) });
      await broken;
      while (errors.length < 2) await pause(20);
      proxy.state = "up";
      expect([await run.result(), attempts]).toEqual([["the flow's result", "the first message", 2], [1]]);
      expect((await direct.getSummary(run.runId)).metrics).toEqual({ tokens: 1 });
      expect(await direct.listMessages(run.runId)).toMatchObject([{ payload: 3 }]);
    },
  );
});
