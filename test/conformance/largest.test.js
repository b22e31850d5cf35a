import path from "node:path";
import { describe, expect, test } from "vitest";
import { aRun, put } from "../support/kit.js";
import { asyncStore } from "../support/stores.js";
import { BACKENDS, codeOf } from "./backends.js";

describe.each(BACKENDS)("$name", ({ open }) => {
  test("the largest runs come first, with parts that add up, and a query narrows them", async () => {
    const store = await open();
    for (const id of ["logs", "events", "small"]) await store.saveRun(aRun(id));
    await store.saveRun(aRun("state", { status: "failed", pad: "x".repeat(5000) }));
    await store.writeOutput("logs", "short", "x".repeat(1000));
    await store.writeOutput("logs", "long", "x".repeat(20_000));
    await store.appendEvents("events", [{ pad: "x".repeat(10_000) }]);
    const largest = await store.getLargestRuns();
    expect(largest.map(({ run, parts }) => [run.runId, ...parts.map(({ kind, name }) => name ?? kind)])).toEqual([
      ["logs", "long", "short", "state"],
      ["events", "events", "state"],
      ["state", "state"],
      ["small", "state"],
    ]);
    const total = (items) => items.reduce((sum, { bytes }) => sum + bytes, 0);
    for (const { bytes, parts } of largest) expect(total(parts)).toBe(bytes);
    expect(total(largest)).toBe(total(await store.getUsage()));
    expect(await store.getLargestRuns({ status: "completed", limit: 2 })).toEqual(largest.slice(0, 2));
    expect(await store.getLargestRuns({ status: "failed" })).toEqual([largest[2]]);
  });
});

test("a run's workspaces are listed, and count among its parts with its scratch", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("job", { status: "running" }));
  expect(await store.listWorkspaces("job")).toEqual([]);
  const notes = await store.workspaceDir("job", "notes");
  put(path.join(notes, "deep", "file"), "x".repeat(3000));
  put(path.join(await store.scratchDir("job"), "file"), "x".repeat(2000));
  expect(await store.listWorkspaces("job")).toEqual([{ name: "notes", path: notes }]);
  expect(await codeOf(() => store.listWorkspaces("absent"))).toBe("RUN_NOT_FOUND");
  expect((await store.getLargestRuns())[0].parts).toMatchObject([
    { kind: "workspace", name: "notes", bytes: 3000 },
    { kind: "scratch", bytes: 2000 },
    { kind: "state" },
  ]);
});
