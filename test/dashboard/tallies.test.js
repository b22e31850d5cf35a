import fc from "fast-check";
import { expect, test } from "vitest";
import { slotOf, Tallies } from "../../src/dashboard/api/tallies.js";

const START = Date.UTC(2020, 0, 1);
const STATUSES = ["completed", "failed", "running"];

/** Answers the two queries from an array that is in order of time, and counts the runs that it hands out. */
function storeOf(runs) {
  const select = ({ since = -Infinity, until = Infinity }) =>
    runs.filter(({ updatedAt }) => updatedAt >= since && updatedAt < until);
  return {
    handedOut: 0,
    countRuns: async (query) => select(query).length,
    async listRuns({ order, limit, ...query }) {
      const page = (order === "asc" ? select(query) : select(query).reverse()).slice(0, limit || Infinity);
      this.handedOut += page.length;
      return { runs: page };
    },
  };
}

function runsOf(length) {
  return Array.from({ length }, (_, n) => {
    const updatedAt = START + Math.floor(n / 3) * 1000;
    return {
      runId: `r${n}`,
      flowName: `f${n % 2}`,
      status: STATUSES[n % 3],
      createdAt: updatedAt - 90_000,
      updatedAt,
      metrics: { usd: 1 },
    };
  });
}

function sums(entries) {
  const all = {};
  for (const [key, amount] of entries) if (amount) all[key] = (all[key] ?? 0) + amount;
  return all;
}

test("after any writes, removals and moves of the edges, the sums are those of a full scan", async () => {
  const step = fc.record({
    slot: fc.nat(4400),
    removes: fc.boolean(),
    edges: fc.array(fc.nat(1500), { maxLength: 4 }),
  });
  const property = fc.asyncProperty(fc.array(step, { minLength: 4, maxLength: 8 }), async (steps) => {
    const runs = runsOf(4500);
    const tallies = new Tallies(storeOf(runs));
    for (const { slot, removes, edges: seconds } of steps) {
      const [run] = runs.splice(slot, 1);
      if (!removes) runs.push({ ...run, status: "completed", updatedAt: runs.at(-1).updatedAt + 1 });
      const edges = seconds.sort((a, b) => a - b).map((second) => START + second * 1000);
      const keyOf = (what, time, flow, state) => [what, slotOf(edges, time), flow, state].join();
      const found = (await tallies.of({}, edges)).flatMap(({ first, flowName, state, total }) => [
        [keyOf("runs", first, flowName, state), total.runs],
        [keyOf("usd", first, flowName, state), total.sums.get("usd")],
      ]);
      const expected = runs.flatMap(({ createdAt, updatedAt, flowName, status }) => [
        [keyOf("runs", updatedAt, flowName, status), 1],
        [keyOf("usd", createdAt, flowName, status), 1],
      ]);
      expect(sums(found)).toEqual(sums(expected));
    }
  });
  await fc.assert(property, { numRuns: 3, seed: 27 });
});

test("an unchanged store is not scanned again, and one write has a small part scanned", async () => {
  const runs = runsOf(20_000);
  const store = storeOf(runs);
  const tallies = new Tallies(store);
  async function cost() {
    store.handedOut = 0;
    await tallies.of({});
    return store.handedOut;
  }
  expect(await cost()).toBeGreaterThan(20_000);
  expect(await cost()).toBe(2);
  runs.push({ ...runs.splice(7000, 1)[0], updatedAt: Date.now() });
  expect(await cost()).toBeLessThan(2100);
});
