import fs from "node:fs";
import { expect, test } from "vitest";
import { listRuns, loadRun, saveRun } from "../../src/taskflow/index.js";
import { aProject, KEEP_ALL } from "../support/project.js";
import { asyncStore } from "../support/stores.js";

const args = { at: new Date(0), seen: new Map([["a", 1]]), cost: NaN, raw: Buffer.of(1) };

test("the drop-in stores what JSON.stringify gives, as taskflow does", () => {
  const { cwd, inRuns, state } = aProject();
  const run = state("job", { args: { ...args, pattern: /x/ } });
  saveRun(run, KEEP_ALL);
  const { updatedAt } = loadRun(cwd, "job");
  expect(fs.readFileSync(inRuns("flow", "job.json"), "utf8")).toBe(JSON.stringify({ ...run, updatedAt }, null, 2));
  expect(() => saveRun(state("job", { args: { count: 1n } }))).toThrow("args.count is a BigInt");
});

test.each(["file", "checkpoint"])(
  "it reads typed values in a %s as JSON, and saving them loses nothing",
  async (where) => {
    const { cwd, inRuns, state } = aProject();
    const store = await asyncStore(inRuns());
    const live = await store.claimRun("job", { create: state("job") });
    await (where === "file" ? live.finish("paused", { args }) : live.checkpoint({ args }));
    const run = loadRun(cwd, "job");
    expect(run.args).toEqual({ at: "1970-01-01T00:00:00.000Z", seen: [["a", 1]], cost: "NaN", raw: "AQ==" });
    expect(listRuns(cwd)).toEqual([run]);

    await live.release();
    saveRun({ ...run, args: { ...run.args, at: "by hand" } }, KEEP_ALL);
    expect((await store.loadRun("job")).args).toEqual({ ...args, at: "by hand" });
  },
);
