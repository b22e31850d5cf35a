const { tryFiles, tryStore } = require("./scenario.cjs");

const STAMP = Date.UTC(2001, 0, 1);
const URL = process.env.RUNSTORE_TEST_PG_URL;
const load = () => [require("runstore"), require("runstore/taskflow")];

jest.setTimeout(120_000);
afterEach(() => jest.useRealTimers().resetModules());

test("it can be required", () => tryFiles(...load()));

test.each(["before", "after"])("fake timers that are enabled %s it is loaded get no timer", async (when) => {
  if (when === "after") load();
  jest.useFakeTimers({ now: STAMP });
  await tryFiles(...load(), STAMP);
  expect(jest.getTimerCount()).toBe(0);
});

test("the entry points share their classes", async () => {
  const { openPostgresStore } = require("runstore/postgres");
  const error = await openPostgresStore("no URL").catch((thrown) => thrown);
  expect(error.constructor).toBe(require("runstore").RunStoreError);
});

// `pg` needs a server, the real nextTick, and globals that jsdom lacks.
(URL && !globalThis.window ? test : test.skip)("the PostgreSQL store works under fake timers", async () => {
  jest.useFakeTimers({ doNotFake: ["nextTick"] });
  const store = await require("runstore/postgres").openPostgresStore(URL, { schema: `jest_${process.pid}` });
  await tryStore(require("runstore"), store);
  await store.close();
});
