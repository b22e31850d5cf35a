// A small orchestrator on a throwaway store. Run it with `npm run demo`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { openStore } from "runstore";

const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "runstore-demo-")));
// What runstore keeps for the user, outside the store, is thrown away with the rest.
process.env.TASKFLOW_AGENT_DIR = path.join(home, "agent");
const store = await openStore(path.join(home, "runs"));
const say = (text) => console.log(`   ${text}`);

async function work(runId, ...more) {
  const script = fileURLToPath(new URL("worker.mjs", import.meta.url));
  const [code, signal] = await once(
    spawn(process.execPath, [script, store.dir, runId, ...more], { stdio: "inherit" }),
    "exit",
  );
  if (code) throw new Error(`the worker of ${runId} failed`);
  say(`${runId}: ${signal ? `killed by ${signal} in the middle of a save` : "finished"}`);
}

async function list() {
  for (const run of (await store.listRuns()).runs)
    say(`${run.runId.padEnd(8)} ${run.flowName.padEnd(8)} ${run.status}`);
}

try {
  console.log("1. Four workers share one store. One is killed while it holds a lock that all of them need.");
  await store.saveRun({ runId: "batch", flowName: "batch", status: "running", progress: {} });
  const began = performance.now();
  await Promise.all([work("api"), work("web"), work("cli", "build"), work("docs")]);
  say(`nobody waited for the dead one: ${Math.round(performance.now() - began)} ms in all`);
  await list();

  console.log("\n2. Its run is recovered, and resumed from its last finished phase.");
  for (const runId of (await store.recoverRuns()).recovered) {
    const { error, phases } = await store.loadRun(runId);
    say(`${runId}: ${error}`);
    say(`${runId}: keeps ${Object.keys(phases).join(", ")}`);
    await work(runId);
    const started = [];
    for await (const { event } of store.readEvents(runId)) started.push(event.phase);
    say(`${runId}: phases started, over both attempts: ${started.join(", ")}`);
  }
  await store.updateRun("batch", (batch) => ({ ...batch, status: "completed", pinned: true }));

  console.log("\n3. The output of both attempts was kept.");
  (await store.readOutput("cli", "log")).text.trimEnd().split("\n").forEach(say);

  console.log("\n4. Pruning to one run spares a pinned run, and a workspace that a process works in.");
  const cwd = await store.workspaceDir("web", "preview");
  const server = spawn(process.execPath, ["-e", "setTimeout(() => {}, 60_000)"], { cwd });
  await once(server, "spawn");
  await store.trackProcess("web", server.pid);
  const { removed, kept } = await store.prune({ policy: { maxKeep: 1 } });
  say(`removed ${removed.join(", ")}`);
  for (const { runId, reason, detail } of kept) say(`kept ${runId} (${reason}): ${detail}`);

  console.log("\n5. Once that process is stopped, the workspace and its run can go.");
  say(`workspace removed: ${(await store.removeWorkspace("web", "preview", { stopProcesses: true })).removed}`);
  say(`removed ${(await store.prune({ policy: { maxKeep: 1 } })).removed.join(", ")}`);
  await list();
  say(`verify finds ${(await store.verify()).problems.length} problems`);
} finally {
  await store.close();
  fs.rmSync(home, { recursive: true, force: true });
}
