// The queue, messages and cancelling. queue-pool.js has the promises that every story is held to.
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { LEASE_MS } from "../../src/core/limits.ts";
import { encodeRecord } from "../../src/file/fs/records.ts";
import { tryCompact } from "../../src/file/index/compact.ts";
import { encodeEntry, parseEntry } from "../../src/file/index/entry.ts";
import { RunIndex } from "../../src/file/index/run-index.ts";
import { bound, FAULT, FAULTS, KILL, KILLS, OVERSLEEP, POWER_CUTS, SUSPENSIONS, simulate } from "../sim/index.js";
import * as operations from "../sim/operations.js";
import { cases } from "../support/kit.js";
import { Pool } from "./queue-pool.js";
import { everyPromiseHolds, given, performing, race } from "./queue-stories.js";
import { ROOT } from "./store-kit.js";
import { appends, calling, skipping, withPrivate } from "./weakening.js";

vi.mock("../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

const { cancelRun, claimRun, getCancelRequest, getSummary, requestCancel } = operations;
const ONE_RUN = given([["a", "plain"]]);
const TWO_RUNS = given([
  ["a", "plain"],
  ["b", "plain"],
]);
const [LISTENER, WAITING_LISTENER] = [0, 1].map((turns) => given([["a", "listener"]], turns));
const [PARENT, WAITING_PARENT] = [0, 1].map((turns) => given([["a", "parent"]], turns));
const LAUNCHER = given([["a", "launcher"]]);
const WITH_MESSAGE = Pool.after(function* (pool, by) {
  yield* pool.enqueue(by, "a", "listener");
  yield* pool.send(by, "a", "one");
});

const twice = (role) => (pool) => [0, 1].map(() => pool.start("async", role));
const creators = (kind) => (pool) => {
  pool.start(kind, "enqueue", "b", "plain", { key: "k" });
  pool.start("spared", "enqueue", "c", "plain", { key: "k" });
};
const alone = { events: [KILL], eventsOnly: true };

/** Each promise, the race that tests it, and the safeguards without which that race must break it. */
const RACES = {
  "of two workers, one gets the run": {
    story: { from: ONE_RUN, begin: twice("claim") },
    "the run's lock": [withPrivate(/a\.json\.lock$/), /two owners/],
  },
  "two workers do not both take a group's last place": {
    story: { from: TWO_RUNS, begin: twice("claim"), limit: 1 },
    "the group's lock": [withPrivate(/group\.\w+\.lock$/), /limit is exceeded/],
  },
  "a run is handed out, wherever the caller that stored it dies": {
    story: { from: ONE_RUN, begin: (pool) => pool.start("async", "enqueue", "b"), ...alone },
    "the announcement of a write": [skipping(appends("A")), /b is left queued/],
  },
  "two callers with one key make one run": {
    story: { from: ONE_RUN, begin: creators("async") },
    "the key's lock": [withPrivate(/key\.\w+\.lock$/), /two runs have one key/],
  },
  "so they do if one outsleeps its lease": {
    story: { from: ONE_RUN, begin: creators("other host"), events: [OVERSLEEP], eventsOnly: true },
  },
  "a message wakes the run that suspends meanwhile": {
    story: { from: LISTENER, begin: (pool) => [performing(pool), pool.start("async", "send", "a", "one")] },
    "the run's lock": [withPrivate(/a\.json\.lock$/), /woken nobody/],
  },
  "a sender that dies leaves no message beside a run that waits": {
    story: {
      from: WAITING_LISTENER,
      begin: (pool) => [pool.start("async", "send", "a", "one"), pool.start("spared", "send", "a", "two")],
      ...alone,
      durable: true,
    },
    "the inbox's sync": [skipping(calling("fsync", /\.inbox$|\.tmp$/)), /is lost|cannot be used/],
    "the sync of the inbox's name": [skipping(calling("syncFolder", /messages$/)), /is lost/],
  },
  "a sender that outsleeps its lease loses no message": {
    story: {
      from: WITH_MESSAGE,
      begin: (pool) => [pool.start("other host", "send", "a", "two"), pool.start("spared", "work")],
      events: [OVERSLEEP],
      eventsOnly: true,
    },
  },
  "a message is consumed once, wherever its receiver dies": {
    story: { from: WITH_MESSAGE, begin: performing, ...alone, world: { shortIo: true } },
  },
  "a parent is woken, wherever the owner of its last child dies": {
    story: { from: WAITING_PARENT, begin: performing, ...alone },
  },
  "a parent is woken by a child that ends while it suspends": {
    story: { from: PARENT, begin: (pool) => [performing(pool), pool.start("async", "work")] },
  },
  "a worker that dies or fails at any point leaves its run and its place to the next": {
    story: { from: TWO_RUNS, begin: (pool) => pool.start("async", "work"), ...alone, events: [KILL, FAULT], limit: 1 },
  },
  "so does one on another host": {
    story: { from: TWO_RUNS, begin: (pool) => pool.start("other host", "work"), ...alone, limit: 1 },
  },
  "a worker that outsleeps its lease at any point harms no other": {
    story: {
      from: TWO_RUNS,
      begin: (pool) => [pool.start("other host", "work"), pool.start("spared", "work")],
      events: [OVERSLEEP],
      eventsOnly: true,
      limit: 1,
    },
  },
  "a cancelled tree takes in the child that its parent makes meanwhile": {
    story: { from: PARENT, begin: (pool) => [performing(pool), pool.start("async", "cancel", "a")] },
    "the record of the cancellation": [skipping(calling("rename", /trees\//)), /after it was cancelled/],
  },
  "a cancellation whose caller dies is finished or never began": {
    story: { from: WAITING_PARENT, begin: (pool) => pool.start("async", "cancel", "a"), ...alone, durable: true },
  },
};

describe.each(Object.entries(RACES))("%s", (_, { story, ...safeguards }) => {
  test("under every schedule", () => {
    const events = bound(0) > 0 && story.events ? [...new Set([...story.events, FAULT])] : story.events;
    race({ ...story, events, preemptions: bound(1) });
  });

  for (const [safeguard, [prepare, complaint]] of Object.entries(safeguards)) {
    test(`but not without ${safeguard}`, () => expect(() => race({ ...story, prepare })).toThrow(complaint));
  }
});

test.each([
  ["kills and failing calls", { events: [KILLS, KILLS, FAULTS, SUSPENSIONS] }],
  ["power cuts", { events: [KILLS, FAULTS, POWER_CUTS], durable: true }],
  ["leases that run out", { events: [SUSPENSIONS, SUSPENSIONS, KILLS], kinds: ["other host"] }],
])("a busy pool keeps every promise under %s", (_, how) => fc.assert(everyPromiseHolds(how), cases(12)));

/** One exact story, which ends as all do. */
const staged = (from, options, story) => () =>
  simulate({}, (world) => {
    const pool = Pool.from(world, from, options);
    const run = (operation, ...args) => {
      const by = pool.join();
      return by.process.run(
        typeof operation === "string" ? pool[operation](by, ...args) : operation(by.store, ...args),
      );
    };
    story(pool, run, world);
    pool.settle();
  });

/** Stops a task before a call that it must reach. */
function stopAt(task, isWanted) {
  expect(task.runUntil(isWanted)).toBe(true);
  return task;
}

test.each([
  ["is passed over while its holder lives", false, "b"],
  ["keeps its turn once its holder is dead", true, "a"],
])("a locked run %s", (_, isKilled, next) =>
  staged(TWO_RUNS, {}, (pool, run) => {
    const holder = stopAt(pool.start("async", "claim"), calling("unlink", /a\.json\.lock\..*tmp$/));
    if (isKilled) holder.process.kill();
    expect(run("claim").id).toBe(next);
    holder.process.kill();
  })(),
);

test(
  "a run keeps its turn although another host died between storing and confirming it",
  staged(given([]), {}, (pool, run, world) => {
    const far = pool.start("other host", "enqueue", "a");
    stopAt(far, () => world.disk.find(`${ROOT}/f/a.json`) !== undefined).process.kill();
    world.monotonic += 2 * LEASE_MS;
    run("enqueue", "later");
    expect(run("claim").id).toBe("a");
  }),
);

test("a cancelled tree takes in a child that another program has saved during a compaction", () =>
  simulate({}, (world) => {
    const pool = Pool.from(world, ONE_RUN, {});
    const [by, { process, store }] = [pool.join("async", true), pool.join()];
    const isUnlocked = () =>
      world.disk.find(`${ROOT}/.runstore/journal.closing`) && !world.disk.find(`${ROOT}/index.json.lock`);
    stopAt(process.start(tryCompact(store, new RunIndex(store))), isUnlocked);
    const child = { runId: "child", flowName: "f", status: "paused", parentRunId: "a", createdAt: 1, updatedAt: 1 };
    world.disk.put(`${ROOT}/f/child.json`, child);
    world.disk.put(`${ROOT}/index.json`, `${world.disk.text(`${ROOT}/index.json`)}\n`);
    expect(by.process.run(cancelRun(by.store, "a", { tree: true })).cancelled).toContain("child");
  }));

describe("what is not yet synced is not relied on", () => {
  const durable = { durable: true };

  test(
    "by a receiver, who would get the message again when its sender repeats it",
    staged(LISTENER, durable, (pool, run, world) => {
      const owner = run("claim");
      stopAt(pool.start("async", "send", "a", "one"), calling("syncFolder", /messages$/));
      owner.by.process.run(owner.checkpoint({ notes: [owner.by.process.run(owner.receive())] }));
      world.powerCut();
    }),
  );

  test(
    "by a sender who finds the run woken",
    staged(WAITING_LISTENER, durable, (pool, run, world) => {
      stopAt(pool.start("async", "send", "a", "one"), calling("syncFolder", /\/f$/)).process.kill();
      run("send", "a", "two");
      world.powerCut();
    }),
  );

  test(
    "by an enqueue that finds its run",
    staged(ONE_RUN, durable, (pool, run, world) => {
      stopAt(pool.start("async", "enqueue", "b", "plain", { key: "k" }), calling("syncFolder", /\/f$/)).process.kill();
      run("enqueue", "c", "plain", { key: "k" });
      world.powerCut();
    }),
  );

  test(
    "by a cancellation that finds its work done",
    staged(WAITING_PARENT, durable, (pool, run, world) => {
      const first = stopAt(pool.start("async", "cancel", "a"), calling("rename", /child\.json$/));
      stopAt(first, calling("syncFolder", /\/f$/)).process.kill();
      run("cancel", "a");
      world.powerCut();
    }),
  );

  test(
    "by a sender who drops the consumed messages from the inbox",
    staged(LISTENER, durable, (_, run, world) => {
      const [owner, long] = [run("claim"), "x".repeat(70_000)];
      const { process } = owner.by;
      run("send", "a", long);
      stopAt(process.start(owner.checkpoint({ notes: [process.run(owner.receive())] })), calling("fsync", /\.log$/));
      run("send", "a", "two");
      expect(world.disk.text(`${ROOT}/.runstore/messages/a.inbox`).length).toBeLessThan(long.length);
      world.powerCut();
    }),
  );
});

test("a checkpoint that a crash cuts short consumes its message exactly if its patch survives", () => {
  for (let share = 0.1; share < 1; share += 0.2) {
    staged(WITH_MESSAGE, {}, (_, run, world) => {
      const owner = run("claim");
      const { process } = owner.by;
      const path = `${ROOT}/.runstore/live/a.log`;
      const before = world.disk.text(path).length;
      process.run(owner.checkpoint({ notes: [process.run(owner.receive())] }));
      process.kill();
      const log = world.disk.text(path);
      world.disk.put(path, log.slice(0, before + share * (log.length - before)));
    })();
  }
});

test(
  "two senders with one key store one message, though one outsleeps its lease just before it appends",
  staged(WITH_MESSAGE, {}, (pool, _, world) => {
    const late = stopAt(pool.start("other host", "send", "a", "two"), calling("write", /\.inbox$/));
    world.monotonic += 2 * LEASE_MS;
    const next = stopAt(pool.start("async", "send", "a", "two"), calling("write", /\.inbox$/));
    expect([late.finish().value?.code, next.finish().value]).toEqual(["LOCK_LOST", undefined]);
  }),
);

/** Has the owner stop, with a failure just after the commit. */
function stopInDoubt(owner, ending) {
  const stopping = stopAt(owner.by.process.start(owner.stop({}, ending)), calling("syncFolder", /\/f$/));
  stopping.fault = { code: "EIO", times: 1 };
  expect(stopping.finish().state).toBe("failed");
}

describe("an owner whose requeue threw, and had landed", () => {
  const retry = { requeue: { error: "no" } };

  test(
    "uses up one attempt when it calls again",
    staged(ONE_RUN, { durable: true }, (_, run) => {
      const owner = run("claim");
      stopInDoubt(owner, retry);
      owner.by.process.run(owner.stop({}, retry));
      expect(run(getSummary, "a")).toMatchObject({ substatus: "queued", attempt: 2 });
    }),
  );

  test(
    "does not take the run out of the queue by consuming a message",
    staged(WITH_MESSAGE, { durable: true }, (_, run) => {
      const owner = run("claim");
      stopInDoubt(owner, retry);
      owner.by.process.run(owner.checkpoint({ notes: [owner.by.process.run(owner.receive())] }));
    }),
  );
});

test(
  "a worker that is suspended with a group's lock holds up no other group, and that one only briefly",
  staged(TWO_RUNS, { limit: 1 }, (pool, run, world) => {
    for (const id of ["c", "d", "e"]) run("enqueue", id);
    run("enqueue", "other", "plain", { flowName: "g" });
    stopAt(pool.start("async", "claim"), calling("rename", /a\.claim$/));
    const began = world.monotonic;
    expect(run("claim").id).toBe("other");
    expect(world.monotonic - began).toBeLessThan(3000);
  }),
);

describe("cancelling", () => {
  test(
    "names the runs that a worker has ended for it, and none from before",
    staged(WAITING_PARENT, {}, (pool, run) => {
      run("enqueue", "a.old", "plain", { parentRunId: "a" });
      run("cancel", "a.old");
      const { process, store } = pool.join();
      const caller = stopAt(process.start(cancelRun(store, "a", { tree: true })), calling("open", /trees\/a\.cancel$/));
      expect(run("claim")).toBeUndefined();
      expect(caller.finish().value).toEqual({ cancelled: ["a", "a.child"], requested: [] });
      pool.ledger.cancels.a = 0;
    }),
  );

  test(
    "finds the child of a run that ends just as the index is read",
    staged(LAUNCHER, {}, (pool, run) => {
      const owner = run("claim");
      stopAt(pool.start("async", "cancel", "a"), calling("rename", /cancel\/a\.cancel$/)).process.kill();
      const worker = pool.start("async", "claim");
      stopAt(worker, calling("open", /trees\/a\.cancel$/));
      stopAt(worker, calling("lstat", /cancel\/a\.cancel$/));
      const { process } = owner.by;
      // The owner's own attempts to carry on with the cancellation come to nothing.
      pool.world.intercept((call, task, perform) =>
        task.process === process && calling("lstat", /trees$/)(call) ? undefined : perform(),
      );
      process.run(pool.perform(owner.by, owner));
      expect(worker.finish().state).toBe("done");
      expect(run(getSummary, "a.child").substatus).toBe("cancelled");
    }),
  );

  test(
    "asks a child that is created running to stop",
    staged(ONE_RUN, {}, (_, run) => {
      run("claim");
      run("cancel", "a");
      run(claimRun, "a.child", { create: { flowName: "f", parentRunId: "a" } });
      expect(run(getCancelRequest, "a.child")).toMatchObject({ final: true });
    }),
  );

  test.each([
    ["queued", { requeue: {} }],
    ["waiting", { suspend: { message: "note" } }],
  ])("ends a run whose owner left it %s, kept its claim and died", (_, ending) =>
    staged(ONE_RUN, { durable: true }, (pool, run) => {
      stopInDoubt(run("claim"), ending);
      expect(run(cancelRun, "a").requested).toEqual(["a"]);
      pool.ledger.cancels.a = 0;
    })(),
  );

  test(
    "that is cut short does not use up an earlier request",
    staged(ONE_RUN, {}, (pool, run) => {
      run(requestCancel, "a");
      const { process, store } = pool.join();
      stopAt(process.start(cancelRun(store, "a")), calling("rename", /\/a\.json$/)).process.kill();
      expect(run("claim").claimed.controller.signal.aborted).toBe(true);
    }),
  );
});

describe("an index that lies", () => {
  const QUEUED = { status: "paused", substatus: "queued", runAt: 1, place: { priority: 9, queuedAt: 1, serial: 1 } };
  const MIXED = Pool.after(function* (pool, by) {
    for (const [id, job] of Object.entries({ done: "plain", listening: "listener", later: "nap" })) {
      yield* pool.enqueue(by, id, job);
      yield* pool.work(by);
    }
    for (const id of ["held", "due", "other"]) yield* pool.enqueue(by, id);
  });

  function forge(world, runId, fields) {
    const path = `${ROOT}/.runstore/journal`;
    const entry = parseEntry({ runId, flowName: "f", updatedAt: 1, relPath: `f/${runId}.json`, attempt: 1, ...fields });
    const records = [`A forged ${runId} f`, `S forged - ${encodeEntry(entry)}`].map(encodeRecord);
    world.disk.put(path, Buffer.concat([world.disk.find(path).data, ...records]));
  }

  test.each(["done", "listening", "later", "held", "ghost"])("does not get %s handed out by calling it due", (id) =>
    staged(MIXED, {}, (_, run, world) => {
      expect(run("claim").id).toBe("held");
      forge(world, id, QUEUED);
      expect(run("claim").id).toBe("due");
    })(),
  );

  test(
    "does not get a limit exceeded by hiding an owner",
    staged(MIXED, { limit: 1 }, (_, run, world) => {
      run("claim");
      forge(world, "held", { status: "completed" });
      expect(run("claim")).toBeUndefined();
    }),
  );

  test(
    "does not get a run cancelled by giving it a parent",
    staged(MIXED, {}, (_, run, world) => {
      forge(world, "done", { status: "completed", parentRunId: "held" });
      forge(world, "due", { ...QUEUED, parentRunId: "held" });
      forge(world, "other", { ...QUEUED, parentRunId: "done" });
      run("cancel", "held");
    }),
  );

  test.each(["running", "completed"])("only delays a due run that it calls %s", (status) =>
    staged(MIXED, {}, (_, __, world) => {
      forge(world, "due", { status });
      world.monotonic += 61_000;
    })(),
  );

  test.each(["index.json", ".runstore/journal", ".runstore/seal", ".runstore/keys"])(
    "loses and doubles no run when %s is lost",
    (name) =>
      staged(MIXED, {}, (_, run, world) => {
        run("enqueue", "first", "plain", { key: "k" });
        world.disk.remove(`${ROOT}/${name}`);
        run("enqueue", "second", "plain", { key: "k" });
      })(),
  );
});
