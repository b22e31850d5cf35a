// What only files can get wrong. The behaviour that every back end shares is in test/conformance.

import fs from "node:fs";
import path from "node:path";
import { PassThrough } from "node:stream";
import { describe, expect, test, vi } from "vitest";
import { aRun, put, tempDir } from "../../support/kit.js";
import { needs } from "../../support/platform.js";
import { failing, NOT_FILES, putLink } from "../../support/project.js";
import { asyncStore, BOTH, failureOf, newRunsDir, syncStore } from "../../support/stores.js";
import { startWorker } from "../../support/worker.js";

const MIB = 1024 * 1024;
const folderOf = (store, ...parts) => store.at(".runstore", "outputs", "r", ...parts);

async function withRun(open, outputs) {
  const store = await open(undefined, { outputs });
  await store.saveRun(aRun("r"));
  return store;
}

describe.each(BOTH)("%s", (_, open) => {
  test("outputs are plain private files, with names that differ in more than case", async () => {
    needs("modes");
    const store = await withRun(open);
    await store.writeOutput("r", "log", "small");
    await store.appendOutput("r", "Log", "capital");
    const files = fs.readdirSync(folderOf(store));
    expect(new Set(files.map((file) => file.toLowerCase())).size).toBe(2);
    expect(fs.readFileSync(folderOf(store, "log.out"), "utf8")).toBe("small");
    const modes = ["..", ".", ...files].map((name) => fs.statSync(folderOf(store, name)).mode & 0o777);
    expect(modes).toEqual([0o700, 0o700, 0o600, 0o600]);
  });

  async function linked(link) {
    const store = await withRun(open);
    const outside = put(path.join(tempDir(), "precious"), "{}\n");
    await store.writeOutput("r", "other", "");
    link(outside, folderOf(store, "log.out"));
    link(outside, store.at("flow", "r.trace.jsonl"));
    return { store, outside };
  }

  test("nothing is written through a symlink", async () => {
    needs("symlinks");
    const { store, outside } = await linked(fs.symlinkSync);
    expect((await failureOf(() => store.appendOutput("r", "log", "x"))).code).toBe("UNSAFE_PATH");
    expect((await failureOf(() => store.appendEvents("r", [{}]))).code).toBe("UNSAFE_PATH");
    await store.writeOutput("r", "log", "new");
    expect((await store.readOutput("r", "log")).text).toBe("new");
    expect(fs.readFileSync(outside, "utf8")).toBe("{}\n");
  });

  test("a hard-linked file, as a backup leaves it, is copied before an append", async () => {
    const { store, outside } = await linked(fs.linkSync);
    await store.appendOutput("r", "log", "more");
    await store.appendEvents("r", [{ n: 1 }]);
    expect((await store.readOutput("r", "log")).text).toBe("{}\nmore");
    expect(fs.readFileSync(store.at("flow", "r.trace.jsonl"), "utf8")).toBe('{}\n{"n":1}\n');
    expect(fs.readFileSync(outside, "utf8")).toBe("{}\n");
  });

  test.each([".", ".."])("a link in place of the folder %s is not followed", async (level) => {
    const store = await withRun(open);
    const outside = tempDir();
    for (const file of ["log.out", "r/log.out"]) put(path.join(outside, file), "secret");
    putLink(folderOf(store, level), outside);
    for (const call of ["writeOutput", "appendOutput"]) {
      expect((await failureOf(() => store[call]("r", "log", "x"))).code).toBe("UNSAFE_PATH");
    }
    expect((await failureOf(() => store.readOutput("r", "log"))).code).toBe("UNSAFE_PATH");
    expect((await failureOf(() => store.listOutputs("r"))).code).toBe("UNSAFE_PATH");
  });

  test.each(Object.entries(NOT_FILES))("%s is not taken for an output", async (_, plant) => {
    const store = await withRun(open);
    await store.writeOutput("r", "good", "1");
    plant(folderOf(store, "log.out"));
    expect((await failureOf(() => store.readOutput("r", "log"))).code).toBe("UNSAFE_PATH");
    expect((await failureOf(() => store.appendOutput("r", "log", "x"))).code).toBe("UNSAFE_PATH");
    expect(await store.listOutputs("r")).toEqual([{ name: "good", bytes: 1 }]);
  });

  test("no call on a missing run creates a store", async () => {
    const store = await open();
    for (const call of [
      () => store.writeOutput("r", "log", "x"),
      () => store.appendEvents("r", [{}]),
      () => store.listOutputs("r"),
    ]) {
      expect((await failureOf(call)).code).toBe("RUN_NOT_FOUND");
    }
    expect(fs.existsSync(store.dir)).toBe(false);
  });

  test("the outputs of a damaged run can still be read", async () => {
    const store = await withRun(open);
    await store.writeOutput("r", "log", "evidence");
    put(store.at("flow", "r.json"), "{");
    expect((await store.readOutput("r", "log")).text).toBe("evidence");
  });
});

