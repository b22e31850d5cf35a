// An operator's questions: why did it fail, what is stuck, what belongs together, where was that, what did it cost.
import { expect, test } from "vitest";
import { sleeper } from "../support/children.js";
import { aRun, DAY, MINUTE } from "../support/kit.js";
import { aProject } from "./kit.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });
const idsIn = (runs) => runs.map(({ runId }) => runId);
const firstWords = (text) =>
  text
    .trimEnd()
    .split("\n")
    .slice(1)
    .map((line) => line.split(/(?<=\w) {2}/)[0]);

test("ls gives the error, the substatus, the due time and the attempt, and selects by substatus", async () => {
  const phases = { build: { status: "failed", error: "no compiler" } };
  const { store, run, json } = await aProject(
    aRun("broke", { status: "failed", error: "disk\nfull" }),
    aRun("taskflow", { status: "failed", phases }),
    aRun("resting", { status: "paused" }),
  );
  for (const id of ["again", "asks"]) await store.enqueue(job(id));
  await (await store.claimNext()).requeue({ error: "rate limited", runAt: Date.now() + 150 * MINUTE });
  await (await store.claimNext()).suspend({ message: "approval" });
  const { stdout } = await run("ls");
  expect(stdout).toMatch(/^broke .* failed .* disk full$/m);
  expect(stdout).toMatch(/^taskflow .* build: no compiler$/m);
  expect(stdout).toMatch(/^again .* queued .* due in 2h, attempt 2: rate limited$/m);
  expect(stdout).toMatch(/^asks .* waiting .* for "approval"$/m);
  expect(idsIn(await json("ls --status Queued,failed")).sort()).toEqual(["again", "broke", "taskflow"]);
  expect(idsIn(await json("ls --status paused"))).toEqual(["again", "resting"]);
});

test("ls marks a dead owner, a missing one and an overdue run, and no other", async () => {
  const worker = await sleeper();
  await worker.end();
  const { store, run, json } = await aProject(
    aRun("dead", { status: "running", detached: true, pid: worker.pid, updatedAt: 1 }),
    aRun("restored", { status: "running" }),
  );
  await store.claimRun("alive", { create: { flowName: "flow" } });
  await store.enqueue(job("late"), { runAt: Date.now() - 150 * MINUTE });
  await store.enqueue(job("soon"), { runAt: Date.now() + DAY });
  const marks = (await json("ls --stuck")).map(({ runId, stuck }) => [runId, stuck]);
  expect(Object.fromEntries(marks)).toEqual({ dead: "owner dead", restored: "no owner", late: "overdue" });
  expect((await run("ls")).stdout).toMatch(
    /^late .* overdue by 2h\n(.*\n)*restored .* no owner\ndead .* owner dead\n/m,
  );
});

test("ls --tree puts children below their parents, sums up a fan-out, and survives a circle", async () => {
  const child = (id, parentRunId, updatedAt, more) => aRun(id, { parentRunId, updatedAt, ...more });
  const items = Array.from({ length: 14 }, (_, n) =>
    child(`item-${n}`, "fan", 20 + n, n === 13 && { status: "failed" }),
  );
  const { run, json } = await aProject(
    ...[aRun("top", { updatedAt: 10 }), child("one", "top", 11), child("two", "top", 12), child("leaf", "one", 13)],
    ...[child("ping", "pong", 1), child("pong", "ping", 2), aRun("fan", { updatedAt: 19 }), ...items],
  );
  expect(idsIn(await json("ls --parent top"))).toEqual(["two", "one"]);
  expect(firstWords((await run("ls --tree --parent top")).stdout)).toEqual(["top", "├ one", "│ └ leaf", "└ two"]);
  expect((await run("ls --tree")).stdout).toMatch(/^├ item-13 .*\n└ 4 more: 4 completed\ntop /m);
  expect(await json("ls --tree")).toHaveLength(21);
  expect(await json("ls --tree --status failed")).toMatchObject([
    { runId: "fan", depth: 0 },
    { runId: "item-13", depth: 1 },
  ]);
});

test("show gives attempts, own fields, a pending cancel, unread messages and workspaces", async () => {
  const { store, run } = await aProject();
  await store.enqueue(job("job", { repo: "acme/api" }), { priority: 2, maxAttempts: 5 });
  await (await store.claimNext()).requeue({ error: "socket hang up", add: { tokens: 1200 } });
  await store.claimNext();
  await store.sendMessage("job", "comment", { by: "ci" });
  await store.workspaceDir("job", "build");
  await store.requestCancel("job", "wrong branch");
  const { stdout } = await run("show job");
  for (const line of [
    /^Attempt +2 of 5$/m,
    /^Queue +priority=2$/m,
    /^Failures +attempt 1, .*: socket hang up$/m,
    /^Cancel +requested.* pending: wrong branch$/m,
    /^Unread +comment, .*: {"by":"ci"}$/m,
    /^Metrics +tokens=1,200$/m,
    /^Workspaces +build: .*build$/m,
    /^Fields +repo: acme\/api$/m,
  ]) {
    expect(stdout).toMatch(line);
  }
});

