import { expect, test } from "vitest";
import { until } from "../support/children.js";
import { aRun, DAY } from "../support/kit.js";
import { aProject } from "./kit.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });

test("send wakes the run that waits for it, and says so if it does not", async () => {
  const { store, run } = await aProject("done");
  await store.enqueue(job("job"));
  await (await store.claimNext()).suspend({ message: "approval" });
  expect((await run("send job aproval")).stderr).toContain('it waits for the message "approval"');
  expect(await run("send job approval yes")).toMatchObject({ code: 2, stderr: expect.stringContaining(`'"yes"'`) });
  expect((await run('send job approval {"ok":true} --key k')).stdout).toBe(
    'Sent "approval" to job, which is queued.\n',
  );
  await run("send job approval false --key k");
  expect((await store.listMessages("job")).map(({ payload }) => payload)).toEqual([null, { ok: true }]);
  expect((await run("send done approval")).code).toBe(1);
});

test.each(["utf8", "utf16le"])("send reads a payload that was saved as %s with a byte order mark", async (encoding) => {
  const { store, run } = await aProject(aRun("job", { status: "paused" }));
  await run("send job review -", { input: Buffer.from('\ufeff{\r\n  "by": "é"\r\n}\r\n', encoding) });
  expect(await store.listMessages("job")).toMatchObject([{ payload: { by: "é" } }]);
});

test("retry gives a failed run all its attempts again, ends a delay, and leaves a completed run", async () => {
  const { store, run, json } = await aProject("done");
  await store.enqueue(job("spent"), { maxAttempts: 1 });
  await store.enqueue(job("delayed"));
  await (await store.claimNext()).requeue({ error: "boom", patch: { phases: { fetch: 1 } } });
  await (await store.claimNext()).requeue({ error: "later", runAt: Date.now() + DAY });
  expect((await run("retry --status failed")).code).toBe(2);
  expect(await json("retry --status failed --dry-run")).toMatchObject({ queued: ["spent"] });
  expect(await store.claimNext()).toBeUndefined();
  expect(await run("retry spent delayed done")).toMatchObject({
    code: 1,
    stdout: "queued  spent\nqueued  delayed\nleft    done     it is completed\n",
  });
  expect(await store.claimNext()).toMatchObject({ attempt: 1, run: { runId: "spent", phases: { fetch: 1 } } });
  expect(await store.claimNext()).toMatchObject({ attempt: 2, run: { runId: "delayed" } });
});

test("cancel ends a queued run at once, and with --tree asks an owner and ends its children", async () => {
  const { store, run, json } = await aProject();
  await store.enqueue(job("parent"));
  const live = await store.claimNext();
  await store.enqueue(job("child", { parentRunId: "parent" }));
  await store.enqueue(job("alone"));
  expect((await run("cancel alone")).stdout).toBe("Cancelled alone.\n");
  expect((await run("cancel alone")).stdout).toContain("nothing to cancel");
  expect(await json("cancel parent --tree -r enough")).toMatchObject({ cancelled: ["child"], asked: ["parent"] });
  await until(() => live.signal.aborted);
  await live.release();
  expect(await run("wait parent")).toMatchObject({ code: 1, stdout: expect.stringContaining("cancelled: enough") });
  expect((await run("ls --parent parent")).stdout).toMatch(/^child .* cancelled .*s {2}enough$/m);
  expect(await store.claimNext()).toBeUndefined();
});

test("doctor, wait, cancel and recover all say that a running run has no owner, and can end it", async () => {
  const running = (id, updatedAt) => aRun(id, { status: "running", updatedAt });
  const { store, run, json } = await aProject(running("restored", Date.now() - DAY), running("recent", Date.now()));
  expect(await run("doctor")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/"restored" .* no owner(.*\n)+.*: recent/),
  });
  expect(await run("wait restored -t 1")).toMatchObject({ code: 124, stderr: expect.stringContaining("no owner") });
  expect((await run("cancel recent")).stdout).toContain("nobody to ask");
  expect((await run("recover")).stderr).toContain("--unowned");
  expect(await json("recover --unowned")).toMatchObject({ recovered: ["restored"] });
  expect(await json("cancel recent --force")).toMatchObject({ cancelled: ["recent"] });
  expect(await store.countRuns({ status: "running" })).toBe(0);
});

test("rm with filters takes a queued run only if they name its substatus", async () => {
  const { store, json } = await aProject("done");
  await store.enqueue(job("next"));
  expect(await json("rm --flow flow --yes")).toMatchObject({ removed: ["done"], kept: [{ detail: "it is queued" }] });
  expect(await json("rm --status queued --yes")).toMatchObject({ removed: ["next"] });
});
