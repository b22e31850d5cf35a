// A process of an earlier release, which stays connected, beside today's store.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { aRun } from "../support/kit.js";
import { PG_URL } from "../support/postgres.js";
import { buildRelease, hasCommit, VERSION_1, VERSION_2 } from "../support/released.js";
import { ASYNCHRONOUS } from "./backends.js";

const SERVANT = `
  const [entry, dir, url, schema] = JSON.parse(process.argv[1]);
  const released = await import(entry);
  const store = await (dir ? released.openStore(dir) : released.openPostgresStore(url, { schema }));
  let live;
  const calls = {
    ...store,
    claim: async (id) => (live = await store.claimRun(id, { create: { flowName: "flow" } })).run,
    checkpoint: (patch) => live.checkpoint(patch),
    die: () => process.kill(process.pid, "SIGKILL"),
    finish: (status) => live.finish(status),
    pin: (id) => store.updateRun(id, (run) => ({ ...run, pinned: true })),
  };
  process.on("message", ([name, ...args]) =>
    calls[name](...args).then((value) => process.send({ value }), ({ code, message }) => process.send({ code, message })));
  process.send({});`;

/** Gives a function that makes one call in the released process, and resolves with its `value` or its error's `code`. */
async function releasedProcess(commit, { dir, schema }) {
  const input = JSON.stringify([buildRelease(commit), dir, PG_URL, schema]);
  const child = spawn(process.execPath, ["--input-type=module", "-e", SERVANT, input], { stdio: [0, 1, 2, "ipc"] });
  const ended = once(child, "exit");
  onTestFinished(() => child.kill("SIGKILL") && ended);
  const answer = async () => (await Promise.race([once(child, "message"), ended]))[0];
  await answer();
  return (...call) => child.send(call) && answer();
}

beforeEach(({ skip }) => skip(!hasCommit(VERSION_1), "the releases are built from git's history, which is not here"));

const PAIRS = ASYNCHRONOUS.flatMap((backend) => [VERSION_1, VERSION_2].map((commit) => ({ ...backend, commit })));

describe.each(PAIRS)("$name: a process of $commit", ({ open, commit }) => {
  test("can only read after this release's first write", async () => {
    const store = await open();
    const old = await releasedProcess(commit, store);
    await old("saveRun", aRun("job", { status: "paused" }));
    if (store.dir) {
      expect((await store.listRuns()).runs).toMatchObject([{ runId: "job" }]);
      expect((await old("saveRun", aRun("later"))).code).toBeUndefined();
    }
    await store.saveRun(aRun("job", { status: "paused" }));
    await store.saveRun(aRun("done", { status: "completed" }));
    const before = await store.listRuns();
    for (const write of [
      ["saveRun", aRun("new")],
      ["pin", "job"],
      ["claim", "job"],
      ["deleteRun", "job"],
      ["writeOutput", "job", "log", "text"],
      ["appendEvents", "job", [{}]],
      ["requestCancel", "job"],
      ["setRetention", { maxKeep: 1 }],
    ]) {
      const { code, message } = await old(...write);
      expect(message, write[0]).toContain("upgrade runstore");
      if (store.dir) expect(code).toBe("FORMAT_TOO_NEW");
    }
    await old("prune", { policy: { maxKeep: 1, statuses: ["paused", "completed"] } });
    await old("verify", { repair: true });
    expect(await store.listRuns()).toEqual(before);
    expect((await old("loadRun", "job")).value).toEqual(await store.loadRun("job"));
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test.for(["finish", "die"])("holds up the upgrade of files while it owns a run, until: %s", async (end, { skip }) => {
    const store = await open();
    skip(!store.dir, "test/postgres covers the migration of a schema");
    const old = await releasedProcess(commit, store);
    await old("claim", "job");
    const refusal = { code: "UPGRADE_BLOCKED", message: expect.stringMatching(/pid \d+ .*stop that process/) };
    await expect(store.saveRun(aRun("new"))).rejects.toMatchObject(refusal);
    await old("checkpoint", { step: 2 });
    expect(await store.loadRun("job")).toMatchObject({ step: 2 });

    await old(end, "paused");
    expect((await store.claimRun("job")).run).toMatchObject({ step: 2 });
  });
});
