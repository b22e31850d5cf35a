// A pool of three workers, and the program that submits to it.
// Usage: npm run demo [-- <folder>] [--ui]. Given a folder, it leaves the store there for the `runstore` command.
// With --ui it goes on, and serves the dashboard until Ctrl-C.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { openStore } from "runstore";
import { serveDashboard } from "runstore/dashboard";
import { release } from "./flows.mjs";

const { values, positionals } = parseArgs({ options: { ui: { type: "boolean" } }, allowPositionals: true });
const [kept] = positionals;
const store = await openStore(kept ?? fs.mkdtempSync(path.join(os.tmpdir(), "runstore-demo-")));
const say = (text) => console.log(`   ${text}`);

const args = [fileURLToPath(new URL("worker.mjs", import.meta.url)), store.dir];
const workers = Array.from({ length: 3 }, () => spawn(process.execPath, args, { stdio: "inherit" }));
const exits = workers.map(async (worker) => {
  const [, signal] = await once(worker, "exit");
  if (signal === "SIGKILL") say("a worker dies of SIGKILL");
});

/** Gives the first run that matches the query and has this phase. */
async function reaching(query, phase) {
  for await (const { run } of store.watchRuns({ ...query, signal: AbortSignal.timeout(60_000) })) {
    const whole = await store.loadRun(run.runId);
    if (whole?.phases?.[phase]) return whole;
  }
}

async function showDashboard() {
  await store.setLimits("build", { concurrency: 2 });
  await store.setSchedule("smoke test", { cron: "* * * * *", run: { flowName: "build", input: { trouble: "error" } } });
  await release.start(store, { api: "none", web: "error" });
  const { url, close } = await serveDashboard(store);
  console.log(
    `\n6. The workers go on, and a third release waits for your approval. Open this, and end with Ctrl-C:\n${url}`,
  );
  // npm passes a Ctrl-C on, so it may come twice.
  await new Promise((resolve) => process.on("SIGINT", resolve).on("SIGTERM", resolve));
  await close();
}

try {
  console.log("1. A release fans out to three builds. One fails at first, and another's worker is killed.");
  const packages = { api: "none", web: "error", cli: "crash" };
  const key = `release ${Date.now()}`;
  const first = await release.start(store, packages, { key, labels: { key } });
  say(`started a second time, it is created: ${(await release.start(store, packages, { key })).created}`);
  const { phases } = await reaching({ labels: { key } }, "approval");

  console.log("\n2. Each build went on from the step that it had reached.");
  for (const name of Object.keys(packages)) {
    const { runId } = phases[name];
    const [failure] = (await store.loadRun(runId)).phases.compile.attempts ?? [];
    const log = (await store.readOutput(runId, "log")).text.trimEnd().replace("\n", ", ");
    say(`${name}: ${log}${failure ? `, after "${failure.error}"` : ""}`);
  }

  console.log("\n3. The release holds no worker while it waits. A message wakes it.");
  await first.send("approval", { by: "the release manager" });
  say(await first.result());

  console.log("\n4. A second release hangs, and is cancelled with its build.");
  const second = await release.start(store, { api: "hang" });
  const hanging = await reaching({ parentRunId: second.runId, status: "running" }, "compile");
  await second.cancel({ reason: "wrong branch" });
  await store.waitForRun(hanging.runId);
  await second.result().catch((error) => say(error.message));

  console.log("\n5. What it all came to.");
  for (const { flowName, status, runs, metrics } of await store.getUsage()) {
    say(`${flowName.padEnd(8)} ${runs} ${status.padEnd(10)} ${metrics?.tokens ?? 0} tokens`);
  }
  if (values.ui) await showDashboard();
} finally {
  for (const worker of workers) worker.kill("SIGTERM");
  await Promise.all(exits);
  say(`verify finds ${(await store.verify()).problems.length} problems`);
  await store.close();
  if (!kept) fs.rmSync(store.dir, { recursive: true, force: true });
}
