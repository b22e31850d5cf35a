// Tries the real features of the installed package on whichever runtime runs this file, with a second process of it.
// Usage: node features.mjs, bun features.mjs or deno run -A features.mjs
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";
import { copyRuns, openStore, openStoreSync, withLock } from "runstore";
import * as taskflow from "runstore/taskflow";

const RUN = globalThis.Deno ? ["run", "-A"] : [];
const PEER = fileURLToPath(new URL("peer.mjs", import.meta.url));
const COMMAND = fileURLToPath(new URL("cli.js", import.meta.resolve("runstore")));

const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "runstore-features-")));
process.env.TASKFLOW_AGENT_DIR = path.join(home, "agent");
const store = await openStore(path.join(home, "runs"));
const peers = [];

async function startPeer(...args) {
  const peer = spawn(process.execPath, [...RUN, PEER, store.dir, ...args], { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(peer, "exit");
  peers.push(peer);
  await Promise.race([once(peer.stdout, "data"), ended.then(() => assert.fail("the peer ended early"))]);
  return { pid: peer.pid, ended, kill: () => peer.kill("SIGKILL") && ended };
}

const command = (...args) =>
  spawnSync(process.execPath, [...RUN, COMMAND, "--dir", store.dir, ...args], { encoding: "utf8" });

const FEATURES = {
  async "saves, listings, outputs and events"() {
    await store.saveRun({ runId: "plain", flowName: "翻译", status: "completed" });
    await store.writeOutput("plain", "log", fs.createReadStream(PEER));
    await store.appendEvents("plain", [{ n: 1 }]);
    assert.equal((await store.listRuns()).runs[0].flowName, "翻译");
    assert.equal((await store.readOutput("plain", "log")).text, fs.readFileSync(PEER, "utf8"));
    const blocking = openStoreSync(store.dir);
    assert.deepEqual([...blocking.readEvents("plain")][0].event, { n: 1 });
    blocking.close();
  },
  async "two processes lose no update"() {
    await store.saveRun({ runId: "counter", flowName: "flow", status: "paused", n: 0 });
    const peer = await startPeer("count");
    for (let n = 0; n < 100; n++) await store.updateRun("counter", (run) => ({ ...run, n: run.n + 1 }));
    await peer.ended;
    assert.equal((await store.loadRun("counter")).n, 200);
  },
  async "a lock is kept while its owner lives, and free once it is killed"() {
    const lock = path.join(home, "a.lock");
    const peer = await startPeer("lock", lock);
    await assert.rejects(withLock(lock, assert.fail, { timeoutMs: 200 }), { code: "LOCK_TIMEOUT" });
    await peer.kill();
    assert.equal(await withLock(lock, () => "taken", { timeoutMs: 5000 }), "taken");
  },
  async "a killed owner's run is recovered with its checkpoint"() {
    const peer = await startPeer("claim", "killed");
    await assert.rejects(store.claimRun("killed"), { code: "RUN_CLAIMED" });
    assert.equal((await store.getOwner("killed")).pid, peer.pid);
    await peer.kill();
    assert.deepEqual(await store.recoverRuns(), { recovered: ["killed"] });
    assert.deepEqual((await store.loadRun("killed")).phases, { one: "done" });
  },
  async "a waiting worker gets the run of one that is killed, with its checkpoint and its message"() {
    await store.enqueue({ runId: "queued", flowName: "queued" });
    await store.sendMessage("queued", "go", { n: 1 });
    const peer = await startPeer("next");
    const waiting = store.claimNext({ wait: true, timeoutMs: 30_000 });
    await peer.kill();
    const live = await waiting;
    assert.deepEqual([live.attempt, live.run.phases], [2, { one: "done" }]);
    assert.deepEqual((await live.receive("go")).payload, { n: 1 });
    await live.finish("completed");
  },
  async "a cancel reaches the owner, and a watcher and a waiter see the end"() {
    const peer = await startPeer("claim", "cancelled");
    const waiting = store.waitForRun("cancelled", { timeoutMs: 30_000 });
    for await (const { run } of store.watchRuns({ flowName: "cancelled", timeoutMs: 30_000 })) {
      if (run.status === "running") await store.requestCancel("cancelled");
      else break;
    }
    assert.equal((await waiting).status, "failed");
    await peer.ended;
  },
  async "a workspace that is in use keeps its run"() {
    await store.saveRun({ runId: "busy", flowName: "flow", status: "completed" });
    const peer = await startPeer("stay", await store.workspaceDir("busy", "work"));
    await store.trackProcess("busy", peer.pid);
    assert.equal((await store.deleteRun("busy")).reason, "in-use");
    await peer.kill();
    assert.deepEqual(await store.deleteRun("busy"), { removed: true });
  },
  async "a copy is whole"() {
    const backup = await openStore(path.join(home, "backup"));
    assert.deepEqual((await copyRuns(store, backup)).failed, []);
    assert.deepEqual(await backup.listRuns(), await store.listRuns());
    await backup.close();
  },
  "the drop-in saves runs and flows"() {
    const cwd = path.join(home, "project");
    fs.mkdirSync(path.join(cwd, ".pi"), { recursive: true });
    taskflow.saveRun({ runId: "one", flowName: "flow", status: "completed", createdAt: 1, phases: {}, cwd });
    taskflow.saveFlow(cwd, { name: "flow", phases: [] });
    assert.equal(taskflow.listRuns(cwd)[0].runId, "one");
    assert.equal(taskflow.getFlow(cwd, "flow").name, "flow");
  },
  "the command answers, with its exit codes"() {
    assert.match(command("ls").stdout, /^plain +翻译 +completed/m);
    assert.equal(command("cat", "plain").stdout, fs.readFileSync(PEER, "utf8"));
    assert.equal(command("wait", "killed").status, 1);
    assert.equal(command("show", "absent").status, 5);
    assert.equal(command("rm", "counter").stdout, "removed  counter\n");
  },
};

try {
  for (const [name, feature] of Object.entries(FEATURES)) {
    try {
      await feature();
      console.log(`ok      ${name}`);
    } catch (error) {
      console.log(`FAILED  ${name}\n${error.stack}`);
      process.exitCode = 1;
    }
  }
} finally {
  for (const peer of peers) peer.kill("SIGKILL");
  await store.close();
  fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
}
