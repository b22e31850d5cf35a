import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import stringWidth from "string-width";
import { expect, test } from "vitest";
import { aRun, DAY, MINUTE, put, tempDir } from "../support/kit.js";
import { aProject, ESCAPE, theSample } from "./kit.js";

const idsIn = (runs) => runs.map(({ runId }) => runId);

function snapshot(dir) {
  const names = fs.readdirSync(dir, { recursive: true }).sort();
  return ["", ...names].map((name) => [name, fs.statSync(path.join(dir, name)).mtimeMs]);
}

test("the commands that look read taskflow's store from a folder below it, and write nothing", async () => {
  const { top, run, json } = await theSample();
  const before = snapshot(top);
  expect(await json("LS")).toHaveLength(9);
  expect((await run("show 266B86")).stdout).toMatch(
    /^collect +done +1ms +█+\ndraft +failed +1ms {20,}█+ +the step failed$/m,
  );
  expect((await run("cat 08256e collect")).stdout).toBe("Done: List the merged changes for 1.0");
  expect((await run("events 266b86 --tail 1")).stdout).toMatch(
    /^2026-12-25 15:18:34.631 +phase-end +phaseId=draft .*\n$/,
  );
  expect(await json("stats --flow Release-Notes --status completed")).toMatchObject({ runs: 3, groups: [{ runs: 3 }] });
  expect((await json("prune --max-keep 1 --dry-run")).removed).toHaveLength(5);
  expect((await json("rm 266b86 --dry-run")).removed).toEqual(["release-notes-my34y1du-266b86"]);
  expect(snapshot(top)).toEqual(before);
});

test("ls applies every filter", async () => {
  const now = Date.now();
  const wanted = { flowName: "deploy", status: "failed", labels: { env: "prod" }, updatedAt: now - 30 * MINUTE };
  const others = [
    { flowName: "x" },
    { status: "paused" },
    { labels: {} },
    { updatedAt: now - DAY },
    { updatedAt: now },
  ];
  const { json } = await aProject(
    aRun("hit", wanted),
    ...others.map((other, n) => aRun(`miss${n}`, { ...wanted, ...other })),
  );
  expect(
    idsIn(await json("ls --flow deploy --STATUS Failed,blocked --label env=prod --since 2h --until 5min")),
  ).toEqual(["hit"]);
  expect(idsIn(await json("ls --limit 1"))).toEqual(["miss4"]);
});

test("columns line up with Chinese names and emoji, and fit a narrow terminal without cutting an id", async () => {
  const flows = ["plain", "翻译文档", "🚀 ship", "👩‍👩‍👧 é", "长".repeat(60)];
  const { run } = await aProject(...flows.map((flowName, n) => aRun(`a-rather-long-id-${n}`, { flowName })));
  const { stdout } = await run("ls", { terminal: true, env: { NO_COLOR: "1", COLUMNS: "70" } });
  const lines = stdout.trimEnd().split("\n");
  expect(new Set(lines.map((line) => stringWidth(line.split(/completed|STATUS/)[0]))).size).toBe(1);
  expect(Math.max(...lines.map((line) => stringWidth(line)))).toBeLessThanOrEqual(70);
  expect(stdout.match(/a-rather-long-id-\d/g)).toHaveLength(5);
  expect(stdout).not.toContain(ESCAPE);
  expect((await run("ls", { terminal: true })).stdout).toContain(`${ESCAPE}[32mcompleted`);
});

