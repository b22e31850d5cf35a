import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { withLock } from "../../src/index.js";
import { until } from "../support/children.js";
import { aRun, backdate, DAY, put } from "../support/kit.js";
import { asyncStore, collect } from "../support/stores.js";
import { aProject, theSample } from "./kit.js";

test("doctor names what is wrong, --fix repairs what it can, and a damaged run goes only by force", async () => {
  const { store, run, json } = await aProject("job");
  put(store.at("flow", "broken.json"), "{");
  backdate(put(store.at("flow", "job.json.lock"), ""), DAY);
  const looked = await run("doctor");
  expect(looked.code).toBe(1);
  expect(looked.stdout).toMatch(
    /^STALE_LOCK .*job\.json\.lock.*\nDAMAGED_RUN .*broken\.json.*\n2 problems.* repairs 1/,
  );
  expect((await json("doctor --fix")).problems.map(({ repaired }) => repaired)).toEqual([true, false]);
  expect((await run("rm broken")).code).toBe(1);
  expect((await run("rm broken --force")).code).toBe(0);
  expect((await store.verify()).problems.map(({ code }) => code)).toEqual(["SET_ASIDE"]);
});

test("copy backs up taskflow's store, reports a damaged run, and has nothing to do the second time", async () => {
  const { top, store, run, json } = await theSample();
  put(store.at("release-notes", "broken.json"), "{");
  const first = await run("copy ../backup");
  expect(first).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/^not copied +broken: the run file .*\n(left out .*\n){2}Copied 9 runs/),
  });
  expect(await json("copy .. ../backup")).toMatchObject({ copied: 0, unchanged: 9 });
  const trace = path.join("release-notes", "release-notes-my34y1du-266b86.trace.jsonl");
  expect(fs.readFileSync(path.join(top, "backup", trace))).toEqual(fs.readFileSync(store.at(trace)));
});

test("a copy that is killed is finished by the next, with an output past the default limit", async () => {
  const { top, store, begin, run } = await aProject();
  const from = await asyncStore(store.dir, { outputs: { maxOutputBytes: 0 } });
  const events = Array.from({ length: 40 }, (_, n) => ({ n, text: "x".repeat(200_000) }));
  await from.saveRun(aRun("job"));
  await from.appendEvents("job", events);
  await from.writeOutput("job", "big", Buffer.alloc(9_000_000, 1));
  const backup = await asyncStore(path.join(top, "backup"));
  const { child, result } = begin("copy ../backup");
  await until(() => fs.existsSync(backup.at("flow", "job.trace.jsonl")));
  child.kill("SIGKILL");
  await result;
  expect((await run("copy ../backup")).code).toBe(0);
  expect((await collect(backup.readEvents("job"))).map(({ event }) => event.n)).toEqual(events.map(({ n }) => n));
  expect(await backup.listOutputs("job")).toEqual([{ name: "big", bytes: 9_000_000 }]);
});

test("copy waits for a run that is locked in the target", async () => {
  const { top, begin } = await aProject("locked", "free");
  const backup = await asyncStore(path.join(top, "backup"));
  await backup.saveRun(aRun("locked", { updatedAt: 1 }), { keepUpdatedAt: true });
  const { result } = await withLock(backup.at("flow", "locked.json.lock"), async () => {
    const copying = begin("copy ../backup");
    await until(() => fs.existsSync(backup.at("flow", "free.json")));
    return copying;
  });
  expect(await result).toMatchObject({ code: 0, stdout: expect.stringContaining("Copied 2 runs") });
});

test("copy refuses a missing source, and a target that holds other files", async () => {
  const { top, run } = await aProject("job");
  put(path.join(top, "papers", "letter.txt"), "Dear");
  expect((await run("copy ../absent ../backup")).code).toBe(5);
  expect((await run("copy ../papers")).code).toBe(2);
  expect(fs.readdirSync(top).sort()).toEqual([".pi", "papers", "src"]);
  expect(fs.readdirSync(path.join(top, "papers"))).toEqual(["letter.txt"]);
});

test("copy takes ids or filters, and moves or overwrites when it is told to", async () => {
  const { top, store, run, json, ids } = await aProject("job-266b86", "job-gamma", aRun("bad", { status: "failed" }));
  const backup = await asyncStore(path.join(top, "backup"));
  expect(await json("copy .. ../backup job-266b86")).toMatchObject({ copied: 1 });
  expect(await json("copy ../backup --status failed,queued --move")).toMatchObject({ moved: ["bad"] });
  expect([await ids(), await backup.countRuns()]).toEqual([["job-266b86", "job-gamma"], 2]);
  await store.saveRun(aRun("job-266b86", { spoilt: true }));
  expect((await run("copy ../backup .. job-266b86")).stdout).toMatch(/without --overwrite.*: job-266b86\n/);
  await run("copy ../backup .. job-266b86 --overwrite");
  expect(await store.loadRun("job-266b86")).toEqual(await backup.loadRun("job-266b86"));
  expect(await run("copy ../backup 266b86")).toMatchObject({ code: 2, stderr: expect.stringContaining("--id 266b86") });
  expect((await run("copy ../backup --id bad --flow flow")).code).toBe(2);
  expect(fs.readdirSync(path.join(top, "src"))).toEqual([]);
});

test("copy names the workspaces that it leaves out, and a move keeps their runs", async () => {
  const { store, run, ids } = await aProject("job");
  await store.workspaceDir("job", "build");
  expect((await run("copy ../backup")).stdout).toMatch(/^left out +job: the workspace "build" at .*\nCopied 1 run/);
  expect(await run("copy ../backup --move")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("not moved  job"),
  });
  expect(await ids()).toEqual(["job"]);
});

test("a prune into an archive is undone by a copy, and its dry run makes no archive", async () => {
  const { top, store, run, ids } = await aProject(aRun("old", { updatedAt: 5e11 }), "new");
  await store.writeOutput("old", "log", "text");
  const line = "prune --max-keep 1 --archive ../archive";
  expect((await run(`${line} --dry-run`)).stdout).toBe("would archive  old\n");
  expect(fs.existsSync(path.join(top, "archive"))).toBe(false);
  expect((await run(`${line} --yes`)).stdout).toBe("archived  old\n");
  expect(await ids()).toEqual(["new"]);
  await run("copy ../archive .. old");
  expect((await store.readOutput("old", "log")).text).toBe("text");
});
