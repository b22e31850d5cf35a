// Stories about a pool of workers: small ones for `explore`, and a large random one.

import fc from "fast-check";
import { expect } from "vitest";
import { faultOf } from "../../src/file/sys/failure.ts";
import { explore, schedules, simulate, worlds } from "../sim/index.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { Pool } from "./queue-pool.js";
import { expectRepairable } from "./retention-kit.js";
import { pick, several } from "./store-kit.js";

/** A store with these `[id, job]` enqueued, after a worker has taken so many turns. */
export const given = (runs, turns = 0, options = {}) =>
  Pool.after(function* (pool, by) {
    for (const [id, job] of runs) yield* pool.enqueue(by, id, job);
    for (let turn = 0; turn < turns; turn++) yield* pool.work(by);
  }, options);

/** Starts the job of a run that a client has claimed beforehand. */
export function performing(pool, kind = "async") {
  const by = pool.join(kind);
  return by.process.start(faultOf(pool.perform(by, by.process.run(pool.claim(by)))));
}

/**
 * Tries every schedule of the tasks that `begin(pool)` starts, with one preemption or event unless told otherwise.
 * `prepare` may weaken the protocol.
 */
export function race({ from, begin, prepare, durable, limit, ...options }) {
  function story(world, schedule) {
    const pool = Pool.from(world, from, { durable, limit });
    prepare?.(world);
    watchLeaseHazard(world);
    begin(pool);
    world.play(schedule);
    if (durable) world.powerCut();
    pool.settle();
  }
  return explore(story, { preemptions: 1, isExcused: metLeaseHazard, ...options });
}

const EVERY_JOB = [
  ["inbox", "listener"],
  ["tree", "parent"],
  ["again", "retry"],
  ["later", "nap"],
];
const STORES = [given(EVERY_JOB), given(EVERY_JOB, 2), given(EVERY_JOB.slice(0, 2), 1, { small: true })];
const FOCUS = [/\.claim$|\.log$/, /\.json$/, /\.inbox$|\.cancel$|\/keys\//];

const STEPS = {
  work: (pool, by) => pool.work(by),
  hold: (pool, by) => pool.claim(by),
  send: (pool, by, name) => pool.send(by, "inbox", name),
  "send again": (pool, by) => pool.send(by, "inbox", "same"),
  enqueue: (pool, by, name) => pool.enqueue(by, name, "plain", { key: "same" }),
  "cancel a tree": (pool, by) => pool.cancel(by, "tree"),
  "cancel a listener": (pool, by) => pool.cancel(by, "inbox"),
};
const STEP = pick(...Object.keys(STEPS), "work", "work", "work", "work", "work", "send", "cancel a tree");

export function everyPromiseHolds({ events, kinds = ["async", "blocking", "same store"], durable = false }) {
  const actor = fc.record({ kind: pick(...kinds), steps: several(STEP, 1, 3) });
  const schedule = schedules({ events, reach: 8, maxMoves: 14, focus: FOCUS });
  const facts = fc.record({ from: pick(0, 1, 2), limit: pick(undefined, 1, 2) });
  return fc.property(worlds(), facts, several(actor, 2, 4), schedule, (options, { from, limit }, actors, moves) => {
    function story(world) {
      const pool = Pool.from(world, STORES[from], { durable, limit });
      watchLeaseHazard(world);
      function* act(by, slot, steps) {
        for (const [index, step] of steps.entries()) {
          const fault = yield* faultOf(STEPS[step](pool, by, `n${slot}-${index}`));
          if (fault?.code === "RUN_DAMAGED") throw fault;
        }
      }
      let by = pool.join();
      for (const [slot, { kind, steps }] of actors.entries()) {
        if (kind !== "same store") by = pool.join(kind);
        by.process.start(act(by, slot, steps));
      }
      world.play(moves);
      const holding = pool.owners.filter((owner) => !owner.isStopping && owner.by.process.state === "alive");
      // An owner keeps its claim and its log open. Any more, and a run was claimed for nobody.
      expect(world.openDescriptors().length, "open descriptors").toBeLessThanOrEqual(2 * holding.length);
      if (durable && moves.seed % 2 === 0) world.powerCut(moves.seed);
      pool.settle();
      // A message that a crash cut off stays in its inbox.
      expectRepairable(world, ["DAMAGED_RECORD"]);
    }
    simulate(options, story, metLeaseHazard);
  });
}
