// Every kind of call that waits, sleeps or reads a clock, for a host that has faked or replaced what it can.
const assert = require("node:assert");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const failure = (call) =>
  call.then(
    () => assert.fail("the call did not fail"),
    (error) => error,
  );

async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** What holds for any asynchronous store. `stamp` is what a frozen `Date` shows. */
async function tryStore({ RunStoreError }, store, stamp) {
  const saved = await store.saveRun({ flowName: "saved", status: "completed", note: "größe" });
  assert.equal((await store.loadRun(saved.runId)).note, "größe");
  if (stamp !== undefined) assert.equal(saved.updatedAt, stamp);
  await store.writeOutput(saved.runId, "log", fs.createReadStream(__filename));
  assert.equal(
    Buffer.concat(await collect(await store.openOutput(saved.runId, "log"))).length,
    fs.statSync(__filename).size,
  );

  const live = await store.claimRun("live", { create: { flowName: "claimed" } });
  await Promise.all([live.checkpoint({ one: 1 }), live.checkpoint({ two: 2 })]);
  const late = await failure(store.waitForRun("live", { timeoutMs: 30 }));
  assert.ok(late instanceof RunStoreError && late.code === "TIMEOUT", late);
  const waiting = store.waitForRun("live", { signal: new AbortController().signal });
  const heard = new Promise((resolve) => live.signal.addEventListener("abort", resolve));
  await store.requestCancel("live");
  await heard;
  await live.finish("failed");
  assert.equal((await waiting).two, 2);
  for await (const { run } of store.watchRuns({ flowName: "claimed" })) if (run.status === "failed") break;
  assert.equal((await store.prune({ policy: { maxKeep: 1 } })).removed.length, 1);

  assert.equal((await failure(store.claimNext({ wait: true, timeoutMs: 30 }))).code, "TIMEOUT");
  const next = store.claimNext({ wait: true });
  await store.enqueue({ runId: "queued", flowName: "queued" });
  const worker = await next;
  const receiving = worker.receive("go", { wait: true });
  await store.sendMessage("queued", "go", 7);
  assert.equal((await receiving).payload, 7);
  await worker.finish("completed");
}

async function tryFiles(runstore, taskflow, home, stamp) {
  const { copyRuns, openStore, withLock } = runstore;
  const store = await openStore(path.join(home, "runs"), { locks: { leaseMs: 300 } });
  await tryStore(runstore, store, stamp);

  // Others judge a lease by the machine's clock.
  const live = await store.claimRun("leased", { create: { flowName: "claimed" } });
  const claim = path.join(store.dir, ".runstore", "live", "leased.claim");
  const first = fs.statSync(claim);
  while (fs.statSync(claim).mtimeMs === first.mtimeMs) await failure(store.waitForRun("leased", { timeoutMs: 20 }));
  const { mtimeMs, ctimeMs } = fs.statSync(claim);
  assert.ok(Math.abs(mtimeMs - ctimeMs) < 60_000, "the heartbeat is dated by the real clock");
  await live.finish("completed");

  const lock = path.join(home, "a.lock");
  const refused = await withLock(lock, () => failure(withLock(lock, assert.fail, { timeoutMs: 30 })));
  assert.equal(refused.code, "LOCK_TIMEOUT");

  const backup = await openStore(path.join(home, "backup"), { io: "pool" });
  assert.equal((await copyRuns(store, backup, { signal: new AbortController().signal })).failed.length, 0);
  assert.equal(JSON.stringify((await store.verify()).problems), "[]");
  await Promise.all([store.close(), backup.close()]);

  fs.mkdirSync(path.join(home, ".pi"));
  taskflow.saveRun({ runId: "one", flowName: "flow", status: "completed", createdAt: 1, phases: {}, cwd: home });
  taskflow.saveFlow(home, { name: "flow", phases: [] });
  taskflow.writeFileAtomic(path.join(home, "bytes"), Buffer.from("text"));
  assert.equal(`${taskflow.listRuns(home)[0].runId} ${taskflow.getFlow(home, "flow").name}`, "one flow");
}

exports.tryStore = tryStore;
exports.tryFiles = async (runstore, taskflow, stamp) => {
  const home = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-host-"));
  try {
    await tryFiles(runstore, taskflow, home, stamp);
  } finally {
    fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  }
};
