// How `openStore` shares the event loop. Only the calls that a test charges for move the clock, so load changes nothing.
import fs from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { runAsync } from "../../../src/file/drivers/async.js";
import { paced } from "../../../src/file/drivers/pacing.js";
import { createFile, removeFile, rename } from "../../../src/file/fs/index.js";
import { sys } from "../../../src/file/sys/index.js";
import { aRun } from "../../support/kit.js";
import { asyncStore } from "../../support/stores.js";

const clock = vi.hoisted(() => ({ now: 0, withoutCore: 0, timers: new Set() }));

vi.mock("../../../src/os/proc.js", async (original) => ({
  ...(await original()),
  msWithoutCore: () => clock.withoutCore,
}));

vi.mock("../../../src/core/async/clock.js", async (original) => ({
  ...(await original()),
  monotonic: () => clock.now,
  after(ms, run) {
    const timer = { at: clock.now + ms, run };
    clock.timers.add(timer);
    return () => clock.timers.delete(timer);
  },
}));

function passTime(ms) {
  clock.now += ms;
  for (const timer of clock.timers) if (timer.at <= clock.now && clock.timers.delete(timer)) timer.run();
}

/** A request that says where it was made. `trip` is what happens while it is in the pool. */
function request({ ms = 0, slow = false, trip } = {}) {
  return {
    slow,
    inPlace() {
      clock.now += ms;
      return "in place";
    },
    async inPool() {
      await Promise.resolve().then(trip);
      return "pool";
    },
  };
}

/** How many requests go to the pool before one is made in place again. */
async function tripsUntilInPlace(nth = () => request()) {
  let trips = 0;
  while (trips < 500 && (await paced(nth(trips))) === "pool") trips++;
  return trips;
}

async function slowTrip() {
  passTime(20);
  await nextTurn();
  await nextTurn();
}

/** Charges for each synchronous call of `fs`, and lists their names. */
function chargeCalls(costOf) {
  const names = [];
  for (const name of Object.keys(fs).filter((key) => /(?<!realpath)Sync$/.test(key) && fs[key])) {
    const real = fs[name];
    vi.spyOn(fs, name).mockImplementation((...args) => {
      names.push(name);
      clock.now += costOf(name);
      return real(...args);
    });
  }
  return names;
}

/** Gives the function that tells the longest time so far between two turns of the event loop. */
function watchTurns() {
  let [last, longest] = [clock.now, 0];
  const look = () => (longest = Math.max(longest, clock.now - last));
  let immediate = setImmediate(function turn() {
    look();
    last = clock.now;
    immediate = setImmediate(turn);
  });
  onTestFinished(() => clearImmediate(immediate));
  return look;
}

afterEach(async () => {
  vi.restoreAllMocks();
  for (let call = 0; call < 100; call++) await tripsUntilInPlace();
  await nextTurn();
});

describe("the event loop gets a turn every 2 ms", () => {
  const ids = Array.from({ length: 40 }, (_, n) => `run${n}`);
  const oneByOne = async (act) => {
    for (const id of ids) await act(id);
  };

  test.each([
    ["between loads, each of which is short", (store) => oneByOne(store.loadRun)],
    ["inside a save, which is long", (store) => oneByOne((id) => store.saveRun(aRun(id)))],
    ["among operations that are in flight together", (store) => Promise.all(ids.map((id) => store.saveRun(aRun(id))))],
    ["across stores", (store, other) => oneByOne((id) => Promise.all([store.loadRun(id), other.loadRun(id)]))],
  ])("%s", async (_, work) => {
    const store = await asyncStore();
    await oneByOne((id) => store.saveRun(aRun(id)));
    const other = await asyncStore(store.dir);
    // A listing of the root is read in the pool, which gives a turn anyway, until its time can hide no change.
    for (const pause of [0, 3000]) {
      clock.now += pause;
      await Promise.all([store.loadRun("run0"), other.loadRun("run0")]);
    }
    const [calls, longest] = [chargeCalls(() => 0.1), watchTurns()];
    await work(store, other);
    expect(calls.length).toBeGreaterThan(200);
    expect(longest()).toBeLessThanOrEqual(2);
  });
});

test("an operation that never waits does not keep another from its calls", async () => {
  let [made, isServed] = [0, false];
  async function busy() {
    while (!isServed && made++ < 1000) await paced(request({ ms: 0.3 }));
  }
  async function other() {
    for (let call = 0; call < 10; call++) await paced(request({ ms: 0.3 }));
    isServed = true;
  }
  await Promise.all([busy(), other()]);
  expect(made).toBeLessThan(30);
});

