// A move between two stores on one simulated disk, interrupted at each of its steps.
import { describe, expect, test } from "vitest";
import { copyRuns } from "../../src/copy/copy.ts";
import { EventReader } from "../../src/core/trace/reader.ts";
import { createStore } from "../../src/file/create.ts";
import { Job, simulatedStore } from "./async-store.js";
import { ENDINGS } from "./every-step.js";
import { World } from "./index.js";
import {
  appendEvents,
  appendOutput,
  backendOf,
  listOutputs,
  loadRun,
  readOutput,
  saveRun,
  sendMessage,
  workspaceDir,
  writeOutput,
} from "./operations.js";

const [A, B] = ["/data/a", "/data/b"];
const TRANSFER = Symbol.for("runstore.transfer");
const RUN = { runId: "r", flowName: "flow", status: "failed", createdAt: 1, updatedAt: 1, note: "old" };
const FIRST = { note: "old", log: "old", events: [1], messages: [1] };
const isLong = Number(process.env.RUNSTORE_TEST_SCALE ?? 1) > 1;

function* fill(root) {
  const store = createStore(root);
  yield* saveRun(store, RUN, { keepUpdatedAt: true });
  yield* appendEvents(store, "r", [{ n: 1 }]);
  yield* writeOutput(store, "r", "log", "old");
  yield* sendMessage(store, "r", "note", 1, { key: "first" });
}

function* stateIn(root) {
  const store = createStore(root, { readOnly: true });
  const run = yield* loadRun(store, "r");
  if (!run) return undefined;
  const records = yield* backendOf(store).readEvents("r", new EventReader({}), {});
  const messages = (yield* backendOf(store).readMessages("r", {})).map(({ payload }) => Number(payload));
  const state = { note: run.note, events: records.map(({ event }) => event.n), messages };
  for (const { name } of yield* listOutputs(store, "r")) state[name] = (yield* readOutput(store, "r", name)).text;
  return state;
}

/** `weaken` replaces methods of a store's transfer, so that a test can show what a safeguard is for. */
function startMove(world, [from, to], { weaken, settings } = {}) {
  const process = world.spawn();
  const [source, target] = [simulatedStore(process, from), simulatedStore(process, to, settings)];
  for (const store of [source, target]) Object.assign(store[TRANSFER], weaken?.({ ...store[TRANSFER] }));
  return new Job(process, copyRuns(source, target, { runIds: ["r"], move: true }));
}

/** Calls `story` with a move that stands before each step in turn. The quick mode takes every `stride`th. */
async function beforeEachStep({ at, stride = 1, options, route = [A, B], prepare, ...terms }, story) {
  for (let step = 0, isOver = false; !isOver; step += isLong ? 1 : stride) {
    const world = new World(options);
    world.run(fill(A));
    await prepare?.(world);
    const move = startMove(world, route, terms);
    isOver = !(await move.runTo(step, at));
    if (isOver) expect(move.error ?? move.state).toBe("done");
    await story(world, move, step);
  }
}

function statesIn(world) {
  // Locks that a power cut emptied are taken over by their age.
  world.monotonic += 61_000;
  return [A, B].map((root) => world.spawn().start(stateIn(root)).finish().value);
}

const changes = ENDINGS["a kill"].at;
/** A writer that comes between two of these calls finds what it would just before the second. */
const looksAtSource = ({ name, args }) => /^(open|link|lstatAll|rename)$/.test(name) && String(args[0]).startsWith(A);

