// Starting the runs of a worker's flows, and looking at their steps.
import { expect, test } from "vitest";
import { defineFlow } from "../../src/worker/index.js";
import { HOUR, QUICK, suspended, work } from "../worker/kit.js";
import { aProject } from "./kit.js";

test("start queues a run with its input and enqueue's options, and a key makes that happen once", async () => {
  const { store, run, json } = await aProject();
  const flags = "--key k -l env=prod --priority -2 --group g --max-attempts 5 --exclusive e --order 7";
  const began = Date.now();
  const { code, stdout } = await run(`start review {"pr":41} ${flags} --run-at 2h --deadline 2999-01-02`);
  const started = await store.loadRun(stdout.trim());
  expect([code, started]).toMatchObject([0, { flowName: "review", input: { pr: 41 }, labels: { env: "prod" } }]);
  const terms = { key: "k", priority: -2, group: "g", maxAttempts: 5, exclusive: "e", order: 7 };
  expect(started.$runstore.queue).toMatchObject({ ...terms, deadline: Date.UTC(2999, 0, 2) });
  expect(started.$runstore.runAt - began).toBeCloseTo(2 * HOUR, -6);
  const again = { runId: started.runId, created: false, status: "paused", substatus: "queued" };
  expect(await json("start review 42 --key k")).toEqual(again);
});

test("start points out a flow's name that looks like a slip", async () => {
  const { run } = await aProject();
  expect((await run("start review 1")).stderr).toBe("");
  expect((await run("start reveiw 1")).stderr).toMatch(/Did you mean "review"\?/);
  expect((await run("start review 2")).stderr).toBe("");
});

test("a worker does what start has read from stdin", async () => {
  const { store, run } = await aProject();
  const flow = defineFlow("echo", (_, input) => input);
  work(store, flow);
  const { stdout } = await run("start echo -", { input: '\uFEFF{"a": 1}\r\n' });
  expect(await flow.handle(store, stdout.trim()).result()).toEqual({ a: 1 });
});

test.each([
  ["start review {pr:41}", "is not JSON"],
  ["start review --run-at 2001-01-01", "That time has passed"],
  ["start review --deadline 30", "It has no unit"],
  ["start review --replace", "exclusive must be given with replace"],
])("`%s` is refused, and starts nothing", async (line, cause) => {
  const { run, ids } = await aProject();
  const { code, stderr } = await run(line);
  expect([code, stderr, await ids()]).toEqual([2, expect.stringContaining(cause), []]);
});

test("show draws steps with their attempts, children and waits", async () => {
  const { store, run } = await aProject();
  const child = defineFlow("part", () => 1);
  const flow = defineFlow("release", async (ctx) => {
    await ctx.step("notes", ({ attempt }) => (attempt < 3 ? Promise.reject(new Error(`no ${attempt}`)) : 1), QUICK);
    await ctx.child("build", child);
    await ctx.waitFor("veto", { timeoutMs: 0 });
    await ctx.waitFor("approval", { timeoutMs: HOUR });
  });
  work(store, [flow, child]);
  const started = await flow.start(store);
  await suspended(store, started, "approval");
  const { stdout } = await run(`show ${started.runId}`);
  const rows = stdout.slice(stdout.indexOf("PHASE")).trimEnd().split("\n");
  expect(rows.map((row) => row.replace(/ +[\d.]+ ?m?s +█+/, "").replace(/ {2,}/g, "|"))).toEqual([
    "PHASE|KIND|STATUS|TOOK|TIMELINE|NOTE|ERROR",
    "notes|step|completed|attempt 3",
    "|attempt 1|failed|no 1",
    "|attempt 2|failed|no 2",
    expect.stringMatching(/^build\|child\|completed\|part-[0-9a-f]+$/),
    "veto|message|completed|timed out",
    expect.stringMatching(/^approval\|message\|waiting\|until \d{4}-/),
  ]);
});
