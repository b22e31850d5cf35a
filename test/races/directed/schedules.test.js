// Storing and firing schedules, with one story for each safeguard.
import { expect, test } from "vitest";
import { hashOfText } from "../../../src/core/data/hash.ts";
import {
  atEachStep,
  calling,
  failing,
  HOUR,
  job,
  locking,
  META,
  next,
  open,
  outcomeOf,
  pass,
  pause,
  reboot,
  story,
  touching,
  warm,
  world,
} from "./kit.js";

const FILE = `${META}/schedules/${hashOfText("s")}.json`;
const hourly = (flowName = "f", more = {}) => ({ cron: "0 * * * *", run: { flowName }, overlap: "allow", ...more });
const storingRun = calling("rename", /\/f\/[^/]*\.json$/);
const codes = ({ warnings }) => warnings.map(({ code }) => code);

/** A store with a schedule whose first tick is due. */
function ticking(more) {
  const store = open();
  store.setSchedule("s", hourly("f", more));
  pass(HOUR);
  return store;
}

test(
  "a schedule's setting and its deletion each survive a power cut",
  story(() => {
    const store = ticking();
    for (const name of ["t", "u"]) store.setSchedule(name, hourly());
    reboot().deleteSchedule("t");
    expect(
      reboot()
        .listSchedules()
        .map(({ name }) => name),
    ).toEqual(["s", "u"]);
  }),
);

test(
  "a tick makes one run, wherever the power is cut",
  atEachStep((begin) => {
    const store = ticking();
    begin(() => store.claimNext({ flows: "f", concurrency: 0 }));
    const after = reboot();
    next(after);
    expect(after.countRuns()).toBe(1);
  }),
);

test.each([
  ["fired it", (store) => store.claimNext().finish("failed"), 1],
  ["paused it", (store) => store.setSchedule("s", { paused: true }), 0],
  ["deleted it", (store) => store.deleteSchedule("s"), 0],
])(
  "a worker does not fire a schedule if another process has %s meanwhile",
  story((_, act, count) => {
    const store = ticking();
    const firing = pause(() => store.claimNext(), locking("schedule"));
    act(open());
    expect([firing.finish(), store.countRuns()]).toEqual([undefined, count]);
  }),
);

test(
  "a worker does not delete a schedule that is damaged while it waits for the lock",
  story(() => {
    const store = ticking();
    const firing = pause(() => store.claimNext(), locking("schedule"));
    world.disk.put(FILE, "{");
    expect([firing.finish(), world.disk.text(FILE)]).toEqual([undefined, "{"]);
  }),
);

test(
  "a schedule that cannot be read just now is not taken for a damaged one",
  story(() => {
    const store = ticking({ paused: true });
    const mend = failing(calling("open", /schedules\/\w+\.json$/));
    expect([outcomeOf(() => store.setSchedule("s", hourly())), outcomeOf(next)]).toEqual(["IO_ERROR", "IO_ERROR"]);
    mend();
    expect(store.listSchedules()).toMatchObject([{ paused: true }]);
  }),
);

test.each([
  ["no JSON", () => world.disk.put(FILE, "{"), /JSON|Unexpected|Expected/],
  ["a pipe", () => world.disk.fifo(FILE), /it is not/],
  ["another's", () => world.disk.put(FILE, world.disk.text(FILE).replace('"s"', '"t"')), /another schedule's/],
])(
  "a schedule that is %s is reported once, stops no worker, and can be deleted",
  story((_, spoil, cause) => {
    const store = ticking();
    store.enqueue(job("a"));
    spoil();
    expect([next(store), next(store), codes(store)]).toEqual(["a", undefined, ["CONFIG_INVALID"]]);
    expect(store.warnings[0].message).toMatch(cause);
    store.deleteSchedule("s");
    expect(store.listSchedules()).toEqual([]);
  }),
);

test(
  "a schedule that cannot be fired is reported once, stops no worker, and is fired later",
  story(() => {
    const store = ticking();
    store.enqueue(job("a", { flowName: "g" }));
    for (const _ of [1, 2]) {
      warm(store);
      pass(3000);
    }
    const mend = failing(storingRun);
    expect([next(store), store.idleMs()]).toEqual(["a", expect.closeTo(1000, -2)]);
    pass(2000);
    expect([next(store), codes(store)]).toEqual([undefined, ["NOT_RECOVERED"]]);
    mend();
    expect(next(store)).toBeUndefined();
    pass(2000);
    expect(next(store)).toMatch(/^s-/);
  }),
);

test(
  "a worker fires the schedules of its own flows, and sleeps until their next tick",
  story(() => {
    const store = ticking();
    store.setSchedule("t", hourly("g", { cron: "30 * * * *" }));
    store.setSchedule("off", hourly("g", { cron: "45 * * * *", paused: true }));
    pass(HOUR / 2);
    expect([next(store, { flows: "g" }), store.countRuns()]).toEqual([expect.stringMatching(/^t-/), 1]);
    expect(store.idleMs({ flows: "g" }) / HOUR).toBeCloseTo(1);
    expect(next(store)).toMatch(/^s-/);
  }),
);

test(
  "a worker that has long known a schedule hears of its change, its damage and its folder's removal",
  story(() => {
    const store = ticking({ paused: true });
    const idle = () => [3000, 3000, 0].map((ms) => [store.idleMs(), pass(ms)]).at(-1)[0];
    expect(idle()).toBe(Infinity);
    open().setSchedule("s", { paused: false });
    expect(idle()).toBeLessThan(HOUR);
    const sound = world.disk.text(FILE);
    world.disk.put(FILE, "{");
    expect([idle(), codes(store)]).toEqual([Infinity, ["CONFIG_INVALID"]]);
    world.disk.put(FILE, sound);
    idle();
    world.disk.remove(`${META}/schedules`);
    expect(idle()).toBe(Infinity);
  }),
);

test(
  "a tick is skipped while the last run is unfinished, but not once that has ended or is gone",
  story(() => {
    const store = ticking({ overlap: "skip" });
    const live = store.claimNext();
    pass(HOUR);
    expect([next(store), store.countRuns()]).toEqual([undefined, 1]);
    live.finish("completed");
    pass(HOUR);
    store.deleteRun(store.claimNext().finish("paused").runId, { force: true });
    pass(HOUR);
    expect(next(store)).toMatch(/^s-/);
  }),
);

test(
  "schedules are listed by name with their typed values, without one that is deleted meanwhile",
  story(() => {
    const [store, run] = [open(), { flowName: "f", since: new Date(0) }];
    for (const name of ["d", "s", "c", "b", "a"]) store.setSchedule(name, hourly("f", { run }));
    const listing = pause(() => store.listSchedules(), touching(/schedules\/\w+\.json$/));
    open().deleteSchedule("s");
    expect(listing.finish()).toMatchObject(["a", "b", "c", "d"].map((name) => ({ name, run })));
  }),
);

test(
  "a worker does not warn of a schedule that another is firing, or when its own call is aborted",
  story(() => {
    const [store, worker, stop] = [ticking(), open(), new AbortController()];
    pause(() => store.claimNext(), storingRun);
    expect(next(worker)).toBeUndefined();
    pass(2000);
    const firing = pause(() => worker.claimNext({ signal: stop.signal }), locking("schedule"));
    stop.abort();
    expect([firing.finish(), codes(worker)]).toEqual(["ABORTED", []]);
  }),
);
