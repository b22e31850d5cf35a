// File times move in ticks and inodes are reused at once, so quick writes can leave files that look alike.

import { expect, test } from "vitest";
import { stampOf } from "../../src/file/fs/read.ts";
import { sys } from "../../src/file/sys/op.ts";
import { World } from "../sim/index.js";
import { listRuns, saveRun } from "../sim/operations.js";
import { client, compact, ROOT } from "./store-kit.js";

const version = (store, status) => saveRun(store, { runId: "a", flowName: "f", status, createdAt: 1 });

test("versions of a run that are saved within one tick have different stamps", () => {
  const world = new World({ tickMs: 1000 });
  const { process, store } = client(world);
  const stamps = Array.from({ length: 6 }, () => {
    process.run(version(store, "failed"));
    return stampOf(process.run(sys.lstat(`${ROOT}/f/a.json`)));
  });
  expect(new Set(stamps).size).toBe(6);
});

test("a save that was killed before it confirmed is listed, although its file looks like the one before", () => {
  const world = new World({ tickMs: 1000, zeroInodes: true });
  const { process, store } = client(world, "async", { durable: false });
  process.run(version(store, "failed"));
  const saving = process.start(version(store, "paused"));
  saving.runUntil(({ name }) => name === "rename");
  saving.step();
  process.kill();
  expect(world.run(listRuns(client(world).store)).runs).toMatchObject([{ status: "paused" }]);
});

test("an open reader notices a new journal and a new checkpoint that look like the ones that it has read", () => {
  const world = new World({ tickMs: 1000, zeroInodes: true });
  const [writer, reader] = [client(world), client(world)];
  for (const status of ["failed", "paused", "failed"]) {
    writer.process.run(version(writer.store, status));
    writer.process.run(compact(writer.store));
    expect(reader.process.run(listRuns(reader.store)).runs).toMatchObject([{ status }]);
  }
});
