// A real worker for the tests. Usage: node worker-process.mjs <runs folder>
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "runstore";
import { defineFlow, NonRetryableError, startWorker } from "runstore/worker";

const store = await openStore(process.argv[2], { durability: "process" });

const build = defineFlow("build", (ctx) => ctx.step("compile", () => "built"));

const release = defineFlow("release", async (ctx) => {
  function plan({ attempt }) {
    if (attempt === 1) throw new Error("the model is overloaded");
    return "first this,\nthen that";
  }
  await ctx.step("plan", plan, { retry: { delayMs: 10 } });
  await ctx.child("build it", build, {});
  const { payload } = await ctx.waitFor("approval");
  return ctx.step("publish", async () => {
    if (!(await store.getSummary("registry"))) throw new NonRetryableError("there is no registry");
    return `published for ${payload.by}`;
  });
});

const endless = defineFlow("endless", (ctx) =>
  ctx.step("talk", async (step) => {
    for (let line = 1; ; line++) {
      await step.appendOutput("log", `line ${line}\n`);
      await sleep(50, undefined, { signal: step.signal });
    }
  }),
);

function refuse() {
  throw new Error("too many requests");
}
const patient = defineFlow("patient", async (ctx) => {
  await ctx.waitFor("hint", { timeoutMs: 1 });
  await ctx.step("call", refuse, { retry: { delayMs: 3_600_000 } });
});

startWorker(store, { flows: [release, build, endless, patient], slots: 2 });
