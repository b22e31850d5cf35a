// Limits, exclusive keys, replacing, deadlines and schedules. controls-crew.js has the promises that every story keeps.
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { LEASE_MS } from "../../src/core/limits.ts";
import { FENCE } from "../../src/core/options.ts";
import { encodeRecord } from "../../src/file/fs/records.ts";
import { encodeEntry, parseEntry } from "../../src/file/index/entry.ts";
import { faultOf } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import * as sim from "../sim/index.js";
import { countRuns, enqueue, enqueueMany, recoverRuns, setLimits, setSchedule } from "../sim/operations.js";
import { cases } from "../support/kit.js";
import { Crew, race } from "./controls-crew.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { expectRepairable } from "./retention-kit.js";
import { pick, ROOT, several } from "./store-kit.js";
import { calling, skipping, withPrivate } from "./weakening.js";

vi.mock("../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

const { bound, FAULT, FAULTS, KILL, KILLS, OVERSLEEP, POWER_CUTS, SUSPENSIONS, schedules, simulate, worlds } = sim;
const HOUR = 3_600_000;
const KEY = { exclusive: "k" };
const RATE = { max: 1, perMs: HOUR };
const push = (order) => ({ ...KEY, replace: { order } });

/** A store with these `[id, options, fields]` enqueued and these limits, after a worker has taken so many turns. */
const given = (runs, { limits, turns = 0 } = {}) =>
  Crew.after(function* (crew, by) {
    if (limits) yield* setLimits(by.store, "f", limits);
    for (const run of runs) yield* crew.enqueue(by, ...run);
    for (let turn = 0; turn < turns; turn++) yield* crew.work(by);
  });

const EMPTY = given([]);
const LIMITED = given([["a"], ["b"]], { limits: { concurrency: 1 } });
const RATED = given([["a"], ["b"]], { limits: { rate: RATE } });
const LINE = given([
  ["a", KEY, { waits: true }],
  ["b", KEY],
]);
const WAITING_PUSH = given([["one", push(1), { waits: true }]], { turns: 1 });
const SCHEDULED = Crew.after(function* (crew, by) {
  const { nextAt } = yield* setSchedule(by.store, "s", { cron: "0 * * * *", run: { flowName: "f" }, overlap: "allow" });
  crew.world.monotonic += nextAt - crew.world.now();
});
const EXPIRED = Crew.after(function* (crew, by) {
  yield* crew.enqueue(by, "a", { deadline: crew.world.now() + 1000 }, { waits: true });
  yield* crew.work(by);
  yield* crew.enqueue(by, "child", { runAt: crew.world.now() + HOUR }, { parentRunId: "a" });
  crew.world.monotonic += 1000;
});

const twice = (role) => (crew) => [0, 1].map(() => crew.start("async", role));
const once =
  (role, kind = "async") =>
  (crew) =>
    crew.start(kind, role);
const alone = { events: [KILL, FAULT], eventsOnly: true };
const order = (crew) => [...new Set(crew.ledger.handOuts.map(({ id }) => id))].join();

function expectOneWinner(states) {
  const [newest, ...older] = ["three", "two", "one"].filter((id) => id in states);
  if (states[newest] !== "completed" || older.some((id) => states[id] !== "cancelled"))
    throw new Error("the newest has not won");
}

function expectOneRun(states) {
  if (Object.keys(states).length !== 1) throw new Error(`a tick made ${Object.keys(states).length} runs`);
}

/** The second of two runs with one key gets a ticket ahead of the first's, as from a host whose clock is behind. */
function* jumpTheLine(crew, by) {
  const path = `${ROOT}/f/b.json`;
  yield* crew.enqueue(by, "b", KEY, { waits: true });
  const run = JSON.parse(crew.world.disk.text(path));
  run.$runstore.queue.ticket = 1;
  crew.world.disk.put(path, run);
  forge(crew.world, "b", { ...QUEUED, place: { ...QUEUED.place, ticket: 1 } });
  yield* crew.work(by);
}

const QUEUED = {
  status: "paused",
  substatus: "queued",
  runAt: 1,
  group: "f",
  place: { priority: 0, queuedAt: 1, serial: 1, exclusive: "k" },
};

function forge(world, runId, fields) {
  const path = `${ROOT}/.runstore/journal`;
  const entry = parseEntry({ runId, flowName: "f", updatedAt: 1, relPath: `f/${runId}.json`, attempt: 1, ...fields });
  const records = [`A forged ${runId} f`, `S forged - ${encodeEntry(entry)}`].map(encodeRecord);
  world.disk.put(path, Buffer.concat([world.disk.find(path).data, ...records]));
}

const FIRST_IN_LINE = given([["a", KEY, { waits: true }]]);
const overtaking = (kind) => (crew) => {
  crew.start(kind, "work");
  const by = crew.join("spared");
  by.process.start(faultOf(jumpTheLine(crew, by)));
};

/** Each promise, the race that tests it, and the safeguards without which that race must break it. */
const RACES = {
  "two workers do not both take the last place of a stored limit": {
    story: { from: LIMITED, begin: twice("claim"), concurrency: 1 },
    "the group's lock": [withPrivate(/group\.\w+\.lock$/), /limit is exceeded/],
  },
  "a dead worker's run goes before the rest of its group, whoever recovers it": {
    story: {
      from: LIMITED,
      concurrency: 1,
      begin(crew) {
        const worker = crew.join();
        const dead = crew.run("claim");
        worker.process.run(crew.claim(worker));
        dead.by.process.kill();
        crew.ledger.handOuts = [];
        crew.start("async", recoverRuns);
        worker.process.start(faultOf(crew.work(worker)));
      },
      check: (_, crew) => expect(order(crew)).toBe("a,b"),
    },
  },
  "two workers do not both take the last hand-out of a rate": {
    story: { from: RATED, begin: twice("claim"), rate: RATE },
    "the group's lock": [withPrivate(/group\.\w+\.lock$/), /rate is exceeded/],
  },
  "a rate holds wherever its worker dies, and through a power cut": {
    story: { from: RATED, begin: once("work"), rate: RATE, ...alone, durable: true },
    "the sync of that record": [skipping(calling("syncFolder", /(rates|\.runstore)$/)), /rate is exceeded/],
  },
  "a key goes on in order, wherever its holder's worker dies": {
    story: {
      from: LINE,
      begin: once("work"),
      ...alone,
      durable: true,
      check: (_, crew) => expect(order(crew)).toBe("a,b"),
    },
  },
  "a key has one holder although two workers disagree on who is first": {
    story: { from: FIRST_IN_LINE, begin: overtaking("async") },
    "the key's lock": [withPrivate(/exclusive\.\w+\.lock$/), /overlap/],
  },
  "so it has if one of them outsleeps its lease": {
    story: { from: FIRST_IN_LINE, begin: overtaking("other host"), events: [OVERSLEEP], eventsOnly: true },
    "the key's pointer": [skipping(calling("rename", /exclusive\//)), /overlap/],
  },
  "of racing replacements the newest wins": {
    story: {
      from: WAITING_PUSH,
      begin: (crew) => [
        crew.start("async", "enqueue", "two", push(2)),
        crew.start("async", "enqueue", "three", push(3)),
      ],
      check: expectOneWinner,
    },
    "the key's lock": [withPrivate(/exclusive\.\w+\.lock$/), /newest has not won/],
  },
  "a replacement whose caller dies leaves one winner": {
    story: {
      from: WAITING_PUSH,
      begin: (crew) => crew.start("async", "enqueue", "two", push(2)),
      check: expectOneWinner,
      ...alone,
      durable: true,
    },
  },
  "a deadline ends a tree, wherever the worker that sees to it dies": {
    story: {
      from: EXPIRED,
      begin: once("work"),
      check: (states) => expect(states).toEqual({ a: "expired", child: "cancelled" }),
      ...alone,
      durable: true,
    },
  },
  "two workers make one run of a tick": { story: { from: SCHEDULED, begin: twice("work"), check: expectOneRun } },
  "a tick makes one run, wherever the worker that fires it dies": {
    story: { from: SCHEDULED, begin: once("work"), check: expectOneRun, ...alone, durable: true },
    "the sync of its run": [skipping(calling("syncFolder", /\/(f|runs)$/)), /made 0 runs/],
  },
  "a batch that has returned survives a power cut": {
    story: {
      from: EMPTY,
      begin: (crew) =>
        crew.start("async", function* (store) {
          yield* enqueueMany(store, [{ run: { runId: "a", flowName: "f" } }, { run: { runId: "b", flowName: "g" } }]);
          crew.ledger.acknowledged.push("a", "b");
        }),
      ...alone,
      durable: true,
    },
    "the sync of its folders": [skipping(calling("syncFolder", /\/g$/)), /is lost/],
  },
  "an owner that outsleeps its lease adds no child once another has its run": {
    story: {
      from: given([["a"]]),
      events: [OVERSLEEP],
      eventsOnly: true,
      begin(crew) {
        const by = crew.join("other host");
        const { session } = by.process.run(crew.claim(by));
        const child = { flowName: "g", parentRunId: "a" };
        by.process.start(faultOf(enqueue(by.store, child, { [FENCE]: session.fence })));
        crew.start("spared", function* (store) {
          yield* sys.sleep(1);
          if ((yield* recoverRuns(store)).recovered.length > 0)
            crew.hadChild = (yield* countRuns(store, { flowName: "g" })) > 0;
        });
      },
      check(states, { hadChild }) {
        if (hadChild === false && Object.keys(states).length > 1) throw new Error("a deposed owner has added a child");
      },
    },
  },
};

describe.each(Object.entries(RACES))("%s", (_, { story, ...safeguards }) => {
  test("under every schedule", () => void race({ ...story, preemptions: bound(1) }));

  for (const [safeguard, [prepare, complaint]] of Object.entries(safeguards)) {
    test(`but not without ${safeguard}`, () => expect(() => race({ ...story, prepare })).toThrow(complaint));
  }
});

test("a run that kills its worker takes no other's last attempt with it", () =>
  simulate({}, (world) => {
    const crew = Crew.from(world, given(["good", "poison", "fine"].map((id) => [id, { maxAttempts: 2 }])));
    for (let lives = 0; lives < 6; lives++) {
      const by = crew.join();
      const held = [];
      for (let owner = by.process.run(crew.claim(by)); owner; owner = by.process.run(crew.claim(by))) held.push(owner);
      if (!held.some(({ id }) => id === "poison"))
        for (const owner of held) by.process.run(owner.stop({ status: "completed" }));
      by.process.kill();
    }
    expect(crew.settle()).toEqual({ good: "completed", poison: "crashed", fine: "completed" });
  }));

test("an owner whose renewals fail hears that its claim is lost before its lease runs out", () =>
  simulate({}, (world) => {
    const crew = Crew.from(world, given([["a"]]));
    const by = crew.join("other host");
    const { claimed } = by.process.run(crew.claim(by));
    world.intercept((call, _, perform) => {
      if (call.name === "touch") throw sim.failure("EIO", call);
      return perform();
    });
    world.pass(LEASE_MS - 1000);
    expect(claimed.controller.signal.reason?.code).toBe("CLAIM_LOST");
  }));

const BUSY = { concurrency: 2, rate: { max: 3, perMs: HOUR } };
const STORES = [0, 1].map((turns) =>
  given([["a", KEY, { waits: true }], ["b", KEY], ["c"], ["d", { exclusive: "other" }]], { limits: BUSY, turns }),
);
const STEPS = {
  work: (crew, by) => crew.work(by),
  hold: (crew, by) => crew.claim(by),
  enqueue: (crew, by, name) => crew.enqueue(by, name, KEY),
  replace: (crew, by, name) => crew.enqueue(by, name, { ...KEY, replace: true }, { waits: true }),
};

test.each([
  ["kills and failing calls", [KILLS, KILLS, FAULTS, SUSPENSIONS], ["async", "blocking"], false],
  ["power cuts", [KILLS, FAULTS, POWER_CUTS], ["async"], true],
  ["leases that run out", [SUSPENSIONS, SUSPENSIONS, KILLS], ["other host"], false],
])("a busy crew keeps every promise under %s", (_, events, kinds, durable) => {
  const actor = fc.record({ kind: pick(...kinds), steps: several(pick(...Object.keys(STEPS), "work", "work"), 1, 3) });
  const schedule = schedules({ events, reach: 8, maxMoves: 14, focus: [/\.claim$|\.json$/, /exclusive|rates|group/] });
  const property = fc.property(worlds(), pick(0, 1), several(actor, 2, 4), schedule, (options, from, actors, moves) => {
    function story(world) {
      const crew = Crew.from(world, STORES[from], { durable, ...BUSY });
      watchLeaseHazard(world);
      function* act(by, slot, steps) {
        for (const [index, step] of steps.entries()) yield* faultOf(STEPS[step](crew, by, `n${slot}-${index}`));
      }
      for (const [slot, { kind, steps }] of actors.entries()) {
        const by = crew.join(kind);
        by.process.start(act(by, slot, steps));
      }
      world.play(moves);
      if (durable && moves.seed % 2 === 0) world.powerCut(moves.seed);
      crew.settle();
      expectRepairable(world);
    }
    simulate(options, story, metLeaseHazard);
  });
  fc.assert(property, cases(8));
});
