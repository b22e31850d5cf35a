import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { checksumHex } from "../../src/core/data/hash.js";
import { aRun, cases } from "../support/kit.js";
import { collect } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const numbered = (...numbers) => numbers.map((n) => ({ n }));
const read = (store, options, id = "job") => collect(store.readEvents(id, options));
const numbersIn = async (store, options) => (await read(store, options)).map(({ event }) => event.n);

async function withEvents(open, ...numbers) {
  const store = await open();
  await store.saveRun(aRun("job"));
  await store.appendEvents("job", numbered(...numbers));
  return [store, ...(await read(store)).map(({ cursor }) => cursor)];
}

describe.each(BACKENDS)("$name", ({ open }) => {
  test("a conditional append goes ahead only after the newest event, and gives the cursor that readers get", async () => {
    const [store] = await withEvents(open);
    const first = await store.appendEventsAfter("job", undefined, numbered(1, 2));
    const second = await store.appendEventsAfter("job", first, numbered(3));
    for (const stale of [undefined, first, "0-7-00000000", "999-7-00000000"]) {
      expect(await codeOf(() => store.appendEventsAfter("job", stale, numbered(0)))).toBe("CONDITION_FAILED");
    }
    expect((await read(store)).map(({ cursor }) => cursor)).toEqual([expect.any(String), first, second]);
  });

  test("bad arguments are refused, and change nothing", async () => {
    const [store, cursor] = await withEvents(open, 1);
    const calls = [
      () => store.appendEventsAfter("job", "newest", numbered(2)),
      () => store.appendEventsAfter("job", cursor, []),
      () => store.dropEvents("job"),
      () => store.dropEvents("job", "0-7-00000000"),
      () => read(store, { order: "DESC" }),
      () => read(store, { order: "desc", tail: 1 }),
    ];
    for (const call of calls) expect(await codeOf(call)).toBe("INVALID_ARGUMENT");
    expect(await codeOf(() => store.appendEventsAfter("other", undefined, numbered(1)))).toBe("RUN_NOT_FOUND");
    expect(await codeOf(() => store.dropEvents("other", cursor))).toBe("RUN_NOT_FOUND");
    await store.saveRun(aRun("other"));
    expect(await codeOf(() => store.dropEvents("other", cursor))).toBe("INVALID_ARGUMENT");
    expect(await numbersIn(store)).toEqual([1]);
  });

  test("dropping events frees their room, and a reader learns how much it missed", async () => {
    const [store, one, two, three] = await withEvents(open, 1, "x".repeat(10_000), 3);
    await store.dropEvents("job", two);
    await store.dropEvents("job", one);
    expect(await read(store)).toEqual([{ event: { n: 3 }, cursor: three, skippedBytes: 10_017 }]);
    expect(await read(store, { after: one })).toMatchObject([{ skippedBytes: 10_009 }]);
    expect(await read(store, { after: two })).toEqual([{ event: { n: 3 }, cursor: three }]);
    expect((await store.getUsage())[0].bytes).toBeLessThan(2000);
    expect((await store.verify()).problems).toEqual([]);
  });

  test("a reader goes on when events are dropped between its pages", async () => {
    const [store, ...cursors] = await withEvents(open, ..."abcde".split("").map((letter) => letter.repeat(200_000)));
    const seen = [];
    for await (const { event, skippedBytes } of store.readEvents("job")) {
      if (seen.push([event.n[0], skippedBytes]) === 1) await store.dropEvents("job", cursors[2]);
    }
    expect(seen).toEqual([
      ["a", undefined],
      ["d", 400_018],
      ["e", undefined],
    ]);
  });

  test("appends, drops and reads in both directions agree with a list", async () => {
    const store = await open();
    const size = fc.oneof(fc.nat(20), fc.constantFrom(8170, 8180, 8190, 300_000));
    const step = fc.record({ sizes: fc.array(size, { minLength: 1, maxLength: 3 }), at: fc.nat(), drop: fc.boolean() });
    let runs = 0;
    const property = fc.asyncProperty(fc.array(step, { minLength: 1, maxLength: 5 }), async (steps) => {
      const { runId } = await store.saveRun(aRun(`r${runs++}`));
      const cursorsIn = async (options) => (await read(store, options, runId)).map(({ cursor }) => cursor);
      let list = [];
      for (const { sizes, at, drop } of steps) {
        for (const bytes of sizes) {
          list.push(await store.appendEventsAfter(runId, list.at(-1), [{ text: "x".repeat(bytes) }]));
        }
        const slot = at % list.length;
        const [after, earlier, later] = [list[slot], list.slice(0, slot), list.slice(slot + 1)];
        if (drop) await store.dropEvents(runId, after);
        if (drop) list = later;
        expect(await cursorsIn({ after })).toEqual([...later]);
        expect(await cursorsIn({ after, order: "desc" })).toEqual(drop ? [] : earlier.toReversed());
        expect(await cursorsIn({ order: "desc" })).toEqual(list.toReversed());
        expect(await cursorsIn({ tail: 2 })).toEqual(list.slice(-2));
      }
    });
    await fc.assert(property, cases(5));
    expect(store.warnings).toEqual([]);
  });
});

describe.each(ASYNCHRONOUS)("$name", ({ open, place }) => {
  test("of two stores that append after one cursor, one succeeds", async () => {
    const openAgain = place();
    const [[store, cursor], rival] = [await withEvents(openAgain, 0), await openAgain()];
    const appends = [store, rival].map((each, n) => each.appendEventsAfter("job", cursor, numbered(n + 1)));
    const outcomes = await Promise.allSettled(appends);
    expect(outcomes.map(({ reason }) => reason?.code).sort()).toEqual(["CONDITION_FAILED", undefined]);
    expect(await numbersIn(store)).toEqual([0, outcomes.findIndex(({ value }) => value) + 1]);
  });

  test("a follower outlives a drop", async () => {
    const [store, cursor] = await withEvents(open, 1);
    const follower = store.readEvents("job", { follow: true })[Symbol.asyncIterator]();
    await follower.next();
    const next = follower.next();
    await store.dropEvents("job", cursor);
    const added = await store.appendEventsAfter("job", undefined, numbered(2));
    expect((await next).value).toEqual({ event: { n: 2 }, cursor: added });
  });

  test("appends in flight keep their place among the run's other calls, and fail alone", async () => {
    const [store] = await withEvents(open);
    const impatient = new AbortController();
    const calls = [
      store.appendEventsAfter("job", undefined, numbered(1)),
      store.appendEvents("job", numbered(2)),
      store.appendEventsAfter("job", `0-7-${checksumHex('{"n":1}')}`, numbered(0)),
      store.appendEvents("job", numbered(3)),
      store.appendEvents("job", ["no object"]),
      store.appendEvents("job", numbered(4)),
      store.appendEvents("job", numbered(0), { signal: impatient.signal }),
    ];
    impatient.abort();
    calls.push(store.appendEvents("job", numbered(5)));
    const codes = (await Promise.allSettled(calls)).flatMap(({ reason }) => reason?.code ?? []);
    expect(codes).toEqual(["CONDITION_FAILED", "INVALID_ARGUMENT", "ABORTED"]);
    expect(await numbersIn(store)).toEqual([1, 2, 3, 4, 5]);
  });
});
