import { expect, test } from "vitest";
import { underLock } from "../../src/file/lock/take.ts";
import { sys } from "../../src/file/sys/op.ts";
import { simulate } from "../sim/index.js";
import { skipping } from "./weakening.js";

const WAIT = { timeoutMs: Infinity, leaseMs: 30_000, brief: true };

/** How often a writer that never pauses takes the lock while another waits for it, at worst. */
function mostOvertakes(prepare, wait = WAIT) {
  const counts = [];
  for (let seed = 0; seed < 6; seed++) {
    simulate({ seed }, (world) => {
      prepare?.(world);
      let [turns, served] = [0, false];
      function* busy() {
        while (!served && turns < 40) yield* underLock("/data/lock", wait, () => sys.sleep(++turns && 20));
      }
      function* waiter() {
        yield* sys.sleep(30 + seed);
        const before = turns;
        yield* underLock("/data/lock", wait, sys.now);
        counts.push(turns - before);
        served = true;
      }
      world.disk.folder("/data");
      world.spawn({ blocking: true }).start(busy());
      const task = world.spawn().start(waiter());
      world.play();
      expect([task.state, task.error]).toEqual(["done", undefined]);
    });
  }
  return Math.max(...counts);
}

test("a waiter gets its turn beside a writer that never pauses", () => {
  expect(mostOvertakes()).toBeLessThanOrEqual(2);
});

test("without the waiter's request it does not", () => {
  expect(mostOvertakes(skipping(({ name, args }) => name === "write" && args[1].length === 1))).toBeGreaterThan(10);
});

test("a waiter gets its turn beside a writer that holds a twin of the lock", () => {
  expect(mostOvertakes(undefined, { ...WAIT, twin: "/data/twin", withTwin: true })).toBeLessThanOrEqual(2);
});

test("a waiter does not write to a lock whose second name is another than its twin", () => {
  simulate({}, (world) => {
    const wait = { ...WAIT, twin: "/data/twin" };
    function* backedUp() {
      yield* sys.link("/data/lock", "/data/backup");
      yield* sys.sleep(100);
    }
    world.disk.folder("/data");
    world
      .spawn()
      .start(underLock("/data/lock", wait, backedUp))
      .runUntil(({ name, args }) => name === "link" && args[1] === "/data/backup");
    world.tasks[0].step();
    const before = world.disk.text("/data/backup");
    world.spawn().start(underLock("/data/lock", wait, sys.now));
    world.play();
    expect([before.at(-1), world.disk.text("/data/backup")]).toEqual(["}", before]);
  });
});
