// one.cjs and two.cjs are bundles of the package. The second runs in a context of its own, with its own `process`.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const vm = require("node:vm");

const one = require("./one.cjs");
const globals = { require, Buffer, AbortController, process: Object.create(process), module: {} };
vm.runInNewContext(fs.readFileSync("two.cjs", "utf8"), globals);
const two = globals.module.exports;

async function meet(holder, other, dir) {
  const refused = (code) => (error) => error.code === code && error instanceof holder.RunStoreError;
  await holder.withLock(`${dir}.lock`, async () => {
    await assert.rejects(other.withLock(`${dir}.lock`, assert.fail, { timeoutMs: 50 }), refused("LOCK_TIMEOUT"));
    assert.throws(() => other.withLockSync(`${dir}.lock`, assert.fail), refused("LOCK_DEADLOCK"));
  });
  const [owning, asking] = [await holder.openStore(dir), await other.openStore(dir)];
  const live = await owning.claimRun("run", { create: { flowName: "flow", n: 0 } });
  await assert.rejects(asking.claimRun("run"), refused("RUN_CLAIMED"));
  assert.equal((await asking.recoverRuns()).recovered.length, 0);
  await live.finish("paused");
  const add = (store) => store.updateRun("run", (run) => ({ ...run, n: run.n + 1 }));
  await Promise.all(Array.from({ length: 20 }, (_, n) => add(n % 2 ? owning : asking)));
  assert.equal((await asking.loadRun("run")).n, 20);
  await assert.rejects(
    asking.saveRun({ flowName: "flow", status: "paused", labels: new Map() }),
    refused("INVALID_ARGUMENT"),
  );
}

class Special extends one.RunStoreError {}
assert.ok(new Special("CLOSED", "") instanceof Special);
for (const value of [new two.RunStoreError("CLOSED", ""), null]) assert.ok(!(value instanceof Special));
assert.ok(!(new Error("plain") instanceof one.RunStoreError));

process.exitCode = 1;
meet(one, two, "first")
  .then(() => meet(two, one, "second"))
  .then(() => (process.exitCode = 0));
