import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { ownAgentDir, parentOfOne, sleeper } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { needs } from "../../support/platform.js";
import { asyncStore, BOTH } from "../../support/stores.js";

const modeOf = (file) => fs.statSync(file).mode & 0o777;

async function running(open = asyncStore) {
  needs("listing");
  const store = await open();
  await store.saveRun(aRun("job", { status: "running" }));
  const scratch = await store.scratchDir("job");
  put(path.join(scratch, "image"), "bytes");
  /** Ends the run, and tells whether that released the folder. */
  const end = async (status = "completed") => {
    await store.saveRun(aRun("job", { status }));
    return !fs.existsSync(scratch);
  };
  return { store, scratch, end };
}

describe.each(BOTH)("%s", (_, open) => {
  test("scratch is private, and goes when the run ends, while outputs and hard-linked files stay as they were", async () => {
    const { store, scratch, end } = await running(open);
    expect([await store.scratchDir("job"), modeOf(scratch)]).toEqual([store.at(".runstore", "scratch", "job"), 0o700]);
    const original = put(path.join(tempDir(), "launcher"), "program");
    fs.chmodSync(original, 0o555);
    fs.linkSync(original, path.join(scratch, "launcher"));
    await store.writeOutput("job", "log", "text");
    expect([await end("running"), await end("paused"), await end("blocked"), await end("failed")]).toEqual([
      false,
      false,
      false,
      true,
    ]);
    expect([modeOf(original), fs.readFileSync(original, "utf8")]).toEqual([0o555, "program"]);
    expect((await store.readOutput("job", "log")).text).toBe("text");
    expect([fs.readdirSync(store.at(".runstore", "trash")), store.warnings]).toEqual([[], []]);
  });

  test("finishing a claimed run releases its scratch", async () => {
    const { store, scratch } = await running(open);
    await (await store.claimRun("job")).finish("completed");
    expect(fs.existsSync(scratch)).toBe(false);
  });

  test("scratch waits for a tracked process wherever it works, and the private record goes with the last", async () => {
    const agent = ownAgentDir();
    const { store, end } = await running(open);
    const child = await sleeper();
    await store.trackProcess("job", child.pid);
    const [record] = agent.records();
    expect([record, path.dirname(record), path.join(agent.dir, "runstore")].map(modeOf)).toEqual([0o600, 0o700, 0o700]);
    expect(await end()).toBe(false);
    await child.end();
    expect(await end()).toBe(true);
    expect([agent.records(), fs.readdirSync(store.at(".runstore", "tracked"))]).toEqual([[], []]);
  });
});

test.each([
  ["was seen as a descendant", {}, "before"],
  ["is only known by its group", { detached: true }, "after"],
])("scratch waits for an orphaned grandchild that %s", async (_, options, when) => {
  const { store, end } = await running();
  const parent = await parentOfOne(options);
  if (when === "before") await store.trackProcess("job", parent.pid);
  await parent.leave();
  if (when === "after") await store.trackProcess("job", parent.pid);
  expect(await end()).toBe(false);
  await parent.child.end();
  expect(await end()).toBe(true);
});

test("scratch waits for an untracked process that works in it", async () => {
  const { scratch, end } = await running();
  const user = await sleeper({ cwd: scratch });
  expect(await end()).toBe(false);
  await user.end();
  expect(await end()).toBe(true);
});

test("a lost private record means not quiet, even after another process was tracked", async () => {
  const agent = ownAgentDir();
  const { store, end } = await running();
  for (const loses of [true, false]) {
    const child = await sleeper();
    await store.trackProcess("job", child.pid);
    await child.end();
    if (loses) fs.rmSync(agent.records()[0]);
    expect(await end()).toBe(false);
  }
});

test("two paths to one store share its private records", async () => {
  const { store, scratch } = await running();
  const link = path.join(tempDir(), "link");
  fs.symlinkSync(store.dir, link);
  const child = await sleeper();
  await store.trackProcess("job", child.pid);
  await child.end();
  await (await asyncStore(link)).saveRun(aRun("job"));
  expect(fs.existsSync(scratch)).toBe(false);
});
