import { describe, expect, test, vi } from "vitest";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { aRun, DAY } from "../support/kit.js";
import { mount } from "./kit.js";

const idsOf = ({ rows }) => rows.map(({ runId }) => runId);
const numbered = (length, make) => Array.from({ length }, (_, n) => make(n));

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  async function dashboardOf(...runs) {
    const store = await open();
    for (const run of runs) await store.saveRun(run, { keepUpdatedAt: true });
    return { store, ...mount(store) };
  }

  test("the overview counts runs by their last update, and metrics by when they were added", async () => {
    const now = Date.now();
    const old = { createdAt: now - 2.5 * DAY, updatedAt: now - 2.5 * DAY, $runstore: { metrics: { usd: 5 } } };
    const { store, read } = await dashboardOf(
      aRun("a", { status: "failed", ...old }),
      aRun("b", { status: "completed", ...old }),
    );
    await store.updateRun("a", (run) => ({ ...run, status: "completed" }), { add: { usd: 1 } });
    await store.enqueue({ flowName: "other" });
    const {
      bars,
      flows,
      now: unfinished,
    } = await read("overview", { edge: [3, 2, 1].map((days) => now - days * DAY) });
    expect(bars.map(({ counts, metrics }) => [counts.completed, metrics])).toEqual([
      [1, [["usd", 10]]],
      [undefined, []],
      [1, [["usd", 1]]],
    ]);
    expect(flows.map(({ name, period }) => [name, period.runs])).toEqual([
      ["flow", 2],
      ["other", 1],
    ]);
    expect(unfinished.counts).toEqual({ queued: 1, paused: 1 });
    expect((await read("overview", { edge: now - DAY })).period.metrics).toEqual([["usd", 1]]);
  });

  test("a list, a search and the stuck runs each page through all their runs once", async () => {
    const { read } = await dashboardOf(...numbered(5, (n) => aRun(`r${n}`, { status: "running", note: "Needle" })));
    for (const filter of [{}, { q: "needle" }, { status: "stuck" }]) {
      const ids = [];
      for (let page = {}; page; ) {
        const answer = await read("runs", { ...filter, ...page, limit: 2 });
        ids.push(...idsOf(answer));
        page = answer.cursor && { cursor: answer.cursor };
      }
      expect(ids.sort()).toEqual(numbered(5, (n) => `r${n}`));
    }
  });

  test("a filter that cannot be meant is refused with its cause", async () => {
    const { read } = await dashboardOf();
    const messageFor = async (filter) => (await read("runs", filter)).error.message;
    expect(await messageFor({ status: "broken" })).toMatch(/^status must be one of running, /);
    expect(await messageFor({ status: ["failed", "running"] })).toBe("status is given more than once");
    expect(await messageFor({ label: "env" })).toBe("write a label as key=value");
    expect(await messageFor({ since: "yesterday" })).toBe("since must be a whole number");
  });

  test("a large run is sent in small parts", async () => {
    const phases = Object.fromEntries(
      numbered(1000, (n) => [`step ${n}`, { status: n === 777 ? "failed" : "done", startedAt: n, endedAt: n + 1 }]),
    );
    const input = { text: "x".repeat(1e6), when: new Date(0) };
    const { get, read } = await dashboardOf(
      aRun("big", { phases, input, result: new Map([[1n, 2]]), list: numbered(1e4, () => []) }),
    );
    for (const api of ["run", "steps", "rawJson"])
      expect((await (await get(api, { id: "big" })).text()).length).toBeLessThan(200_000);
    expect(await read("run", { id: "big" })).toMatchObject({
      input: { isCut: true },
      result: { value: [["1", 2]], isCut: false },
    });
    expect((await read("steps", { id: "big", view: "failed" })).steps.map(({ name }) => name)).toEqual(["step 777"]);
    expect((await read("steps", { id: "big", skip: 990 })).steps).toHaveLength(10);
    expect((await (await get("downloadRun", { id: "big" })).json()).input.text).toBe(input.text);
  });

  test("an output's pages add up to all of it, and the last one reaches its end", async () => {
    const { store, read, get } = await dashboardOf(aRun("job", { phases: { "my draft": { output: "inline" } } }));
    const text = `${"😀".repeat(40_000)}end`;
    await store.writeOutput("job", "log", text);
    let joined = "";
    for (let offset = 0; offset !== undefined; ) {
      const page = await read("output", { id: "job", name: "log", offset });
      [joined, offset] = [joined + page.text, page.nextOffset];
    }
    expect(joined).toBe(text);
    expect((await read("output", { id: "job", name: "log" })).text).toMatch(/^😀+end$/u);
    expect(await (await get("downloadOutput", { id: "job", name: "log" })).text()).toBe(text);
    expect((await read("output", { id: "job", name: "my draft" })).text).toBe("inline");
  });

  test("a run that failed by a child names that child", async () => {
    const phases = { build: { kind: "child", status: "failed", runId: "build-1" } };
    const { read } = await dashboardOf(
      aRun("job", { status: "failed", phases, failure: { step: "build", error: {} } }),
    );
    expect(await read("run", { id: "job" })).toMatchObject({ failedStep: "build", failedChild: "build-1" });
  });

  test("a family shows ancestors and descendants, even if parents form a circle", async () => {
    const children = numbered(14, (n) =>
      aRun(`c${n}`, { parentRunId: "mid", status: n === 13 ? "failed" : "completed" }),
    );
    const { read } = await dashboardOf(
      aRun("top", { parentRunId: "no such/id" }),
      aRun("mid", { parentRunId: "top" }),
      ...children,
      aRun("leaf", { parentRunId: "c13" }),
      aRun("hen", { parentRunId: "egg" }),
      aRun("egg", { parentRunId: "hen" }),
    );
    const rowsOf = async (id) =>
      (await read("family", { id })).rows.map(({ run, depth }) => `${depth} ${run.runId ?? run}`);
    expect(await rowsOf("mid")).toEqual(
      expect.arrayContaining(["0 top", "1 mid", "2 c13", "3 leaf", "2 4 more: 4 completed"]),
    );
    expect(await rowsOf("hen")).toEqual(["0 egg", "1 hen", "2 egg"]);
  });

  test("a retry by filter leaves cancelled runs, and those that have stopped matching since they were counted", async () => {
    const { store, read, change } = await dashboardOf(...["a", "b"].map((id) => aRun(id, { status: "failed" })));
    await store.enqueue({ runId: "stopped", flowName: "flow" });
    await store.cancelRun("stopped");
    const filter = { status: "failed", action: "retry" };
    expect(await read("targets", filter)).toEqual({ ids: expect.arrayContaining(["a", "b"]), others: 1, followers: 0 });
    await store.updateRun("b", (run) => ({ ...run, status: "paused" }));
    const { left } = await change("applyToAll", filter, { ids: ["a", "b", "stopped"] });
    expect(left.map(({ runId }) => runId)).toEqual(["b", "stopped"]);
    expect(idsOf(await read("runs", { status: "queued" }))).toEqual(["a"]);
    expect((await change("applyToAll", { action: "cancel" }, { ids: ["a"] })).error.message).toMatch(/filter first/);
  });

  test("a cancel of the stuck runs leaves one that a worker has taken since", async () => {
    const { store, read, change } = await dashboardOf();
    for (const runId of ["a", "b"]) await store.enqueue({ runId, flowName: "flow" }, { runAt: Date.now() - DAY });
    const filter = { status: "stuck", action: "cancel" };
    await store.enqueue({ flowName: "flow", parentRunId: "b" });
    const { ids, followers } = await read("targets", filter);
    expect(followers).toBe(1);
    const live = await store.claimRun("a");
    expect((await change("applyToAll", filter, { ids })).left).toEqual([
      { runId: "a", detail: "it is no longer stuck" },
    ]);
    expect([await store.getCancelRequest("a"), (await store.getSummary("b")).substatus]).toEqual([
      undefined,
      "cancelled",
    ]);
    await live.release();
  });

  test("resuming a group says if a prefix still pauses it, and a schedule keeps its pattern through a pause", async () => {
    const { store, read, change } = await dashboardOf();
    await store.setLimits("tenant:*", { paused: true });
    await store.setSchedule("tick", { cron: "0 0 1 1 *", run: { flowName: "flow" }, options: { group: "tenant:a" } });
    await change("pauseSchedule", { name: "tick" }, { paused: true });
    const { runId } = await change("runSchedule", { name: "tick" });
    expect((await read("schedules")).rows).toMatchObject([{ cron: "0 0 1 1 *", paused: true, lastRun: { runId } }]);
    expect((await change("pauseGroup", { name: "tenant:a" }, { paused: false })).refusal).toMatch(/prefix/);
    expect(await change("pauseGroup", { name: "tenant:*" }, { paused: false })).toEqual({});
    expect((await read("groups")).rows).toMatchObject([{ group: "tenant:a", due: 1, limits: {} }]);
  });

  test("a payload that would lose a digit is refused, and a part of an id names no run", async () => {
    const { store, post, change } = await dashboardOf(aRun("job-10", { status: "failed" }));
    expect(
      (await change("send", { id: "job-10" }, { name: "n", payload: "12345678901234567890" })).error.message,
    ).toMatch(/exactly/);
    expect((await post("cancel", { id: "job-1" })).status).toBe(404);
    expect((await change("remove", { id: "job-1" })).refusal).toBeDefined();
    expect(await store.countRuns()).toBe(1);
  });

  test("the stream's watch ends with its reader", async () => {
    const store = await open();
    const watchRuns = vi.fn((query) => store.watchRuns(query));
    const reader = (await mount({ ...store, watchRuns }).get("changes")).body.getReader();
    await reader.read();
    const [{ signal }] = watchRuns.mock.calls[0];
    expect(signal.aborted).toBe(false);
    await reader.cancel();
    expect(signal.aborted).toBe(true);
  });
});
