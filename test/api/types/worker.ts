// Compiled, and never run.
import { type Message, openStore, type Run } from "runstore";
import { openPostgresStore } from "runstore/postgres";
import { defineFlow, type StandardSchema, startWorker } from "runstore/worker";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
const is =
  <Wanted>() =>
  <Given>(_: Given, ...__: Same<Given, Wanted> extends true ? [] : [never]) => {};

const build = defineFlow("build", async (ctx, input: { part: string }) => ({
  part: input.part,
  bytes: await ctx.step("compile", async ({ attempt, signal }) => (signal.aborted ? 0 : attempt)),
}));
const nightly = defineFlow("nightly", (ctx) => ctx.step("audit", () => new Date()));

declare const schema: StandardSchema<{ pr: string }, { pr: number }>;
const review = defineFlow("review", (_, input) => input.pr, { schema, version: 2, retry: { maxAttempts: 5 } });
// @ts-expect-error: the function takes what the schema gives
defineFlow("review", (_, input: { pr: string }) => input.pr, { schema });

const release = defineFlow("release", async (ctx, input: { version: string }) => {
  is<{ part: string; bytes: number }>()(
    await ctx.child("api", build, { part: "api" }, { priority: 1, detached: true }),
  );
  is<Date>()(await ctx.child("audit", nightly));
  is<number>()(await ctx.child("review", review, { pr: "41" }));
  // @ts-expect-error: a wrong input
  await ctx.child("web", build, { part: 1 });
  // @ts-expect-error: a missing input
  await ctx.child("web", build);
  is<Message<{ ok: boolean }>>()(await ctx.waitFor<{ ok: boolean }>("approval"));
  is<Message<unknown> | undefined>()(await ctx.waitFor("approval", { timeoutMs: 1 }));
  // @ts-expect-error: a misspelt option
  await ctx.step("publish", () => 1, { timeout: 1 });
  return input.version;
});

for (const store of [await openStore<Run & { own: 1 }, { kind: "a" }, { b: 2 }>("runs"), await openPostgresStore("")]) {
  await using worker = startWorker(store, { flows: [release, build, nightly, review], slots: 2 });
  await worker.stop({ graceMs: 1 });
}

const store = await openStore("runs");
const run = await release.start(store, { version: "1" }, { key: "1", labels: { a: "b" } });
is<string>()(await run.result());
is<boolean>()(run.created);
is<string>()(await release.handle(store, run.runId).result({ timeoutMs: 1 }));
is<Date>()(await (await nightly.start(store)).result());
is<number>()(await (await review.start(store, { pr: "41" })).result());
// @ts-expect-error: start takes what the schema takes
await review.start(store, { pr: 41 });
// @ts-expect-error: a wrong input
await release.start(store, { version: 1 });
// @ts-expect-error: a missing input
await release.start(store);
// @ts-expect-error: a misspelt option
await release.start(store, { version: "1" }, { prio: 1 });