test("show condenses hundreds of phases to the failed and the slow, unless it is asked for all", async () => {
  const phase = (n) => [`p${n}`, { status: n === 7 ? "failed" : "done", startedAt: 0, endedAt: n }];
  const { run } = await aProject(aRun("job", { phases: Object.fromEntries([...Array(300).keys()].map(phase)) }));
  const { stdout } = await run("show job");
  expect(stdout.match(/^p\d+/gm)).toEqual(["p7", ...Array.from({ length: 10 }, (_, n) => `p${290 + n}`)]);
  expect(stdout).toContain("289 more phases (289 done)");
  expect((await run("show job --all")).stdout.match(/^p\d+/gm)).toHaveLength(300);
});

test("search takes plain text and the filters of ls, and exits with 1 if no run has it", async () => {
  const { run, json } = await aProject(
    aRun("older", { status: "failed", error: "hit its (Time)out", updatedAt: 1 }),
    aRun("newer", { notes: ["a (time)out again"] }),
  );
  expect((await run("search (TIME)out")).stdout).toMatch(
    /^newer .* notes\[0\]: a \(time\)out again\nolder .* error: hit/,
  );
  expect(await json("search its (time) --status failed,queued")).toMatchObject([{ run: { runId: "older" } }]);
  expect(await run("search t.me")).toMatchObject({ code: 1, stdout: "" });
});

test("cat --follow waits for an output, says what was cut, and ends with the run", async () => {
  const { store, begin, run } = await aProject();
  const live = await store.claimRun("job", { create: { flowName: "flow" } });
  const { shows, result } = begin("cat job log --follow");
  await shows("Waiting for job");
  await store.appendOutput("job", "log", "one\n");
  await shows("one\n");
  await store.appendOutput("job", "log", "two\n");
  await live.finish("failed");
  expect(await result).toMatchObject({ code: 0, stdout: "one\ntwo\n" });
  await store.appendOutput("job", "long", Buffer.alloc(9_000_000, "x"));
  expect((await run("cat job long -f")).stderr).toMatch(/^\[[\d,]+ bytes were cut from long/);
  expect((await run("cat job absent -f")).code).toBe(5);
});

test("stats sums metrics by flow and by day, and ranks runs by size or by a metric", async () => {
  const at = (day) => ({ updatedAt: Date.UTC(2026, 2, day, 12) });
  const { store, run, json } = await aProject(
    aRun("a", at(1)),
    aRun("b", at(3)),
    aRun("c", { ...at(3), flowName: "x" }),
  );
  for (const [id, usd] of Object.entries({ a: 0.25, b: 0.75, c: 0.25 })) {
    await store.updateRun(id, (same) => same, { keepUpdatedAt: true, add: { usd } });
  }
  await store.writeOutput("a", "trace.har", Buffer.alloc(2_000_000));
  expect((await run("stats --by day")).stdout).toMatch(
    /^2026-03-01 +1 +0\.25 {2}█{8}\n2026-03-02 +0\n2026-03-03 +2 +1\.00 {2}█{30}\ntotal +3 +1\.25\n/m,
  );
  expect((await json("stats --by day", { env: { TZ: "Pacific/Kiritimati" } })).groups[0].day).toBe("2026-03-02");
  expect((await run("stats --by run -n 1")).stdout).toMatch(/\na .* 2\.0 MB +trace\.har 2\.0 MB\n$/);
  expect(firstWords((await run("stats --by run --metric USD -n 1")).stdout)).toEqual(["b"]);
  expect(await run("stats --metric eur")).toMatchObject({ code: 2, stderr: expect.stringContaining("They have: usd") });
  await store.updateRun("b", (same) => ({ ...same, pinned: true }));
  expect((await json("stats --by day --until 2026-03-04")).groups.at(-1)).toMatchObject({
    runs: 1,
    metrics: { usd: 1 },
  });
  for (const by of ["flow", "day"]) expect((await json(`stats --by ${by} --since 1h`)).metrics).toBeUndefined();
  expect(firstWords((await run("stats --by run --metric usd --until 2026-03-04 -n 1")).stdout)).toEqual(["b"]);
  await store.enqueue(job("next"));
  expect((await run("stats")).stdout).toMatch(/^flow +completed +2 .* 1\.00\nflow +paused \(1 queued\) /m);
  expect(await json("stats --flow flow")).toMatchObject({ runs: 3, metrics: { usd: 1 } });
});
