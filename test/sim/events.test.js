import { describe, expect, test } from "vitest";
import { EventReader } from "../../src/core/trace/reader.ts";
import { readEvents } from "../../src/file/events/read.ts";
import { client, ROOT } from "../races/store-kit.js";
import { skipping } from "../races/weakening.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { simulate } from "./index.js";
import { appendEvents, appendEventsAfter, deleteRun, dropEvents, saveRun } from "./operations.js";

const TRACE = `${ROOT}/flow/r.trace.jsonl`;
const save = (store) => saveRun(store, { runId: "r", flowName: "flow", status: "completed" });
const append = (store, n) => appendEvents(store, "r", [{ n }]);
const appendAfter = (store, cursor, n) => appendEventsAfter(store, "r", cursor, [{ n }]);

function* numbersIn(store) {
  const [reader, numbers] = [new EventReader({}), []];
  do for (const { event } of yield* readEvents(store, "r", reader)) numbers.push(event.n);
  while (!reader.caughtUp);
  return numbers;
}

/** A process whose calls take the store for granted. */
function actor(world, kind, settings) {
  const { process, store } = client(world, kind, settings);
  return {
    process,
    run: (operation, ...args) => process.run(operation(store, ...args)),
    start: (operation, ...args) => process.start(operation(store, ...args)),
  };
}

/** A run with the events 1 and 2. Returns their cursors. */
function begin({ run }) {
  run(save);
  const one = run(appendAfter, undefined, 1);
  return [one, run(appendAfter, one, 2)];
}

/** Stops a task before each of its calls in turn, and lets `story` go on from there. */
function atEveryCall(start, story, weaken) {
  for (let step = 0, finished = false; !finished; step++) {
    simulate({}, (world) => {
      const other = actor(world);
      const cursors = begin(other);
      weaken?.(world);
      const task = start(world, cursors);
      for (let taken = 0; taken < step && task.state === "running"; taken++) task.step();
      finished = task.state !== "running";
      story({ world, task, other, cursors });
    });
  }
}

function dropSurvives(ending, weaken) {
  let cursors;
  atEveryStep({ platform: ending === "a failed call" ? "win32" : "linux" }, ENDINGS[ending], {
    begin(world) {
      const dropper = actor(world);
      cursors = begin(dropper);
      weaken?.(world);
      return dropper.start(dropEvents, "r", cursors[0]);
    },
    check(world, task) {
      const { run } = actor(world, "spared");
      run(appendAfter, cursors[1], 3);
      expect(task.state === "done" ? ["2,3"] : ["2,3", "1,2,3"]).toContain(run(numbersIn).join());
      expect(world.openDescriptors()).toEqual([]);
    },
  });
}

describe("an append", () => {
  const locksIn = (world) => [`${TRACE}.lock`, `${ROOT}/flow/r.json.lock`].filter((path) => world.disk.find(path));

  test.each(Object.keys(ENDINGS))("keeps what it acknowledged, and blocks nobody, after %s at any step", (ending) => {
    atEveryStep({}, ENDINGS[ending], {
      begin(world) {
        const writer = actor(world);
        begin(writer);
        return writer.start(append, 3);
      },
      check(world, task) {
        const codes = [];
        const { run } = actor(world, "spared", { warn: ({ code }) => codes.push(code) });
        run(append, 4);
        expect(task.state === "done" ? ["1,2,3,4"] : ["1,2,3,4", "1,2,4"]).toContain(run(numbersIn).join());
        expect([locksIn(world), world.openDescriptors(), codes.includes("LEFTOVER")]).toEqual([[], [], false]);
      },
    });
  });

  /** Taskflow takes the trace's lock and not the run's, and is killed halfway through a line. */
  const keepsOutTaskflow = (weaken) =>
    atEveryCall(
      (world) => actor(world).start(append, 3),
      ({ world, other }) => {
        if (!world.disk.find(`${TRACE}.lock`))
          world.disk.find(TRACE).data = Buffer.from(`${world.disk.text(TRACE)}{"n"`);
        world.play();
        expect(other.run(numbersIn)).toEqual([1, 2, 3]);
      },
      weaken,
    );

  test("keeps taskflow out while it writes", () => keepsOutTaskflow());

  test("would not without the trace's lock", () => {
    const weaken = skipping(({ name, args }) => name === "link" && args[1] === `${TRACE}.lock`);
    expect(() => keepsOutTaskflow(weaken)).toThrow(/deeply equal/);
  });

  test("is not spoilt by a torn line that was written without the lock during the one before", () => {
    simulate({}, (world) => {
      const writer = actor(world);
      begin(writer);
      const task = writer.start(append, 3);
      task.runUntil(({ name }) => name === "fsync");
      world.disk.find(TRACE).data = Buffer.from(`${world.disk.text(TRACE)}{"n"`);
      task.finish();
      writer.run(append, 4);
      expect(writer.run(numbersIn)).toEqual([1, 2, 3, 4]);
    });
  });

  test("makes one file for both of its locks", () => {
    simulate({}, (world) => {
      const [writer, made] = [actor(world), []];
      begin(writer);
      world.watch(({ call }) => call.name === "open" && call.args[1] === "create" && made.push(call.args[0]));
      writer.run(append, 3);
      expect([made.length, locksIn(world)]).toEqual([1, []]);
    });
  });
});

