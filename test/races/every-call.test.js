// Each operation is cut short at each of its system calls in turn: by a failure, a kill or a power cut.
import { describe, expect, test } from "vitest";
import { FAILURES, simulate } from "../sim/index.js";
import { cases } from "../support/kit.js";
import { act, expectRecovery, ID, Promises } from "./live-stories.js";
import { client, expectListingToMatchLoading } from "./store-kit.js";
import { IDS, perform, setUp } from "./store-stories.js";

/** Each prepares a store, and gives the process and the operation under test, and a check for afterwards. */
function saving(start, kind, step, ...more) {
  return (world) => {
    const { join, ledger } = setUp(world, start, true, false);
    const by = join(kind);
    function check() {
      const next = join("spared");
      const runs = expectListingToMatchLoading(next, IDS);
      for (const id of IDS) ledger.check("the store", id, runs.get(id));
      next.process.run(perform(next, [{ kind: "save", runId: "a", flowName: "f" }]));
      expect(ledger.writes.at(-1).acknowledged, "the next save").toBe(true);
    }
    return { by, op: perform(by, [{ runId: "a", flowName: "f", ...step }, ...more]), check };
  };
}

function living(hasDeadOwner, actor) {
  return (world) => {
    const promises = new Promises(world);
    if (hasDeadOwner) {
      const owner = client(world);
      owner.process.run(act(owner, promises, { role: "own", work: ["append"], ending: "stay" }));
      owner.process.kill();
    }
    const by = client(world);
    function check() {
      expectListingToMatchLoading(client(world), [ID]);
      expectRecovery(world, promises, true);
    }
    return { by, op: act(by, promises, actor), check };
  };
}

const OPERATIONS = {
  "the first save": saving("empty", "async", { kind: "save" }),
  "a save through the drop-in": saving("compacted", "drop-in", { kind: "save" }),
  "a move to another flow": saving("saved", "async", { kind: "move", flowName: "g" }),
  "a listing": saving("saved", "async", { kind: "list" }, { kind: "load", runId: "a" }),
  "a run from its claim to its end": living(false, { role: "own", work: ["append", "fold"], ending: "finish" }),
  "a takeover": living(true, { role: "own", work: ["append"], ending: "release" }),
  "a recovery": living(true, { role: "recover" }),
};

/** The quick mode fails each call in one way, and the long mode in all. */
const WAYS = {
  *"a failing call"(call, position) {
    const codes = FAILURES[call.name] ?? [];
    for (const offset of [...codes.keys()].slice(0, cases(1).numRuns)) {
      yield (task) => {
        task.fault = { code: codes[(position + offset) % codes.length], times: 1 };
      };
    }
  },
  *"a kill"(call) {
    if (changes(call)) yield (task) => task.process.kill();
  },
  *"a power cut"(call, position) {
    if (!changes(call) && call.name !== "fsync" && call.name !== "syncFolder") return;
    for (let seed = 0; seed < cases(1).numRuns; seed++) yield (task) => task.world.powerCut(position * 100 + seed);
  },
};

/** A crash before any other call leaves the same as one before the next of these. */
function changes({ name, args }) {
  return name === "open"
    ? args[1] === "create" || args[1] === "append"
    : ["write", "truncate", "mkdir", "unlink", "rename", "link"].includes(name);
}

describe.each(Object.entries(OPERATIONS))("%s", (_, prepare) => {
  test.each(Object.keys(WAYS))("leaves a sound store after %s at any point", (way) => {
    const calls = [];
    simulate({}, (world) => {
      const { by, op } = prepare(world);
      world.watch(({ call }) => calls.push(call));
      by.process.run(op);
    });
    expect(calls.length).toBeGreaterThan(20);
    for (const [position, call] of calls.entries()) {
      for (const strike of WAYS[way](call, position)) {
        simulate({}, (world) => {
          const { by, op, check } = prepare(world);
          let made = 0;
          world.watch(() => made++);
          const task = by.process.start(op);
          task.runUntil(() => made === position);
          strike(world.tasks.find((each) => each.call));
          world.play();
          expect(world.openDescriptors()).toEqual([]);
          check();
        });
      }
    }
  });
});
