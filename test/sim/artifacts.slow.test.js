import { describe, expect, test } from "vitest";
import { checkOutputLimits } from "../../src/core/outputs/rules.ts";
import { EventReader } from "../../src/core/trace/reader.ts";
import { readEvents } from "../../src/file/events/read.ts";
import { withOutputLocked } from "../../src/file/outputs/outputs.ts";
import { advanceUpload, beginUpload, endUpload } from "../../src/file/outputs/upload.ts";
import { client, ROOT, unless } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { simulate } from "./index.js";
import {
  appendEvents,
  appendOutput,
  deleteOutput,
  listOutputs,
  readOutput,
  saveRun,
  writeOutput,
} from "./operations.js";

const outputs = checkOutputLimits({ maxOutputBytes: 100, maxRunBytes: 150 });
const save = (store, flowName = "flow") => saveRun(store, { runId: "r", flowName, status: "completed" });
const OLD = "a".repeat(60);

function* upload(store, text) {
  const locked = (body) => withOutputLocked(store, "r", "log", {}, body);
  const begun = yield* locked(beginUpload);
  const advance = (keep, add, last) =>
    locked((output) => advanceUpload(output, begun, { keep, add: Buffer.from(add), truncated: false }, last));
  try {
    yield* advance(0, text.slice(0, 50), false);
    yield* advance(50, text.slice(50), true);
  } finally {
    yield* endUpload(begun);
  }
}

function* eventsIn(store) {
  const reader = new EventReader({});
  const numbers = [];
  do for (const { event } of yield* readEvents(store, "r", reader)) numbers.push(event.n);
  while (!reader.caughtUp);
  return numbers;
}

/** Ends `work` at each step in turn, and has `check` look from a new process. */
function interrupting(options, { before, work, end, check }) {
  atEveryStep(options, end, {
    begin(world) {
      const { process, store } = client(world, "async", { outputs });
      process.run(save(store));
      if (before) process.run(before(store));
      return process.start(work(store));
    },
    check(world, task) {
      const survivor = client(world, "spared", { outputs });
      check({ world, store: survivor.store, run: (op) => survivor.process.run(op), done: task.state === "done" });
    },
  });
}

const old = (store) => writeOutput(store, "r", "log", OLD);
const CUT = `${"a".repeat(29)}\n[... 77 bytes omitted ...]\n${"b".repeat(14)}`;
const WRITES = [
  ["a first write", undefined, (store) => writeOutput(store, "r", "log", "new"), "new"],
  ["a replacement", old, (store) => writeOutput(store, "r", "log", "new"), "new"],
  ["a stream", old, (store) => upload(store, "b".repeat(90)), "b".repeat(90)],
  ["an append that cuts", old, (store) => appendOutput(store, "r", "log", "b".repeat(60)), CUT],
  ["a deletion", old, (store) => deleteOutput(store, "r", "log"), undefined],
];

describe.each(Object.entries(ENDINGS))("after %s at any step", (ending, end) => {
  // Windows has the most ways for a call to fail.
  const platform = ending === "a failed call" ? "win32" : "linux";

  test.each(WRITES)("%s leaves the old output or the new, and frees its quota", (_, before, work, expected) => {
    const check = ({ world, store, run, done }) => {
      const text = run(unless(["OUTPUT_NOT_FOUND"], readOutput(store, "r", "log")))?.text;
      expect(done ? [expected] : [expected, before && OLD]).toContain(text);
      run(writeOutput(store, "r", "log", "c".repeat(50)));
      run(writeOutput(store, "r", "more", "c".repeat(100)));
      expect(run(listOutputs(store, "r")).map((output) => output.name)).toEqual(["log", "more"]);
      expect(world.openDescriptors()).toEqual([]);
    };
    interrupting({ platform }, { before, work, end, check });
  });

  test("an append keeps what was there, and all of itself once it has returned", () => {
    const check = ({ store, run, done }) => {
      const { text } = run(readOutput(store, "r", "log"));
      expect(done ? text : text.slice(0, OLD.length)).toBe(done ? `${OLD}0123456789` : OLD);
    };
    const work = (store) => appendOutput(store, "r", "log", "0123456789");
    interrupting({ shortIo: true }, { before: old, work, end, check });
  });

  test.each([
    ["an append of events", (store) => appendEvents(store, "r", [{ n: 2 }, { n: 3 }]), [2, 3]],
    ["a move to another flow", (store) => save(store, "elsewhere"), []],
  ])("%s loses no acknowledged event, earlier or later", (_, work, added) => {
    const check = ({ store, run, done }) => {
      run(appendEvents(store, "r", [{ n: 4 }]));
      run(save(store, "third"));
      const numbers = run(eventsIn(store));
      expect(numbers).toEqual([1, ...added.filter((n) => done || numbers.includes(n)), 4]);
    };
    interrupting({}, { before: (store) => appendEvents(store, "r", [{ n: 1 }]), work, end, check });
  });
});

test("a reader finds the events wherever a move interrupts it", () => {
  for (let step = 0, finished = false; !finished; step++) {
    simulate({}, (world) => {
      const [reader, mover] = [client(world), client(world)];
      mover.process.run(save(mover.store));
      mover.process.run(appendEvents(mover.store, "r", [{ n: 1 }]));
      const task = reader.process.start(eventsIn(reader.store));
      for (let taken = 0; taken < step && task.state === "running"; taken++) task.step();
      finished = task.state !== "running";
      mover.process.run(save(mover.store, "elsewhere"));
      world.play();
      expect(task.value).toEqual([1]);
    });
  }
});

test("on a case-blind disk, outputs and runs whose names differ only in case stay apart", () => {
  simulate({ caseBlind: true }, (world) => {
    const { process, store } = client(world);
    process.run(save(store));
    for (const name of ["log", "Log", "LOG"]) process.run(writeOutput(store, "r", name, name));
    for (const name of ["log", "Log", "LOG"]) expect(process.run(readOutput(store, "r", name)).text).toBe(name);
    process.run(unless(["RUN_NOT_FOUND"], appendEvents(store, "R", [{ n: 1 }])));
    expect(world.disk.find(`${ROOT}/flow/r.trace.jsonl`)).toBeFalsy();
  });
});
