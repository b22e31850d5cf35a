// The demo's flows. A release builds its packages side by side, waits for a person, and publishes a moment later.
import { setTimeout as sleep } from "node:timers/promises";
import { defineFlow } from "runstore/worker";

/** Stands in for real work. `trouble` is what happens to its first attempt. */
async function pretend(step, name, trouble) {
  if (step.attempt === 1 && trouble === "crash") process.kill(process.pid, "SIGKILL");
  if (step.attempt === 1 && trouble === "error") throw new Error("the registry is down");
  await sleep(trouble === "hang" ? 60_000 : 40, undefined, { signal: step.signal });
  await step.appendOutput("log", `${name} done in attempt ${step.attempt}\n`);
  step.add({ tokens: 1200, usd: 0.02 });
}

export const build = defineFlow("build", async (ctx, { trouble }) => {
  await ctx.step("fetch", (step) => pretend(step, "fetch"));
  await ctx.step("compile", (step) => pretend(step, "compile", trouble), { retry: { delayMs: 100 } });
});

export const release = defineFlow("release", async (ctx, packages) => {
  await Promise.all(Object.entries(packages).map(([name, trouble]) => ctx.child(name, build, { trouble })));
  const approval = await ctx.waitFor("approval");
  await ctx.sleep("cool off", 200);
  await ctx.step("publish", (step) => pretend(step, "publish"));
  return `published for ${approval.payload?.by ?? "someone"}`;
});
