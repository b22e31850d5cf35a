// What is particular to Windows. These tests hold on every system, unless they say otherwise.
import fs from "node:fs";
import path from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { withLock } from "../../src/index.ts";
import { sleeper } from "../support/children.js";
import { aRun, backdate, DAY, put, tempDir } from "../support/kit.js";
import { ON_WINDOWS } from "../support/platform.js";
import { asyncStore, failureOf } from "../support/stores.js";
import { startWorker } from "../support/worker.js";

async function withRun(fields, options) {
  const store = await asyncStore(undefined, options);
  await store.saveRun(aRun("job", { status: "failed", ...fields }), { keepUpdatedAt: true });
  return store;
}

/** As a reader or a virus scanner does. Gives the function that closes the file. */
function holdOpen(file) {
  let fd = fs.openSync(file, "r");
  function close() {
    if (fd !== undefined) fs.closeSync(fd);
    fd = undefined;
  }
  onTestFinished(close);
  return close;
}

test("an open stream keeps its bytes, and holds up neither a write nor a deletion", async () => {
  const store = await withRun();
  await store.writeOutput("job", "log", "old");
  const stream = await store.openOutput("job", "log");
  await store.writeOutput("job", "log", "new");
  expect((await store.readOutput("job", "log")).text).toBe("new");
  expect(await store.deleteRun("job")).toEqual({ removed: true });
  expect(await text(stream)).toBe("old");
});

test("a save outlasts a reader that has the run's file open", async () => {
  const store = await withRun({}, { durability: "power" });
  setTimeout(holdOpen(store.at("flow", "job.json")), 50);
  await store.saveRun(aRun("job"));
  expect((await store.loadRun("job")).status).toBe("completed");
});

test.each(["auto", "pool"])("with io %s, loads that overlap without a pause do not keep a save out", async (io) => {
  const store = await withRun({}, { io });
  let isSaving = true;
  const readers = Array.from({ length: 16 }, async () => {
    while (isSaving) await store.loadRun("job");
  });
  try {
    for (const step of [1, 2, 3]) await store.saveRun(aRun("job", { step }));
  } finally {
    isSaving = false;
    await Promise.all(readers);
  }
  expect((await store.loadRun("job")).step).toBe(3);
});

test("a lock or a claim that someone is reading is free as soon as it is released", async () => {
  const store = await withRun();
  const lock = path.join(tempDir(), "a.lock");
  await withLock(lock, () => void holdOpen(lock));
  const live = await store.claimRun("job");
  const claim = store.at(".runstore", "live", "job.claim");
  holdOpen(claim);
  await live.finish("paused");
  expect([lock, claim].filter((file) => fs.existsSync(file))).toEqual([]);
  expect((await store.claimRun("job")).run.status).toBe("running");
});

test("an owner whose lease has run out is replaced while it has its files open, and keeps its checkpoints", async () => {
  const store = await withRun();
  const owner = startWorker(
    `const live = await (await runstore.openStore(input.dir)).claimRun("job");
    await live.checkpoint({ step: 1 });
    say("claimed");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000);`,
    { dir: store.dir },
  );
  await owner.said();
  const claim = store.at(".runstore", "live", "job.claim");
  const record = fs.readFileSync(claim, "utf8");
  const elsewhere = record.replace(/"host":"[^"]*"/, '"host":"far"').replace(/"(boot|bootedAt)":[^,]*,/g, "");
  fs.writeFileSync(claim, elsewhere, { flag: "r+" });
  fs.truncateSync(claim, Buffer.byteLength(elsewhere));
  backdate(claim, DAY);
  const live = await store.claimRun("job");
  expect(await live.finish("completed", { last: 2 })).toMatchObject({ step: 1, last: 2 });
});

test("the npm scripts join commands with && and use nothing else of a shell", () => {
  const { scripts } = JSON.parse(fs.readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  const commands = Object.values(scripts).flatMap((script) => script.split(" && "));
  expect(commands.filter((command) => !/^(node|npm|tsc|vitest|biome)( [\w./:=!-]+)*$/.test(command))).toEqual([]);
});

describe.runIf(ON_WINDOWS)("on Windows", () => {
  test("a folder that no other program could open is refused, and any name still works for a run", async () => {
    const store = await withRun();
    for (const name of ["a:b", "a?", "CON", "nul.txt", "com1"]) {
      expect(await failureOf(() => store.workspaceDir("job", name))).toMatchObject({
        code: "INVALID_ARGUMENT",
        message: expect.stringContaining("Windows"),
      });
    }
    for (const name of ["CON", "nul.txt", "a.", "aux"]) {
      await store.saveRun(aRun(name, { flowName: name }));
      await store.writeOutput(name, name, name);
      expect([(await store.loadRun(name)).flowName, (await store.readOutput(name, name)).text]).toEqual([name, name]);
      expect(await store.deleteRun(name)).toEqual({ removed: true });
    }
  });

  test("a tracked process keeps the run's folders until it has ended, and is never signalled", async () => {
    const store = await withRun();
    const file = put(path.join(await store.workspaceDir("job", "w"), "deep", "file"), "work");
    fs.chmodSync(file, 0o444);
    const tool = await sleeper();
    await store.trackProcess("job", tool.pid);
    const kept = await store.removeWorkspace("job", "w", { stopProcesses: true });
    expect(kept).toMatchObject({ reason: "in-use", detail: expect.stringContaining(`pid ${tool.pid}`) });
    await tool.end();
    expect(await store.deleteRun("job")).toEqual({ removed: true });
    expect([fs.existsSync(file), fs.readdirSync(store.at(".runstore", "trash"))]).toEqual([false, []]);
  });

  test("scratch goes a day after its run has ended", async () => {
    const store = await withRun({ status: "running" });
    const scratch = await store.scratchDir("job");
    for (const [ageMs, stays] of [
      [0, true],
      [2 * DAY, false],
    ]) {
      await store.saveRun(aRun("job", { updatedAt: Date.now() - ageMs }), { keepUpdatedAt: true });
      await store.prune();
      expect(fs.existsSync(scratch)).toBe(stays);
    }
  });
});
