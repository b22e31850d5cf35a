import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { Annotation, interrupt, START, StateGraph } from "@langchain/langgraph";
import { RunStoreSaver } from "runstore/langgraph";
import { eventually, newDir, newStore, openDashboard, save } from "./kit.mjs";

test("an empty store says so, and then the overview follows its runs", async (t) => {
  const store = await newStore(t);
  const { page, link, region, sees, lists } = await openDashboard(t, store);
  await sees("No runs yet");
  await save(store, "good", "completed", { $runstore: { metrics: { usd: 1.25, tokens: 900 } } });
  await save(store, "bad", "failed", { flowName: "deploy", error: "the registry is down" });
  await store.enqueue({ runId: "late", flowName: "build" }, { runAt: Date.now() - 3_600_000 });
  for (const tile of ["Queued", "Stuck", "Failed", "Completed"]) await link(new RegExp(`^${tile} 1 `)).waitFor();
  await sees("overdue", region("Stuck"));
  await sees("the registry is down", region("Latest failures"));
  await region("Flows").getByRole("row", { name: "build – 1 – – 1 900 1.25" }).waitFor();
  await region("1.25 usd").waitFor();
  await page.getByLabel("Metric").selectOption("tokens");
  await link(/: 900 tokens$/).waitFor();
  await link(/ 1 failed, /).click();
  await eventually(() => page.locator("tbody [data-row]", { hasText: "bad" }).count(), 1);
  await link("Overview").click();
  await link(/^Stuck 1 /).click();
  await lists("late");
});

test("the list's filters, search and page are in the address, and outlast a reload", async (t) => {
  const store = await newStore(t);
  for (let n = 0; n < 52; n++)
    await store.saveRun(
      { runId: `old-${n}`, flowName: "bulk", status: "completed", updatedAt: 1e12 + n },
      { keepUpdatedAt: true },
    );
  await save(store, "prod", "failed", { labels: { env: "prod" }, input: { note: "a Rate Limit was hit" } });
  await save(store, "test", "failed", { parentRunId: "prod" });
  const { page, link, go, sees, lists } = await openDashboard(t, store);
  await go("runs");
  await link("Next").click();
  await page.reload();
  await lists("old-0", "old-1", "old-2", "old-3");
  await link("Previous").click();
  await link("Failed").click();
  await lists("prod", "test");
  await page.getByLabel("Hide children").check();
  await lists("prod");
  await go("runs");
  await page.getByLabel("Flow").fill("build");
  await page.getByLabel("Label").fill("env=prod");
  await page.keyboard.press("Enter");
  await lists("prod");
  assert.equal(new URL(page.url()).hash, "#/runs?flow=build&label=env%3Dprod");
  await page.goBack();
  await lists("prod", "test");
  await page.getByRole("searchbox").fill("rate limit");
  await sees("input.note");
  await page.reload();
  await lists("prod");
  await page.getByRole("searchbox").fill("nowhere");
  await sees("No runs match");
  await go("runs?label=env");
  await sees("Write a label as key=value");
});

test("a frozen list stays as it is, and catches up when it is live again", async (t) => {
  const store = await newStore(t);
  await save(store, "first", "completed");
  const { page, button, go, lists } = await openDashboard(t, store);
  await go("runs");
  await lists("first");
  await button("Live").click();
  await page.waitForTimeout(500);
  await save(store, "second", "completed");
  await page.waitForTimeout(700);
  assert.equal(await page.locator("tbody tr").count(), 1);
  await button("Frozen").click();
  await lists("first", "second");
});

test("a run's outputs follow with their colours, and its events, messages, workspaces and JSON show", async (t) => {
  const store = await newStore(t);
  await store.claimRun("job", { create: { flowName: "build", input: new Map([["retries", 3n]]) } });
  await store.appendOutput("job", "log", "plain \x1b[31mred\x1b[0m\n");
  await store.appendEvents(
    "job",
    Array.from({ length: 51 }, (_, n) => ({ tool: `call ${n}.` })),
  );
  await store.sendMessage("job", "nudge", { from: "ops" });
  const workspace = await store.workspaceDir("job", "checkout");
  const { page, link, button, region, go, sees } = await openDashboard(t, store);
  await go("runs/job");
  await sees('["retries","3"]', region("Input"));
  await sees(`pid ${process.pid}`, region("Details"));

  await link(/^Outputs/).click();
  const colourOf = (text) => page.getByText(text, { exact: true }).evaluate((span) => getComputedStyle(span).color);
  assert.equal(await colourOf("red"), "rgb(255, 127, 122)");
  await store.appendOutput("job", "log", `${"filler line\n".repeat(10_000)}the latest\n`);
  await sees("the latest");
  assert.ok(await page.locator(".terminal").evaluate((it) => it.scrollTop > 0 && it.textContent.length < 70_000));
  await link("Start").click();
  await sees("plain");
  await link("Follow").click();
  await sees("the latest");
  const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
  assert.equal(fs.readFileSync(await download.path(), "utf8"), (await store.readOutput("job", "log")).text);

  await link("Events").click();
  await sees("call 50.");
  await link("Older").click();
  await sees("call 0.");
  await link("Messages").click();
  await sees("nudge");
  await link("Workspaces").click();
  await sees(workspace);
  await link("JSON").click();
  await sees('"flowName": "build"');
});

