// A command that changes something does what was typed, or refuses.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { aRun, DAY } from "../support/kit.js";
import { aProject } from "./kit.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });

/** Runs a command that must change nothing, and returns its result. */
async function refused({ top, store, run }, line, options) {
  const state = async () => [
    await store.listRuns(),
    await store.listMessages("job-10"),
    await store.getRetention(),
    fs.readdirSync(path.join(top, "src")),
  ];
  const before = await state();
  const result = await run(line, options);
  expect(await state()).toEqual(before);
  return result;
}

test("no change takes a part of an id for a run, unless someone at a terminal agrees", async () => {
  const project = await aProject(aRun("job-10", { status: "failed" }), aRun("child", { parentRunId: "job-10" }));
  const lines = ["rm job-1 --yes", "rm JOB-10", "rm --parent job-1 --yes", "retry job-1", "cancel job-1 --tree"];
  for (const line of [...lines, "send job-1 go", "pin job-1", "copy backup --id job-1 --move"]) {
    expect(await refused(project, line), line).toMatchObject({ code: 5, stderr: expect.stringContaining("job-10") });
  }
  expect((await refused(project, "rm job-1 --yes", { terminal: true, input: "y\n" })).code).toBe(5);
  expect((await refused(project, "rm job-1", { terminal: true, input: "\n" })).code).toBe(1);
  expect((await project.run("rm job-1", { terminal: true, input: "y\n" })).stderr).toContain("Go ahead with job-10?");
  expect(await project.ids()).toEqual(["child"]);
});

test.each([
  ["rm --flow other --flow flow --yes", "cannot both hold"],
  ["rm --parent job-10 --no-parent --yes", "cannot both hold"],
  ["--dir nowhere rm job-10 --dir ..", "cannot both hold"],
  ["prune --max-keep 1 --yes --archive --dry-run", "needs a value"],
  ["prune --max-keep 1 --yes --to-schema cold", "needs --archive"],
  ["prune --max-keep 1 --yes --archive cold --to-schema cold", "belongs to a database"],
  ["prune --max-size 1B --min-keep 5 --yes", "only from --max-age"],
  ["recover --older-than never", "length of time"],
  ["retry --until 6m --yes", "minutes or months"],
  ['send job-10 go {"id":12345678901234567890}', "exactly"],
])("`%s` is refused", async (line, cause) => {
  const project = await aProject(aRun("job-10", { status: "failed", updatedAt: Date.now() - DAY }), "newer");
  expect(await refused(project, line)).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
});

test("an option may be repeated with one value, and a value keeps its letter case", async () => {
  const { json } = await aProject(aRun("a", { flowName: "--Odd" }), "b");
  expect(await json("LS --FLOW --Odd --flow --Odd")).toMatchObject([{ runId: "a" }]);
});

test("retry by filter says which cancelled runs it leaves, and takes them if they are named", async () => {
  const { store, json } = await aProject(aRun("broken", { status: "failed" }));
  await store.enqueue(job("unwanted"));
  await store.cancelRun("unwanted");
  expect(await json("retry --status failed --yes")).toMatchObject({
    queued: ["broken"],
    kept: [{ runId: "unwanted" }],
  });
  expect(await json("retry --status cancelled --yes")).toMatchObject({ queued: ["unwanted"], kept: [] });
});

test("rm by filter takes an unfinished parent's child only together with that parent", async () => {
  const child = aRun("child", { status: "failed", parentRunId: "parent", updatedAt: Date.now() - DAY });
  const { json } = await aProject(child, aRun("parent", { status: "paused" }));
  expect(await json("rm --status failed --force --yes")).toMatchObject({ removed: [], kept: [{ reason: "in-use" }] });
  for (const flag of ["--dry-run", "--yes"]) {
    expect(await json(`rm --flow flow ${flag}`)).toMatchObject({ removed: ["parent", "child"], kept: [] });
  }
});

test("a JSON listing that the default limit has cut says so", async () => {
  const { run } = await aProject(...Array.from({ length: 51 }, (_, n) => `run-${n}`));
  for (const line of ["ls", "search flow"]) {
    expect(JSON.parse((await run(`${line} --json`)).stderr).warning.code).toBe("MORE_RUNS");
    expect((await run(`${line} --json --limit all`)).stderr).toBe("");
  }
});
