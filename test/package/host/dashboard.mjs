// The installed dashboard, as `runstore ui` serves it and under a prefix in Express.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { hash } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import express from "express";
import { openStore } from "runstore";
import { createDashboard } from "runstore/dashboard";

const store = await openStore("dashboard-runs");

async function use(url, credentials) {
  const page = await fetch(url, { headers: credentials });
  const [, script] = /<script type="module">(.*)<\/script>/s.exec(await page.text());
  assert.match(script, /No runs yet/);
  assert.ok(page.headers.get("content-security-policy").includes(`'sha256-${hash("sha256", script, "base64")}'`));

  const { runId } = await store.saveRun({ flowName: "shown", status: "failed" });
  assert.equal((await fetch(new URL("?api=runs", url))).status, 401);
  const { rows } = await (await fetch(new URL("?api=runs", url), { headers: credentials })).json();
  assert.equal(rows[0].runId, runId);
  const headers = {
    "x-runstore-token": "none",
    ...credentials,
    origin: url.origin,
    "content-type": "application/json",
  };
  await fetch(new URL(`?api=pin&id=${runId}`, url), { method: "POST", headers, body: '{"pinned":true}' });
  assert.equal((await store.loadRun(runId)).pinned, true);
}

const authorize = ({ headers }) => headers.get("cookie") === "user=admin";
const server = express().use("/admin/runs", createDashboard(store, { authorize }).node).listen(0, "127.0.0.1");
await once(server, "listening");
await use(new URL(`http://127.0.0.1:${server.address().port}/admin/runs`), { cookie: "user=admin" });
server.close().closeAllConnections();

const command = spawn(process.execPath, ["node_modules/runstore/dist/cli.js", "ui", "--dir", store.dir]);
try {
  const url = new URL((await once(createInterface(command.stdout), "line"))[0]);
  await use(url, { "x-runstore-token": url.hash.slice("#token=".length) });
} finally {
  command.kill();
}
console.log("shown");