test("a run of many steps and children is paged and can be searched", async (t) => {
  const store = await newStore(t);
  const phases = Array.from({ length: 250 }, (_, n) => [
    `step ${n}.`,
    { status: n === 170 ? "failed" : "done", startedAt: n, endedAt: n + 1 },
  ]);
  await save(store, "wide", "completed", { phases: Object.fromEntries(phases) });
  for (let n = 0; n < 15; n++) await save(store, `child-${n}`, "completed", { parentRunId: "wide" });
  const { page, link, region, go, sees } = await openDashboard(t, store);
  const steps = () => page.locator(".steps bdi").allTextContents();
  await go("runs/wide");
  await link("Last").click();
  await sees("201 to 250 of 250");
  await link("With errors").click();
  await eventually(steps, ["step 170."]);
  await link("All").click();
  await page.getByLabel("Find a step").fill("STEP 42");
  await eventually(steps, ["step 42."]);
  await sees("5 more: 5 completed", region("Family"));
  await link("List all 15 children").click();
  await eventually(() => page.locator("tbody tr").count(), 15);
});

test("taskflow's runs show their phases and outputs, and a LangGraph thread its question", async (t) => {
  const dir = newDir();
  fs.cpSync(new URL("../fixtures/taskflow-sample/dot-pi/taskflows/runs", import.meta.url), dir, { recursive: true });
  const store = await newStore(t, dir);
  // With these, LangGraph would send traces to LangSmith.
  for (const name of Object.keys(process.env)) if (/^LANG(SMITH|CHAIN)_/.test(name)) delete process.env[name];
  const graph = new StateGraph(Annotation.Root({ verdict: Annotation() }))
    .addNode("review", () => ({ verdict: interrupt("Ship on Friday?") }))
    .addEdge(START, "review")
    .compile({ checkpointer: new RunStoreSaver(store) });
  await graph.invoke({}, { configurable: { thread_id: "memo" } });
  const { page, link, button, region, go, sees } = await openDashboard(t, store);
  await link(/^Blocked 2 /).click();
  await link("thread-memo").click();
  await sees("Ship on Friday?", region("Why"));
  await go("runs/release-notes-my34y1du-266b86");
  await sees("draft: the step failed", region("Why"));
  await go("runs/audit_routes_v2-my34y1f7-4f93ec");
  await button(/^done check/).click();
  await sees("Done: Check b.ts", region("Steps"));
  await link(/^Outputs/).click();
  await link(/^find /).click();
  await sees('["a.ts","b.ts","c.ts"]', page.locator(".terminal"));
});

test("a missing run, a damaged one and an unknown page each say what is wrong", async (t) => {
  const store = await newStore(t);
  await save(store, "torn", "completed");
  fs.writeFileSync(`${store.dir}/build/torn.json`, "{");
  const { page, go, sees } = await openDashboard(t, store);
  await go("runs/gone");
  await sees("There is no run gone");
  await go("runs/torn");
  await sees("torn", page.getByRole("alert"));
  await go("nowhere");
  await sees("There is no such page");
});

test("the keyboard reaches the views, the rows, the search and the help", async (t) => {
  const store = await newStore(t);
  for (const [n, runId] of ["older", "newer"].entries())
    await store.saveRun({ runId, flowName: "build", status: "failed", updatedAt: 1e12 + n }, { keepUpdatedAt: true });
  const { page, sees, lists } = await openDashboard(t, store);
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await sees("Finished runs");
  await press("g", "r");
  await lists("older", "newer");
  await press("j", "j", "k", "j", "Enter");
  await page.getByRole("heading", { name: "older" }).waitFor();
  await press("?");
  await sees("Next or previous row");
  await press("Escape");
  await page.locator("dialog").waitFor({ state: "detached" });
  await press("/", ..."newer");
  await lists("newer");
});

test("it follows the system's dark mode until it is switched, and fits a phone", async (t) => {
  const store = await newStore(t);
  const long = "a-very-long-name-".repeat(6);
  await save(store, long, "failed", {
    flowName: long,
    error: long,
    labels: { long },
    phases: { [long]: { startedAt: 1, endedAt: 2 } },
  });
  const { page, button, go, sees } = await openDashboard(
    t,
    store,
    {},
    { colorScheme: "dark", viewport: { width: 360, height: 700 } },
  );
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(), "rgb(14, 16, 21)");
  await button(/light and dark/).click();
  await page.reload();
  await eventually(background, "rgb(246, 247, 249)");
  for (const [address, text] of [
    ["", "Latest failures"],
    ["runs", `long=${long}`],
    [`runs/${long}`, "1ms"],
  ]) {
    await go(address);
    await page.getByText(text).first().waitFor({ state: "attached" });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, address);
  }
  await sees("It failed");
});
