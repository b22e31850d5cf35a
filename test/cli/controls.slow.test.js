// The commands for the queue's limits and schedules.
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { DAY } from "../support/kit.js";
import { asyncStore } from "../support/stores.js";
import { aProject } from "./kit.js";

const job = (runId) => ({ runId, flowName: "flow" });

test("limit changes only what is given, and queue, ls and show say who holds a full group", async () => {
  const { store, run, json } = await aProject();
  for (const id of ["first", "second"]) await store.enqueue(job(id), { group: "build" });
  await store.enqueue(job("other"), { runAt: Date.now() + DAY });
  await run("limit build --concurrency 1 --rate 100/10s");
  expect((await run("limit build --rate 60/min")).stdout).toBe("build: 1 at once, 60/min\n");
  await store.claimNext();
  expect((await run("queue")).stdout).toMatch(/^build +1 +1 +1 +0 .* 1 at once, 60\/min +first$/m);
  expect((await run("ls --group build")).stdout).toMatch(/^ID.*\nfirst .*\nsecond .* its group is full: first\n$/);
  expect((await json("show second")).explanation).toEqual({ reason: "concurrency", heldBy: ["first"] });
  expect((await json("limit build --concurrency none")).limits).toEqual({ rate: { max: 60, perMs: 60_000 } });
  expect((await json("limit build --concurrency 0 --rate none")).limits).toEqual({ concurrency: 0 });
  expect((await run("limit build --rate 60/m")).code).toBe(2);
});

test("pause holds a group back, and a slip or a pause that remains is pointed out", async () => {
  const { store, run } = await aProject();
  await store.enqueue(job("job"), { group: "tenant:a" });
  expect((await run(["pause", ""])).code).toBe(2);
  expect((await run("pause tennant:a")).stderr).toContain('Did you mean "tenant:a"?');
  for (const group of ["tenant:a", "tenant:*"]) await run(`pause ${group}`);
  expect(await run("resume tenant:a")).toMatchObject({ code: 1, stderr: expect.stringContaining('"tenant:*"') });
  expect(await store.claimNext()).toBeUndefined();
  expect((await run("show job")).stdout).toMatch(/^Not started +its group is paused$/m);
  expect((await run("resume tenant:*")).code).toBe(0);
  expect((await store.claimNext()).run.runId).toBe("job");
});

test("show gives the exclusive key, the deadline, and how long a run has queued, run and waited", async () => {
  const { store, run, json } = await aProject();
  for (const id of ["a", "b"]) await store.enqueue(job(id), { exclusive: "prod", deadline: Date.now() + 2 * DAY });
  const live = await store.claimNext();
  await sleep(20);
  await live.suspend({ message: ["approve", "reject"] });
  const { times } = await json("show a");
  expect([times.running >= 15, times.waiting > 0]).toEqual([true, true]);
  expect((await run("show a")).stdout).toMatch(
    /"approve" or "reject"\nDeadline .* in 1d\nTime +queued .*, ran .*, waited /,
  );
  expect((await run("show b")).stdout).toMatch(/^Not started +its exclusive key goes first to a$/m);
});

test("a schedule is set, changed in part, run, paused and removed by its whole name", async () => {
  const { store, run, json } = await aProject();
  await store.enqueue(job("job"), { runAt: Date.now() + DAY });
  expect((await run("schedule set nightly --flow audit")).code).toBe(2);
  expect((await run(["schedule", "set", "never", "0 0 30 2 *", "--flow", "audit"])).code).toBe(2);
  await run([
    "SCHEDULE",
    "Set",
    "nightly",
    "30 2 * * *",
    "--flow",
    "audit",
    "--time-zone",
    "Europe/Berlin",
    "--priority",
    "-2",
  ]);
  expect(await json('schedule set nightly --input {"deep":true} --overlap Queue')).toMatchObject({
    cron: "30 2 * * *",
    timeZone: "Europe/Berlin",
    overlap: "queue",
    options: { priority: -2 },
  });
  const { runId } = await json("schedule run nightly");
  expect((await store.claimNext()).run).toMatchObject({ runId, flowName: "audit", input: { deep: true } });
  await run("schedule pause nightly");
  expect((await run("schedule")).stdout).toMatch(/^nightly +30 2 \* \* \* +Europe\/Berlin +audit +paused +running /m);
  expect(await json("schedule resume nightly")).toMatchObject({ paused: false });
  expect((await run("schedule set nightly --time-zone IST")).code).toBe(2);
  expect(await run("schedule rm night")).toMatchObject({ code: 5, stderr: expect.stringContaining('"nightly"') });
  expect((await run("schedule remvoe nightly")).code).toBe(2);
  await run("schedule remove nightly");
  expect(await json("schedule")).toEqual([]);
});

test("copy says that a schedule arrives paused, and fires it when told to", async () => {
  const { top, store, run } = await aProject();
  await store.setSchedule("nightly", { cron: "0 2 * * *", run: { flowName: "audit" } });
  expect((await run("copy ../backup")).stdout).toContain('Schedule "nightly": paused in the target');
  await run("copy ../backup --fire-schedules");
  expect(await (await asyncStore(path.join(top, "backup"))).listSchedules()).toEqual(await store.listSchedules());
});