test("no text of a run's reaches a terminal as a control sequence", async () => {
  const evil = `${ESCAPE}]0;title\u0007\u009b2J\r\u202e!`;
  const phases = { [evil]: { status: evil, error: evil } };
  const { store, run } = await aProject(aRun("job", { flowName: evil, error: evil, labels: { [evil]: evil }, phases }));
  await store.writeOutput("job", "log", `${ESCAPE}[31mred${ESCAPE}[0m\r\n${evil}`);
  await store.appendEvents("job", [{ kind: evil, [evil]: { evil } }]);
  await store.enqueue({ runId: "asks", flowName: "flow", [evil]: evil }, { key: evil, group: evil });
  await (await store.claimNext()).requeue({ error: evil });
  await (await store.claimNext()).suspend({ message: evil });
  await store.sendMessage("asks", `${evil}2`, evil);
  const newer = ["show asks", "search title", "cat job --follow"];
  for (const line of ["ls", "show job", "show job --json", "events job", "stats", "wait job", "cat job", ...newer]) {
    const { stdout } = await run(line, { terminal: true, env: { NO_COLOR: "1", COLUMNS: "400" } });
    expect(stdout).toContain("\\u001b]0;title");
    expect(stdout.replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
    if (line === "cat job") expect(stdout).toMatch(/^red\n/);
  }
});

test("cat gives a pipe the exact bytes, and ends quietly when the pipe is closed", async () => {
  const { store, run, json, begin } = await aProject("job");
  const bytes = Buffer.alloc(3_000_000, Buffer.from([0, 27, 255, 10]));
  await store.writeOutput("job", "data", bytes);
  await store.writeOutput("job", "log", "one\ntwo\nthree\n");
  expect((await run("cat job data")).bytes.equals(bytes)).toBe(true);
  expect(await json("cat job LOG --tail 2")).toEqual({ runId: "job", name: "log", text: "two\nthree\n" });
  const { child, result } = begin("cat job data");
  await once(child.stdout, "data");
  child.stdout.destroy();
  expect(await result).toMatchObject({ code: 0, stderr: "" });
});

test("a whole id wins over a part of one, and a part that two runs have is refused with both", async () => {
  const { run, json } = await aProject("job-1", "job-10");
  expect((await json("show job-1")).run.runId).toBe("job-1");
  expect(await run("show job")).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining("  job-10\n") });
});

test.each([
  ["show absent", 5, 'no run has "absent" in its id'],
  ["show broken", 6, "broken.json"],
  ["cat job log", 5, "has no outputs"],
  ["statss", 2, "Did you mean stats?"],
  ["ls --since 03/04/2026", 2, "2026-04-03 or 2026-03-04"],
  ["ls --dir absent", 5, "there is no store at"],
  ["ls --dir .", 2, "is not a store"],
  ["ls --dir postgres://me:s3cret@db/app", 2, "--url"],
  ["ls --ulr=postgres://me:s3cret@db/app", 2, "unknown option"],
])("`%s` exits with %i, and names the cause on stderr without a stack", async (line, code, cause) => {
  const { top, store, run } = await aProject("job");
  put(store.at("flow", "broken.json"), "{");
  put(path.join(top, "src", "package.json"), {});
  const result = await run(line);
  expect(result).toMatchObject({ code, stdout: "", stderr: expect.stringContaining(cause) });
  expect(result.stderr).not.toMatch(/^\s+at |s3cret/m);
});

test("with --json an error is JSON too", async () => {
  const { run } = await aProject();
  expect(JSON.parse((await run("show absent --json")).stderr).error.code).toBe("RUN_NOT_FOUND");
});

test("outside a project it takes --dir or RUNSTORE_DIR, and says so", async () => {
  const [{ top, store, run }, cwd] = [await aProject("job"), tempDir()];
  expect(await run("ls", { cwd })).toMatchObject({ code: 5, stderr: expect.stringContaining("--dir") });
  expect((await run(["ls", "--dir", top], { cwd, env: { RUNSTORE_URL: "unused" } })).stdout).toContain("job");
  expect((await run("ls", { cwd, env: { RUNSTORE_DIR: store.dir } })).stdout).toContain("job");
});

test("an empty RUNSTORE_DIR, RUNSTORE_URL or RUNSTORE_SCHEMA counts as not set", async () => {
  const { run } = await aProject("job");
  const env = { RUNSTORE_DIR: "", RUNSTORE_URL: "", RUNSTORE_SCHEMA: "" };
  expect(await run("ls", { env })).toMatchObject({ code: 0, stdout: expect.stringContaining("job") });
});
