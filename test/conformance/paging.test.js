import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { aRun, cases } from "../support/kit.js";
import { idsOf } from "../support/stores.js";
import { BACKENDS, codeOf } from "./backends.js";

const plant = (store, runId, createdAt, updatedAt, fields) =>
  store.saveRun(aRun(runId, { createdAt, updatedAt, ...fields }), { keepUpdatedAt: true });
const touch = (store, runId) => store.updateRun(runId, (run) => run);

/** The ids on all pages. `between` gets each page that has a next one. */
async function pageThrough(store, query, between = () => undefined) {
  const seen = [];
  for (let cursor, number = 0; ; number++) {
    const page = await store.listRuns({ ...query, cursor });
    expect(page.runs.length).toBeLessThanOrEqual(query.limit);
    seen.push(...idsOf(page));
    cursor = page.cursor;
    if (!cursor) return seen;
    expect(cursor.length).toBeLessThan(700);
    await between(page, number);
  }
}

describe.each(BACKENDS)("$name", ({ open }) => {
  test("paging shows every run in every order, whichever are written meanwhile, and newest first shows each once", async () => {
    const store = await open();
    let count = 0;
    const times = fc.array(fc.tuple(fc.nat(6), fc.nat(6)), { minLength: 4, maxLength: 7 });
    // A write may have taken its time before the page was read, so its time need not be the latest.
    const writes = fc.array(fc.array(fc.tuple(fc.nat(), fc.nat(12)), { maxLength: 3 }), { minLength: 3, maxLength: 3 });
    const orders = fc.constantFrom({}, {}, {}, { order: "asc" }, { orderBy: "createdAt" });
    const property = fc.asyncProperty(times, writes, orders, fc.nat(2), async (planted, written, order, size) => {
      const flowName = `flow-${count++}`;
      const ids = planted.map((_, slot) => `${flowName}-${slot}`);
      for (const [slot, [born, age]] of planted.entries())
        await plant(store, ids[slot], born, born + age, { flowName });
      const seen = await pageThrough(store, { ...order, flowName, limit: size + 1 }, async (_, number) => {
        for (const [pick, later] of written[number] ?? []) {
          const change = (run) => ({ ...run, updatedAt: run.updatedAt + later });
          await store.updateRun(ids[pick % ids.length], change, { keepUpdatedAt: true });
        }
      });
      expect(order.order ? [...new Set(seen)].sort() : seen.sort()).toEqual(ids);
    });
    await fc.assert(property, cases(20));
  });

  test("a loop that updates each run that it is shown meets each once", async () => {
    const store = await open();
    const ids = [..."abcdefgh"];
    for (const [slot, id] of ids.entries()) await plant(store, id, 1, 10 + slot);
    const seen = await pageThrough(store, { limit: 2 }, async (page) => {
      for (const id of idsOf(page)) await touch(store, id);
    });
    expect(seen).toEqual(ids.toReversed());
  });

  test("a run that is written meanwhile must still match the query", async () => {
    const store = await open();
    for (const [slot, id] of [..."abcd"].entries()) await plant(store, id, slot, 10 + slot);
    const touchA = (_, number) => number === 0 && touch(store, "a");
    expect(await pageThrough(store, { limit: 1, until: 100 }, touchA)).toEqual([..."dcb"]);
    const touchC = (_, number) => number === 0 && touch(store, "c");
    expect(await pageThrough(store, { limit: 1, since: 11 }, touchC)).toEqual([..."adbc"]);
  });

  test("a cursor that is longer than any listing gives is refused", async () => {
    const store = await open();
    for (const time of [1, 2]) await plant(store, `run-${time}`, time, time);
    const { cursor } = await store.listRuns({ limit: 1 });
    const padded = Buffer.concat([Buffer.from(cursor, "base64url"), Buffer.alloc(4096, "\n")]).toString("base64url");
    expect(await codeOf(() => store.listRuns({ cursor: padded }))).toBe("INVALID_ARGUMENT");
  });

  test("with more old runs than a cursor can remember, none is missed and no quiet one is repeated", async () => {
    const store = await open();
    const ids = Array.from({ length: 130 }, (_, slot) => `r${String(slot).padStart(3, "0")}`);
    for (const id of ids) await plant(store, id, 1, 10);
    const seen = await pageThrough(store, { limit: 40 }, (_, number) => number === 2 && touch(store, "r005"));
    expect(seen).toEqual([...ids.toReversed().filter((id) => id !== "r005"), "r005"]);
  });

  test("a bound in seconds or microseconds is refused, since it would select all runs or none", async () => {
    const store = await open();
    for (const time of [Math.floor(Date.now() / 1000), Date.now() * 1000]) {
      expect(await codeOf(() => store.listRuns({ since: time }))).toBe("INVALID_ARGUMENT");
      expect(await codeOf(() => store.countRuns({ until: time }))).toBe("INVALID_ARGUMENT");
    }
    for (const until of [0, 1e15, Number.MAX_SAFE_INTEGER, Infinity]) expect(await store.countRuns({ until })).toBe(0);
  });
});
