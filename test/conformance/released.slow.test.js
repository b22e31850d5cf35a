// A process of the first release, which stays connected, beside today's store.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { aRun } from "../support/kit.js";
import { PG_URL } from "../support/postgres.js";
import { buildRelease, hasCommit, VERSION_1 } from "../support/released.js";
import { ASYNCHRONOUS } from "./backends.js";

const SERVANT = `
  const [entry, dir, url, schema] = JSON.parse(process.argv[1]);
  const released = await import(entry);
  const store = await (dir ? released.openStore(dir) : released.openPostgresStore(url, { schema }));
  let live;
  const calls = {
    ...store,
    claim: async (id) => (live = await store.claimRun(id, { create: { flowName: "flow" } })).run,
    finish: (status) => live.finish(status),
    pin: (id) => store.updateRun(id, (run) => ({ ...run, pinned: true })),
  };
  process.on("message", ([name, ...args]) =>
    calls[name](...args).then((value) => process.send({ value }), ({ code, message }) => process.send({ code, message })));
  process.send({});`;

/** Gives a function that makes one call in the released process, and resolves with its `value` or its error's `code`. */
async function releasedProcess({ dir, schema }) {
  const input = JSON.stringify([buildRelease(VERSION_1), dir, PG_URL, schema]);
  const child = spawn(process.execPath, ["--input-type=module", "-e", SERVANT, input], { stdio: [0, 1, 2, "ipc"] });
  const ended = once(child, "exit");
  onTestFinished(() => child.kill("SIGKILL") && ended);
  const answer = async () => (await once(child, "message"))[0];
  await answer();
  return (...call) => child.send(call) && answer();
}

beforeEach(({ skip }) => skip(!hasCommit(VERSION_1), "the release is built from git's history, which is not here"));

describe.each(ASYNCHRONOUS)("$name: a released process", ({ open }) => {
  test("shares a store that has used nothing new", async () => {
    const store = await open();
    const old = await releasedProcess(store);
    await old("saveRun", aRun("theirs"));
    await old("claim", "claimed");
    const live = await store.claimRun("ours", { create: { flowName: "flow" } });
    await live.checkpoint({ labels: { stage: "two" }, step: 2 });
    expect(await store.claimNext()).toBeUndefined();
    expect(await store.listMessages("theirs")).toEqual([]);
    await store.getUsage();
    await store.recoverRuns();

    expect((await old("loadRun", "ours")).value).toEqual(live.run);
    expect((await old("claim", "ours")).code).toBe("RUN_CLAIMED");
    await expect(store.claimRun("claimed")).rejects.toMatchObject({ code: "RUN_CLAIMED" });
    await live.finish("completed");
    expect((await old("finish", "failed")).value.status).toBe("failed");
    expect((await old("pin", "ours")).value.pinned).toBe(true);
    expect((await old("listRuns")).value).toEqual(await store.listRuns());
    expect([(await old("verify")).value, await store.verify()]).toEqual([{ problems: [] }, { problems: [] }]);
  });

  test.for([
    ["a queued run", (store) => store.enqueue({ flowName: "flow" })],
    ["a message", (store) => store.sendMessage("job", "go")],
    ["a metric", (store) => store.updateRun("job", (run) => run, { add: { tokens: 1 } })],
    ["a cancelled run", (store) => store.cancelRun("job")],
  ])("can only read once the store has %s", async ([, useSomethingNew]) => {
    const store = await open();
    const old = await releasedProcess(store);
    expect((await old("saveRun", aRun("job", { status: "paused" }))).code).toBeUndefined();
    await useSomethingNew(store);
    const before = await store.listRuns();
    for (const write of [
      ["saveRun", aRun("new")],
      ["pin", "job"],
      ["claim", "job"],
      ["deleteRun", "job"],
    ]) {
      const { code, message } = await old(...write);
      expect(message, write[0]).toContain("upgrade runstore");
      if (store.dir) expect(code).toBe("FORMAT_TOO_NEW");
    }
    await old("prune", { policy: { maxKeep: 1 } });
    expect(await store.listRuns()).toEqual(before);
    expect((await old("loadRun", "job")).value).toEqual(await store.loadRun("job"));
  });
});
