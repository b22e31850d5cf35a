import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { prepareToWrite } from "../../src/file/context.ts";
import { client, ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "../sim/every-step.js";
import { simulate } from "../sim/index.js";
import { saveRun } from "../sim/operations.js";
import { git, newRepository, ownAgentDir } from "../support/children.js";
import { aRun, put, tempDir } from "../support/kit.js";
import { failing } from "../support/project.js";
import { asyncStore, idsOf, syncStore } from "../support/stores.js";

function staged(repo) {
  git(repo, "add", "-A");
  return git(repo, "ls-files", "runs").split("\n").filter(Boolean);
}

/** A store in a folder that was there before. */
async function storeIn(repo) {
  ownAgentDir();
  fs.mkdirSync(path.join(repo, "runs"), { recursive: true });
  return asyncStore(path.join(repo, "runs"));
}

test("git sees nothing of a folder that the store has created", async () => {
  const repo = newRepository();
  const store = await asyncStore(path.join(repo, "runs"));
  await store.setRetention({ maxKeep: 10 });
  await store.enqueue({ runId: "job", flowName: "flow" });
  await store.appendEvents("job", [{}]);
  expect([staged(repo), git(repo, "status", "--porcelain")]).toEqual([[], ""]);
  git(repo, "clean", "-fdq");
  expect(idsOf(await store.listRuns())).toEqual(["job"]);
});

test("a new folder that cannot be ignored gets no run until it can", () => {
  const repo = newRepository();
  const store = syncStore(path.join(repo, "runs"));
  const mend = failing("openSync", "ENOSPC", /\.gitignore/);
  expect(() => store.saveRun(aRun("job"))).toThrow(expect.objectContaining({ code: "DISK_FULL" }));
  mend();
  store.saveRun(aRun("job"));
  expect(staged(repo)).toEqual([]);
});

test.for(Object.entries(ENDINGS))(
  "a new store is ignored whole despite %s at any step of its creation",
  ([, ending]) => {
    function begin(world) {
      const { process, store } = client(world);
      return process.start(prepareToWrite(store));
    }
    function check(world) {
      const { process, store } = client(world);
      process.run(saveRun(store, aRun("job")));
      expect(world.disk.text(`${ROOT}/.gitignore`).split("\n")).toContain("*");
    }
    atEveryStep({}, ending, { begin, check });
  },
);

test("git sees the run files of a store that the drop-in has created", () =>
  simulate({}, (world) => {
    const { process, store } = client(world, "drop-in");
    process.run(saveRun(store, aRun("job")));
    expect(world.disk.text(`${ROOT}/.gitignore`).split("\n")).not.toContain("*");
  }));

test("in an existing folder git stages run files, traces and the policy, and a clone of them is a store", async () => {
  const repo = newRepository();
  const store = await storeIn(repo);
  await store.setRetention({ maxKeep: 10 });
  await (await store.claimRun("job", { create: { flowName: "flow" } })).checkpoint({ n: 1 });
  await store.saveRun(aRun("other", { flowName: "ws" }));
  await store.writeOutput("job", "env", "TOKEN=example");
  await store.appendEvents("job", [{}]);
  await store.requestCancel("job");
  await store.workspaceDir("job", "edit", { worktreeOf: repo });
  put(path.join(await store.scratchDir("job"), "temp.json"), "x");
  put(path.join(await store.workspaceDir("job", "plain"), "config.jsonc"), "x");
  expect((await store.verify({ repair: true })).problems).toEqual([]);
  const transient = ["lock", "lock.stolen", "lock.steal.0123456789abcdef", "lock.stale.7.ab", "lock.7.ab.tmp"];
  for (const suffix of transient) put(store.at("flow", `gone.json.${suffix}`), "x");
  for (const name of ["index.json", "ctx/job/a.json", ".runstore/later/a.json"]) put(store.at(name), "[]");

  const wanted = [".runstore/config.jsonc", "flow/job.json", "flow/job.trace.jsonl", "ws/other.json"];
  expect(staged(repo)).toEqual(wanted.map((name) => `runs/${name}`));
  git(repo, "commit", "--quiet", "-m", "runs");
  const clone = tempDir();
  git(clone, "clone", "--quiet", repo, ".");
  const cloned = await storeIn(clone);
  await cloned.writeOutput("other", "log", "x");
  expect(idsOf(await cloned.listRuns())).toEqual(["other", "job"]);
  expect(git(clone, "status", "--porcelain")).toBe("");
});

test("the project's own patterns still hold", async () => {
  const repo = newRepository({ ".gitignore": "runs/**/*.json\n" });
  await (await storeIn(repo)).saveRun(aRun("job"));
  expect(staged(repo)).toEqual([]);
});

test.each([
  ["no .gitignore", () => undefined],
  ["the empty one that a crash leaves", (runs) => put(path.join(runs, ".runstore", ".gitignore"), "")],
])("a store with %s is covered by its next write", async (_, prepare) => {
  const repo = newRepository();
  fs.cpSync(new URL("../fixtures/format-1", import.meta.url), path.join(repo, "runs"), { recursive: true });
  fs.utimesSync(path.join(repo, "runs/.runstore/live/killed-1.claim"), 0, 0);
  prepare(path.join(repo, "runs"));
  await (await storeIn(repo)).saveRun(aRun("job"));
  expect(staged(repo).filter((name) => /\.runstore|ws\/|index/.test(name))).toEqual(["runs/.runstore/config.jsonc"]);
});

test("a .gitignore of the user's is left alone, and workspaces stay out all the same", async () => {
  const repo = newRepository({ "runs/.gitignore": "index.json\n" });
  const store = await storeIn(repo);
  await store.saveRun(aRun("job"));
  await store.workspaceDir("job", "edit", { worktreeOf: repo });
  expect(staged(repo)).toEqual(["runs/.gitignore", "runs/flow/job.json"]);
  expect(fs.readFileSync(store.at(".gitignore"), "utf8")).toBe("index.json\n");
  expect((await store.verify()).problems).toEqual([]);
});

test("a .gitignore that cannot be written fails no save, and comes back after `git clean`", () => {
  const repo = newRepository();
  fs.mkdirSync(path.join(repo, "runs"));
  const store = syncStore(path.join(repo, "runs"));
  const mend = failing("openSync", "ENOSPC", /\.gitignore$/);
  store.saveRun(aRun("job"));
  mend();
  for (const _ of ["after the failure", "after the cleaning"]) {
    store.writeOutput("job", "log", "x");
    expect(staged(repo)).toEqual(["runs/flow/job.json"]);
    git(repo, "clean", "-fdxq");
  }
});

test("a process looks for the files once, however often it saves", () => {
  simulate({}, (world) => {
    const [first, second] = [client(world), client(world)];
    first.process.run(saveRun(first.store, aRun("a")));
    const looks = [];
    world.watch(({ call }) => String(call.args[0]).endsWith(".gitignore") && looks.push([call.name, call.args[0]]));
    for (const id of ["a", "b", "b"]) second.process.run(saveRun(second.store, aRun(id)));
    expect(looks).toEqual([["lstat", `${ROOT}/.runstore/.gitignore`]]);
  });
});
