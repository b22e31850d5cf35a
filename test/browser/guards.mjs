// What only a browser can show of the guards. test/dashboard/guards.slow.test.js sends the wrong headers.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import http from "node:http";
import { createInterface } from "node:readline";
import { test } from "node:test";
import express from "express";
import { createDashboard, serveDashboard } from "runstore/dashboard";
import { eventually, newStore, openDashboard, openTab, save, stateOf } from "./kit.mjs";

async function listen(t, handler) {
  const server = http.createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return { server, origin: `http://127.0.0.1:${server.address().port}` };
}

test("`runstore ui --read-only` prints an address that works, and offers no action", async (t) => {
  const store = await newStore(t);
  await save(store, "job", "failed");
  await store.setLimits("build", { concurrency: 2 });
  await store.setSchedule("yearly", { cron: "0 0 1 1 *", run: { flowName: "build" } });
  const child = spawn(process.execPath, ["dist/cli.js", "ui", "--dir", store.dir, "--read-only"]);
  t.after(() => child.kill());
  const [url] = await once(createInterface(child.stdout), "line");
  const { page, go, sees, lists } = await openTab(t, url);
  await sees("read-only");
  assert.equal(new URL(page.url()).hash, "#/");
  await go("runs?status=failed");
  await lists("job");
  assert.equal(await page.locator("main button").count(), 0);
  for (const [address, text] of [
    ["queues", "2 at once"],
    ["schedules", "not yet"],
  ]) {
    await go(address);
    await sees(text);
    assert.equal(await page.locator("main button").count(), 0);
  }
  await go("runs/job");
  await sees("It failed");
  assert.equal(await page.locator("main button").count(), 0);

  child.kill("SIGINT");
  assert.deepEqual(await once(child, "exit"), [130, null]);
  await sees("Disconnected");
  await sees("It failed");
});

test("without its token the page shows no data, and with it the same tab does", async (t) => {
  const store = await newStore(t);
  await save(store, "secret", "failed");
  const { url, close } = await serveDashboard(store);
  t.after(close);
  const { page, sees } = await openTab(t, new URL("/#/runs", url).href);
  await sees("This page is not signed in");
  assert.doesNotMatch(await page.locator("body").innerText(), /secret/);
  await page.goto(url);
  await sees("secret");
});

test("markup in any part of a run stays text", async (t) => {
  const store = await newStore(t);
  const markup = '<b id="markup">bold</b></script>';
  const phases = { [markup]: { status: markup, error: markup, kind: markup, runId: markup } };
  const fields = {
    flowName: markup,
    error: markup,
    labels: { [markup]: markup },
    parentRunId: markup,
    input: { [markup]: markup },
    phases,
  };
  await save(store, "job", "failed", { ...fields, $runstore: { metrics: { [markup]: 1 } } });
  await store.writeOutput("job", "page.html", markup);
  await store.appendEvents("job", [{ markup }]);
  await store.sendMessage("job", markup, markup);
  await store.setLimits(markup, { paused: true });
  await store.setSchedule(markup, { cron: "0 0 1 1 *", run: { flowName: markup } });
  const { page, go, sees } = await openDashboard(t, store, { name: "store" });
  const tabs = ["summary", "outputs", "events", "messages"].map((tab) => `runs/job?tab=${tab}`);
  for (const address of ["", "runs", "runs?q=bold", "queues", "schedules", ...tabs]) {
    await go(address);
    await page.reload();
    await sees(markup, page.locator(".card"));
    assert.equal(await page.locator("#markup").count(), 0, address);
  }
});

test("a page of another origin can neither frame the dashboard nor change a run through it", async (t) => {
  const store = await newStore(t);
  await save(store, "job", "failed");
  const { origin } = await listen(t, createDashboard(store, { authorize: () => true }).node);
  const other = await listen(t, (_, response) =>
    response.setHeader("content-type", "text/html").end(`<iframe src="${origin}"></iframe>`),
  );
  const page = await (await openTab(t, origin)).page.context().newPage();
  await page.goto(other.origin);
  assert.equal(await page.frames()[1].locator(".brand").count(), 0);
  const outcomes = await page.evaluate((url) => {
    const headers = { "content-type": "application/json", "x-runstore-token": "none" };
    const tries = [{ mode: "no-cors" }, { headers }].map((init) => fetch(url, { method: "POST", body: "{}", ...init }));
    return Promise.allSettled(tries).then((all) => all.map(({ status }) => status));
  }, `${origin}/?api=remove&id=job`);
  assert.deepEqual(outcomes, ["rejected", "rejected"]);
  assert.equal(await stateOf(store, "job"), "failed");
});

test("mounted under a prefix in Express, it uses the host's login and outlasts an outage", async (t) => {
  const store = await newStore(t);
  await save(store, "job", "failed");
  const app = express().use(express.json());
  app.get("/login", (_, response) => response.cookie("user", "admin").redirect("/admin/runs"));
  app.use((request, _, next) => {
    request.user = request.headers.cookie === "user=admin" ? "admin" : undefined;
    next();
  });
  const authorize = ({ url }, { user }) => user === "admin" || Response.redirect(new URL("/login", url));
  app.use("/admin/runs", createDashboard(store, { authorize }).node);
  const { server, origin } = await listen(t, app);
  const { page, link, button, sees, lists } = await openTab(t, `${origin}/admin/runs/`);
  await link("job").click();
  await button("Retry").click();
  await button("Queue 1 run").click();
  await eventually(() => stateOf(store, "job"), "queued");

  await link("Runs").first().click();
  server.close().closeAllConnections();
  await sees("Disconnected");
  await save(store, "meanwhile", "completed");
  server.listen(new URL(origin).port, "127.0.0.1");
  await lists("job", "meanwhile");
  await page.getByText("Disconnected").waitFor({ state: "detached" });
});

test("a closed tab leaves no watch behind", async (t) => {
  const store = await newStore(t);
  let watches = 0;
  async function* watchRuns(query) {
    watches++;
    try {
      yield* store.watchRuns(query);
    } finally {
      watches--;
    }
  }
  const { page } = await openDashboard(t, { ...store, watchRuns });
  await eventually(() => watches, 1);
  await page.close();
  await eventually(() => watches, 0);
});
