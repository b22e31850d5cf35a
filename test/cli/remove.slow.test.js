import { expect, test } from "vitest";
import { aRun, DAY } from "../support/kit.js";
import { aProject } from "./kit.js";

const aged = (runId, days, fields) => aRun(runId, { updatedAt: Date.now() - days * DAY, ...fields });

test("a pin keeps the run's dates, and keeps the run until --force", async () => {
  const old = aged("old", 9);
  const { store, run, ids } = await aProject(old);
  expect((await run("pin old")).stdout).toBe("pinned old\n");
  expect(await store.loadRun("old")).toEqual({ ...old, pinned: true });
  expect(await run("rm old")).toMatchObject({ code: 1, stdout: "kept  old  it is pinned\n" });
  expect((await run("rm old --force")).code).toBe(0);
  expect(await ids()).toEqual([]);
});

test("unpin leaves the run as it was before the pin", async () => {
  const { store, run } = await aProject(aRun("job", { updatedAt: 5, pinned: true }));
  await run("unpin job");
  expect(await store.loadRun("job")).toEqual(aRun("job", { updatedAt: 5 }));
});

test.each(["rm a-1 a-2", "rm --flow flow", "prune --max-keep 1", "policy --max-keep 1", "rm a-1 absent --yes"])(
  "`%s` changes nothing where it cannot ask",
  async (line) => {
    const { store, run, ids } = await aProject("a-1", "a-2");
    expect((await run(line)).code).toBe(line.includes("absent") ? 5 : 2);
    expect([await ids(), await store.getRetention()]).toEqual([["a-1", "a-2"], undefined]);
  },
);

test("on a terminal, bulk deletion names what would go and takes only a yes", async () => {
  const { run, ids } = await aProject(aged("a", 40), aged("b", 35), aged("c", 1));
  const refused = await run("prune --max-keep 1", { terminal: true, input: "\n" });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("remove a, b from") });
  expect(await ids()).toEqual(["a", "b", "c"]);
  expect((await run("rm --until 30d", { terminal: true, input: "Yes\r\n" })).code).toBe(0);
  expect(await ids()).toEqual(["c"]);
});

test("policy changes only the limits that are given, and prune follows it and says why a run stays", async () => {
  const { run, json, ids } = await aProject(aged("pinned", 50, { pinned: true }), aged("old", 40), aged("new", 1));
  await run("policy --max-age 30d --min-keep 0 --max-size 10GB --yes");
  expect(await json("policy --max-size none -y")).toEqual({ maxAgeDays: 30, minKeep: 0, maxBytes: 0 });
  expect((await run("prune --dry-run")).stdout).toMatch(/^would remove +old\nwould keep +pinned +it is pinned\n/);
  expect(await json("prune --yes")).toMatchObject({ removed: ["old"], kept: [{ runId: "pinned", reason: "pinned" }] });
  expect(await ids()).toEqual(["new", "pinned"]);
  expect(await json("policy --clear")).toEqual({});
});