describe("a move leaves the run whole in at least one store", () => {
  const killed = async (world, move) => {
    move.process.kill();
    expect(statesIn(world)).toContainEqual(FIRST);
    await startMove(world, [A, B]).finish();
    expect(statesIn(world)).toEqual([undefined, FIRST]);
  };
  test("when it is killed at any step, and the next move finishes it", () => beforeEachStep({ at: changes }, killed));

  const cut = (world, _, step) => {
    world.powerCut(step % 2 ? step : 0);
    expect(statesIn(world)).toContainEqual(FIRST);
  };
  const unsynced = { at: changes, stride: 3, settings: { durable: false } };
  test("when the power is cut at any step, even if the target syncs nothing", () => beforeEachStep(unsynced, cut));

  test("but not without the flush", async () => {
    const weaken = () => ({ flush: async () => undefined });
    await expect(beforeEachStep({ ...unsynced, stride: 1000, weaken }, cut)).rejects.toThrow(/to deep equally contain/);
  });

  test("when any call fails", () =>
    beforeEachStep({ at: ENDINGS["a failed call"].at, stride: 11 }, async (world, move) => {
      ENDINGS["a failed call"].strike(world);
      await move.finish();
      expect(statesIn(world)).toContainEqual(FIRST);
    }));

  test.each([
    ["in the same direction", [A, B]],
    ["in the other", [B, A]],
  ])("when a second move %s comes at any step", (_, route) => {
    const prepare = (world) => route[0] === B && world.run(fill(B));
    return beforeEachStep({ at: ({ name }) => name === "link", prepare }, async (world, move) => {
      // It gives up on the locks that the first move holds.
      await startMove(world, route).finish();
      await move.finish();
      expect(statesIn(world)).toContainEqual(FIRST);
    });
  });

  test("when the target is the source under another name", async () => {
    const world = new World();
    world.run(fill(A));
    const weaken = () => ({ identify: async () => Symbol() });
    const { value } = await startMove(world, [A, A], { weaken }).finish();
    expect([value.kept, statesIn(world)[0]]).toMatchObject([[{ reason: "changed" }], FIRST]);
  });
});

const save = (store) => saveRun(store, { ...RUN, note: "new" }, { keepUpdatedAt: true });
const WRITES = [
  ["a save that keeps its date and its size", save, { note: "new" }],
  ["an output that is replaced by one of its size", (store) => writeOutput(store, "r", "log", "new"), { log: "new" }],
  ["an append to an output", (store) => appendOutput(store, "r", "log", "er"), { log: "older" }],
  ["a new output", (store) => writeOutput(store, "r", "more", "new"), { more: "new" }],
  ["an event", (store) => appendEvents(store, "r", [{ n: 2 }]), { events: [1, 2] }],
  ["a message", (store) => sendMessage(store, "r", "note", 2), { messages: [1, 2] }],
];

describe("a move that races a write at any step leaves the newest state in at least one store", () => {
  /** A write that meets the move's lock waits for it. One that then finds the run gone was never acknowledged. */
  async function race(world, move, write, root = A) {
    const task = world.spawn().start(write(createStore(root)));
    const patience = world.monotonic + 100;
    task.runUntil(() => world.monotonic > patience);
    await move.finish();
    return task.finish().state === "done";
  }
  const racing = (write, change) => async (world, move) => {
    const isAcknowledged = await race(world, move, write);
    const states = statesIn(world);
    // A save after the commit begins a new run.
    if (write === save && states[0]?.events.length === 0)
      expect(states).toEqual([{ note: "new", events: [], messages: [] }, FIRST]);
    else expect(states).toContainEqual(isAcknowledged ? { ...FIRST, ...change } : FIRST);
  };

  test.each(WRITES)("%s", (_, write, change) =>
    beforeEachStep({ at: looksAtSource, stride: write === save ? 1 : 3 }, racing(write, change)),
  );

  test("but not if the stamp is taken afresh for the removal", async () => {
    const weaken = ({ stamp, remove }) => ({
      remove: async (id, what, _, wait) => remove(id, what, await stamp(id, wait), wait),
    });
    const [, write, change] = WRITES[1];
    const search = beforeEachStep({ at: looksAtSource, stride: 2, weaken }, racing(write, change));
    await expect(search).rejects.toThrow(/to deep equally contain/);
  });

  test("on a disk with coarse times and no inode numbers", () => {
    const [, write, change] = WRITES[1];
    const options = { tickMs: 2000, zeroInodes: true };
    return beforeEachStep({ at: looksAtSource, stride: 5, options }, racing(write, change));
  });

  test("a save to the target", () =>
    beforeEachStep({ at: ({ name }) => name === "link" }, async (world, move) => {
      await race(world, move, (store) => saveRun(store, { ...RUN, note: "new" }), B);
      expect(statesIn(world)[1].note).toBe("new");
    }));

  test("a new workspace", () =>
    beforeEachStep({ at: looksAtSource, stride: 3 }, async (world, move) => {
      const isMade = await race(world, move, (store) => workspaceDir(store, "r", "work"));
      expect(Boolean(world.disk.find(`${A}/ws/r/work`))).toBe(isMade);
    }));
});