test("an append that fills the disk leaves none of its bytes, so it can be tried again", async () => {
  const store = await withRun(syncStore);
  store.appendOutput("r", "log", "one ");
  const { writeSync } = fs;
  const spy = vi.spyOn(fs, "writeSync").mockImplementation((fd, data, ...rest) => {
    if (String(data) === "two") return writeSync(fd, "t");
    if (String(data) === "wo") throw Object.assign(new Error("ENOSPC"), { code: "ENOSPC" });
    return writeSync(fd, data, ...rest);
  });
  const error = await failureOf(() => store.appendOutput("r", "log", "two"));
  spy.mockRestore();
  expect(error.code).toBe("DISK_FULL");
  store.appendOutput("r", "log", "two");
  expect(store.readOutput("r", "log").text).toBe("one two");
});

test("an output that cannot be opened is not reported as missing", async () => {
  const store = await withRun(syncStore);
  store.writeOutput("r", "log", "x");
  const restore = failing("openSync", "EMFILE", /log\.out$/);
  const error = await failureOf(() => store.readOutput("r", "log"));
  restore();
  expect(error.code).toBe("IO_ERROR");
});

test("a stream that is published, fails or is aborted leaves no temp file", async () => {
  const store = await withRun(asyncStore);
  await store.writeOutput("r", "log", new PassThrough().end("whole"));
  await failureOf(() => store.writeOutput("r", "log", fs.createReadStream(store.at("missing"))));
  await failureOf(() => store.writeOutput("r", "log", new PassThrough(), { signal: AbortSignal.timeout(20) }));
  expect(fs.readdirSync(folderOf(store))).toEqual(["log.out"]);
  expect((await store.readOutput("r", "log")).text).toBe("whole");
});

test("quotas hold across racing processes", async () => {
  const dir = newRunsDir();
  const outputs = { maxRunBytes: 10_500 };
  const store = await asyncStore(dir, { outputs });
  await store.saveRun(aRun("r"));
  const body = `
    const store = await runstore.openStore(input.dir, { outputs: input.outputs, durability: "process" });
    for (let n = 0; n < 8; n++) {
      const data = n % 2 ? "x".repeat(1000) : (async function* () { yield "y".repeat(1000); })();
      say(await store.writeOutput("r", process.pid + "-" + n, data).then(() => "ok", (error) => error.code));
    }`;
  const workers = Array.from({ length: 4 }, () => startWorker(body, { dir, outputs }));
  await Promise.all(workers.map((worker) => worker.ended));
  const heard = workers.flatMap((worker) => worker.heard).sort();
  expect(heard).toEqual([...Array(22).fill("QUOTA_EXCEEDED"), ...Array(10).fill("ok")]);
  expect(await store.listOutputs("r")).toHaveLength(10);
});

test("a writer's temp file counts while it lives, and not once it is killed; what it appended stays", async () => {
  const store = await withRun(asyncStore, { maxRunBytes: 3 * MIB });
  const worker = startWorker(
    `const store = await runstore.openStore(input.dir);
    await store.appendOutput("r", "log", "before the end");
    await store.writeOutput("r", "big", (async function* () {
      yield Buffer.alloc(2 * ${MIB});
      say("staged");
      await new Promise((resolve) => setTimeout(resolve, 1e6));
    })());`,
    { dir: store.dir },
  );
  await worker.said();
  const write = () => store.writeOutput("r", "mine", Buffer.alloc(2 * MIB));
  expect((await failureOf(write)).code).toBe("QUOTA_EXCEEDED");
  await worker.kill();
  await write();
  expect(fs.readdirSync(folderOf(store)).sort()).toEqual(["log.out", "mine.out"]);
  expect((await store.readOutput("r", "log")).text).toBe("before the end");
});

test("processes that append at once lose no line and tear none, while the run moves between flows", async () => {
  const store = await withRun(asyncStore);
  const body = `
    const store = runstore.openStoreSync(input.dir, { durability: "process" });
    for (let n = 0; n < 40; n++) {
      store.appendOutput("r", "log", input.who + " " + n + "\\n");
      store.appendEvents("r", [{ line: input.who + " " + n }]);
    }`;
  const names = ["a", "b", "c"];
  let ended;
  Promise.all(names.map((who) => startWorker(body, { dir: store.dir, who }).ended)).then((codes) => {
    ended = codes;
  });
  const eventLines = async () => {
    const lines = [];
    for await (const { event } of store.readEvents("r")) lines.push(event.line);
    return lines;
  };
  for (let move = 0; !ended; move++) {
    await store.saveRun(aRun("r", { flowName: `flow-${move % 3}` }));
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  expect(ended).toEqual([0, 0, 0]);
  for (const lines of [(await store.readOutput("r", "log")).text.split("\n"), await eventLines()]) {
    for (const who of names) {
      expect(lines.filter((line) => line[0] === who)).toEqual(Array.from({ length: 40 }, (_, n) => `${who} ${n}`));
    }
  }
});