test("syncs, folder listings and large reads and writes are never made in place", async () => {
  const store = await asyncStore(undefined, { durability: "power" });
  const calls = chargeCalls(() => 0);
  await store.saveRun(aRun("large", { text: "x".repeat(2 ** 20) }));
  await store.loadRun("large");
  expect(calls).toContain("renameSync");
  expect(calls.filter((name) => /^(f(data)?sync|readdir)Sync$/.test(name))).toEqual([]);
  const lengths = [fs.readSync, fs.writeSync].flatMap(({ mock }) => mock.calls.map((args) => args[3]));
  expect(Math.max(...lengths)).toBeLessThan(2 ** 20);
});

test("work in the background frees space in the pool, so that a busy disk holds up no save", async () => {
  const store = await asyncStore();
  await store.saveRun(aRun("run"));
  function* work() {
    yield* createFile(`${store.dir}/draft`, Buffer.from("text"));
    yield* rename(`${store.dir}/draft`, `${store.dir}/final`);
    yield* removeFile(`${store.dir}/final`);
  }
  const calls = chargeCalls(() => 0);
  await runAsync(sys.background(work()));
  expect(calls.splice(0)).toEqual(["openSync", "writeSync"]);
  await runAsync(work());
  expect(calls).toEqual(["openSync", "writeSync", "closeSync", "renameSync", "unlinkSync"]);
});

describe("after a slow call", () => {
  test("a store's calls go to the pool, and are made in place again once the disk is quick", async () => {
    const store = await asyncStore();
    await store.saveRun(aRun("run"));
    let ms = 20;
    const calls = chargeCalls(() => ms);
    await store.saveRun(aRun("run", { status: "failed" }));
    expect(calls).toHaveLength(2);
    ms = 0;
    for (let load = 0; load < 20; load++) expect((await store.loadRun("run")).status).toBe("failed");
    expect(calls).toContain("readSync");
  });

  test("that failed, the pool is used too", async () => {
    function inPlace() {
      clock.now += 20;
      throw new Error("no luck");
    }
    expect(() => paced({ ...request(), inPlace })).toThrow("no luck");
    expect(await paced(request())).toBe("pool");
  });

  test("calls stay in the pool for as long as they are slow there", async () => {
    paced(request({ ms: 20 }));
    expect(await tripsUntilInPlace((n) => request(n < 100 ? { trip: slowTrip } : {}))).toBe(104);
  });

  test("that comes again in each operation, all calls stay in the pool", async () => {
    const nth = (n) => request(n % 40 === 0 ? { ms: 20, trip: slowTrip } : {});
    const slowOnes = [];
    for (let n = 0; n < 400; n += 40) {
      slowOnes.push(await paced(nth(n)));
      for (let quick = 1; quick < 40; quick++) await paced(nth(n + quick));
    }
    expect(slowOnes).toEqual(["in place", "in place", ...Array(8).fill("pool")]);
  });

  test("a host that is busy while calls are in the pool is not taken for a slow disk", async () => {
    paced(request({ ms: 20 }));
    expect(await tripsUntilInPlace(() => request({ trip: () => passTime(20) }))).toBe(4);
  });

  test("that only waited for a core, calls stay in place", async () => {
    for (let call = 0; call < 3; call++) {
      clock.withoutCore += 18;
      await paced(request({ ms: 20 }));
      expect(await tripsUntilInPlace()).toBe(0);
    }
  });

  test("earlier waits for a core excuse one stall of the disk, and not the next", async () => {
    clock.withoutCore += 1000;
    await paced(request({ ms: 20 }));
    expect(await paced(request({ ms: 20 }))).toBe("in place");
    expect(await paced(request())).toBe("pool");
  });

  test("syncs, which are always slow, say nothing about the disk", async () => {
    expect(await paced(request({ slow: true, trip: () => passTime(20) }))).toBe("pool");
    expect(await paced(request())).toBe("in place");
  });
});

test('with io: "pool" no call is made in place, while another store of the process makes them so', async () => {
  const [pooled, plain] = [await asyncStore(undefined, { io: "pool" }), await asyncStore()];
  async function use(store) {
    const live = await store.claimRun("job", { create: { flowName: "flow" } });
    await live.checkpoint({ phases: { a: 1 } });
    await store.appendEvents("job", [{ kind: "step" }]);
    await live.finish("failed");
    expect((await store.listRuns()).runs).toHaveLength(1);
  }
  // The first use reads who this process is.
  await use(plain);
  const calls = chargeCalls(() => 0);
  await use(pooled);
  expect(calls).toEqual([]);
  await use(plain);
  expect(calls).toContain("writeSync");
});
