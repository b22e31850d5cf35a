import { describe, expect, test } from "vitest";
import { aRun } from "../support/kit.js";
import { collect } from "../support/stores.js";
import { BACKENDS, codeOf } from "./backends.js";

const idsOf = async (hits) => (await collect(hits)).map(({ run }) => run.runId);

describe.each(BACKENDS)("$name", ({ open, place }) => {
  /** Gives a function that opens the store anew: one that has not loaded its index searches in another way. */
  async function filled(runs) {
    const openAgain = place();
    const writer = await openAgain();
    for (const [slot, run] of runs.entries()) {
      await writer.saveRun(aRun(`run-${slot}`, { updatedAt: 1e12 + slot, ...run }), { keepUpdatedAt: true });
    }
    return openAgain;
  }

  test("hits come newest first, one for each run, with a path and an excerpt", async () => {
    const long = `${"😀".repeat(30)}!TimeOut${"b".repeat(50)}`;
    const openAgain = await filled([
      { error: "a timeout", again: "timeout" },
      { timeout: "only a key has it" },
      { flowName: "other", phases: { "fan-out": { "a.b": [1, { text: long }] } } },
    ]);
    for (const query of [undefined, { since: 0 }]) {
      expect(await collect((await openAgain()).searchRuns("TIMEOUT", query))).toEqual([
        {
          run: { runId: "run-2", flowName: "other", status: "completed", createdAt: 1e12 + 2, updatedAt: 1e12 + 2 },
          path: 'phases.fan-out["a.b"][1].text',
          excerpt: `…${"😀".repeat(19)}!TimeOut${"b".repeat(40)}…`,
        },
        { run: expect.objectContaining({ runId: "run-0" }), path: "error", excerpt: "a timeout" },
      ]);
    }
    const store = await openAgain();
    expect(await idsOf(store.searchRuns("timeout", { flowName: "flow", limit: 1 }))).toEqual(["run-0"]);
    expect(await idsOf(store.searchRuns("timeout", { limit: 1 }))).toEqual(["run-2"]);
  });

  test("the text is plain, in any script and letter case, and is found where JSON escapes it", async () => {
    const pairs = [
      ['say "hi"\n\tC:\\tmp', 'SAY "HI"\n\tc:\\TMP'],
      ["nul \0 esc \u001b[0m", "\0 ESC \u001b["],
      ["Ошибка сети", "ОШИБКА"],
      ["caf\u00e9", "CAFE\u0301"],
      ["οδος", "ΟΔΟΣ"],
      ["连接超时😀", "超时😀"],
      ["100% (a|b)_.*'", "% (A|B)_.*'"],
      [404, "404"],
    ];
    const store = await (await filled([...pairs.map(([value]) => ({ value })), { value: [14045, "a b"] }]))();
    for (const [slot, [, text]] of pairs.entries()) {
      expect(await idsOf(store.searchRuns(text)), text).toEqual([`run-${slot}`]);
    }
    for (const text of ["\\n", "a.b", '"value"']) expect(await idsOf(store.searchRuns(text)), text).toEqual([]);
  });

  test("checkpoints and large runs are searched, and a value that a checkpoint replaced is not", async () => {
    const openAgain = await filled([{ value: `${"x".repeat(300_000)} needle` }, { status: "paused", value: "stale" }]);
    const live = await (await openAgain()).claimRun("run-1");
    await live.checkpoint({ value: "needle" });
    for (const query of [undefined, { since: 0 }]) {
      expect(await idsOf((await openAgain()).searchRuns("needle", query))).toEqual(["run-1", "run-0"]);
      expect(await idsOf((await openAgain()).searchRuns("stale", query))).toEqual([]);
    }
  });

  test("a search refuses empty or endless text, and obeys its signal", async () => {
    const store = await open();
    expect(await idsOf(store.searchRuns("anything"))).toEqual([]);
    expect(await codeOf(() => collect(store.searchRuns("")))).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => collect(store.searchRuns("x".repeat(5000))))).toBe("LIMIT_EXCEEDED");
    expect(await codeOf(() => collect(store.searchRuns("x", { signal: AbortSignal.abort() })))).toBe("ABORTED");
  });
});
