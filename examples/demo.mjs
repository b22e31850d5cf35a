// A pool of three workers, and the program that submits to it.
// Usage: npm run demo [-- <folder>]. Given a folder, it leaves the store there for the `runstore` command.
import { fork } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { openStore } from "runstore";

const [kept] = process.argv.slice(2);
const store = await openStore(kept ?? fs.mkdtempSync(path.join(os.tmpdir(), "runstore-demo-")));
const say = (text) => console.log(`   ${text}`);

const workers = Array.from({ length: 3 }, () => fork(new URL("worker.mjs", import.meta.url), [store.dir]));
const exits = workers.map((worker) =>
  once(worker, "exit").then(([, signal]) => signal && say(`a worker dies of ${signal}`)),
);

/** Resolves once a run that matches the query passes the test. */
async function until(query, test) {
  for await (const { type, run } of store.watchRuns({ ...query, signal: AbortSignal.timeout(60_000) })) {
    if (type === "saved" && test(await store.loadRun(run.runId))) return;
  }
}

try {
  console.log("1. A release fans out to three builds. One fails at first, and another's worker is killed.");
  const release = { runId: "v1", flowName: "release", packages: { api: "none", web: "error", cli: "crash" } };
  await store.enqueue(release, { key: "v1" });
  say(`submitted a second time, it is created: ${(await store.enqueue(release, { key: "v1" })).created}`);
  await until({ flowName: "release" }, (run) => run.$runstore.waitingFor?.message === "approval");

  console.log("\n2. The killed build went on from its checkpoint.");
  (await store.readOutput("v1-cli", "log")).text.trimEnd().split("\n").forEach(say);

  console.log("\n3. The release holds no worker while it waits. A message wakes it.");
  await store.sendMessage("v1", "approval", { by: "the release manager" });
  say(`v1 is ${(await store.waitForRun("v1")).status}`);

  console.log("\n4. A second release hangs, and is cancelled with its builds.");
  await store.enqueue({ runId: "v2", flowName: "release", packages: { api: "hang" } });
  await until({ parentRunId: "v2" }, (run) => run.phases?.fetch);
  await store.cancelRun("v2", { tree: true, reason: "wrong branch" });
  await Promise.all(["v2", "v2-api"].map((runId) => store.waitForRun(runId)));

  console.log("\n5. What it all came to.");
  for (const { runId, status, substatus, metrics } of (await store.listRuns({ orderBy: "createdAt", order: "asc" }))
    .runs) {
    say(`${runId.padEnd(12)} ${(substatus ?? status).padEnd(10)} ${metrics?.tokens ?? 0} tokens`);
  }
} finally {
  for (const worker of workers) if (worker.connected) worker.disconnect();
  await Promise.all(exits);
  say(`verify finds ${(await store.verify()).problems.length} problems`);
  await store.close();
  if (!kept) fs.rmSync(store.dir, { recursive: true, force: true });
}