describe("a drop", () => {
  test.each(Object.keys(ENDINGS))("leaves the old events or the new after %s at any step", (ending) => {
    dropSurvives(ending);
  });

  test.each(["fsync", "syncFolder"])("would not survive a power cut without its %s", (name) => {
    const weaken = skipping((call) => call.name === name);
    expect(() => dropSurvives("a power cut that loses all it may", weaken)).toThrow();
  });

  /** Taskflow takes the trace's lock and not the run's. */
  const keepsTaskflowsEvent = (weaken) =>
    atEveryCall(
      (world, [one]) => actor(world).start(dropEvents, "r", one),
      ({ world, other }) => {
        if (world.disk.find(`${TRACE}.lock`)) return;
        world.disk.put(TRACE, `${world.disk.text(TRACE)}{"n":3}\n`);
        world.play();
        expect(other.run(numbersIn)).toEqual([2, 3]);
      },
      weaken,
    );

  test("keeps what taskflow appends meanwhile", () => keepsTaskflowsEvent());

  test("would lose that without the trace's lock", () => {
    const weaken = skipping(({ name, args }) => name === "link" && args[1] === `${TRACE}.lock`);
    expect(() => keepsTaskflowsEvent(weaken)).toThrow(/deeply equal/);
  });
});

test("of two appends after one cursor exactly one is stored, however they cross", () => {
  atEveryCall(
    (world, [, two]) => actor(world).start(appendAfter, two, 3),
    ({ world, task, other, cursors }) => {
      const rival = other.start(appendAfter, cursors[1], 4);
      for (let step = 0; step < 200 && rival.state === "running"; step++) rival.step();
      world.play();
      expect([task, rival].map(({ error }) => error?.code).sort()).toEqual(["CONDITION_FAILED", undefined]);
      expect(other.run(numbersIn)).toEqual([1, 2, task.error ? 4 : 3]);
    },
  );
});

describe("an appender that outsleeps its lease", () => {
  const asleep = (story) =>
    atEveryCall(
      (world) => actor(world, "other host").start(append, 3),
      (state) => {
        state.world.monotonic += 120_000;
        state.task.process.resumeAt = state.world.monotonic + 120_000;
        story(state);
      },
    );

  test("is not told that an event is stored which a drop has lost", () => {
    asleep(({ world, task, other, cursors }) => {
      other.run(dropEvents, "r", cursors[0]);
      world.play();
      if (task.state === "done") expect(other.run(numbersIn)).toEqual([2, 3]);
      else expect(["LOCK_LOST", "LOCK_TIMEOUT", "OUTCOME_UNKNOWN"]).toContain(task.error.code);
    });
  });

  test("does not give the trace's lock to its successor, who would never release it", () => {
    asleep(({ world, other }) => {
      const successor = other.start(save);
      successor.runUntil(({ name }) => name === "fsync");
      successor.process.resumeAt = world.monotonic + 121_000;
      world.play();
      expect(world.disk.find(`${TRACE}.lock`)).toBeUndefined();
    });
  });

  test("leaves no trace of a deleted run for a new one to inherit", () => {
    asleep(({ world, other }) => {
      other.run(deleteRun, "r");
      world.play();
      other.run(save);
      expect(other.run(numbersIn)).toEqual([]);
    });
  });
});

test("an append syncs once, and its folder too only if another may have made the file", () => {
  simulate({}, (world) => {
    const [ours, careless] = [actor(world), actor(world, "async", { durable: false })];
    begin(ours);
    const syncs = [];
    world.watch(({ call }) => /sync/.test(call.name) && syncs.push(call.name));
    ours.run(append, 3);
    expect(syncs).toEqual(["fsync"]);
    ours.run(deleteRun, "r");
    ours.run(save);
    careless.run(append, 4);
    ours.run(append, 5);
    world.powerCut(0);
    world.monotonic += 61_000;
    expect(actor(world).run(numbersIn)).toEqual([4, 5]);
  });
});

test("the cursor before a torn line is still the newest", () => {
  simulate({}, (world) => {
    const writer = actor(world);
    const [, two] = begin(writer);
    world.disk.put(TRACE, `${world.disk.text(TRACE)}{"n":`);
    writer.run(appendAfter, writer.run(appendAfter, two, 3), 4);
    expect(writer.run(numbersIn)).toEqual([1, 2, 3, 4]);
  });
});
