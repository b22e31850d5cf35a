// Owners, their successors, recoverers and readers racing for one run. Every write adds a phase of its own.

import fc from "fast-check";
import { expect } from "vitest";
import { LEASE_MS } from "../../src/core/limits.ts";
import { encodePatch } from "../../src/core/runs/patch.ts";
import { faultOf } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import { schedules, simulate, worlds } from "../sim/index.js";
import { claimRun, listRuns, loadRun, recoverRuns, updateRun } from "../sim/operations.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { expectRepairable } from "./retention-kit.js";
import { client, compact, expectListingToMatchLoading, fill, pick, several } from "./store-kit.js";

export const ID = "job";
/** Enough checkpoints for a synced log to get a tail. */
const BURST = Array(19).fill("append");
export const FOCUS = [/\.(log|tail)$/, /\.claim$|job\.json$/];

/** What has been promised so far. */
export class Promises {
  acknowledged = new Set();
  /** The phases that some reader has seen since the machine started. */
  seen = new Set();
  /** `{ process, writing, displaced, since }` for each claim that was granted. */
  owners = [];
  #lastPhase = 0;

  constructor(world) {
    this.world = world;
  }

  newPhase() {
    return `p${++this.#lastPhase}`;
  }

  /** Runs a write that is allowed only where there is no owner, and holds it against those who were owners. */
  *displacing(process, op, hasWritten = () => true) {
    const before = [...this.owners];
    const result = yield* op;
    for (const owner of hasWritten(result) ? before : []) {
      owner.displaced = true;
      if (!owner.writing || owner.process.state !== "alive") continue;
      const mayHaveLapsed = this.hasFarHosts && this.world.monotonic - owner.since > LEASE_MS;
      if (!mayHaveLapsed) throw new Error(`${process.name} wrote a run that ${owner.process.name} owns`);
    }
    return result;
  }

  *read(store) {
    const due = [...this.acknowledged, ...this.seen];
    const run = yield* loadRun(store, ID);
    const phases = Object.keys(run?.phases ?? {});
    for (const phase of due.filter((each) => !phases.includes(each))) {
      throw new Error(
        this.acknowledged.has(phase) ? `the acknowledged ${phase} is lost` : `${phase} was seen, and is gone`,
      );
    }
    for (const phase of phases) {
      if (run[phase] !== true) throw new Error(`half of ${phase} is seen`);
      this.seen.add(phase);
    }
  }
}

function* write(promises, owner, session, fields, act) {
  const [phase, { displaced }] = [promises.newPhase(), owner];
  const patch = encodePatch({ ...fields, [phase]: true, phases: { [phase]: {} } }, session.claimed.fixed);
  if (yield* faultOf(act([patch]))) return;
  if (displaced) throw new Error(`${owner.process.name} was displaced, and yet its ${phase} is acknowledged`);
  promises.acknowledged.add(phase);
}

export const ROLES = {
  *own({ process, store }, promises, { work, ending }) {
    const since = promises.world.monotonic;
    const session = yield* promises.displacing(process, claimRun(store, ID, { create: { flowName: "f" } }));
    const owner = { process, since, writing: true, displaced: false };
    const rival = promises.owners.find((other) => other.writing && other.process.state === "alive");
    if (rival && !promises.hasFarHosts) throw new Error(`two owners: ${process.name} and ${rival.process.name}`);
    promises.owners.push(owner);
    for (const kind of work.flatMap((each) => (each === "burst" ? BURST : each))) {
      // A pause lets the owner's timer fold the log, and a label makes the checkpoint itself a fold.
      if (kind === "pause") yield* sys.sleep(1300);
      const fields = kind === "fold" ? { labels: { at: `${since}` } } : {};
      yield* write(promises, owner, session, fields, (patches) => session.checkpoint(patches));
    }
    if (ending === "stay") return;
    owner.writing = false;
    if (ending === "finish")
      yield* write(promises, owner, session, { status: "blocked" }, (last) => session.finish(last));
    yield* session.release();
  },
  *update({ process, store }, promises) {
    const phase = promises.newPhase();
    const change = (run) => ({ ...run, [phase]: true, phases: { ...run.phases, [phase]: {} } });
    yield* promises.displacing(process, updateRun(store, ID, change));
    promises.acknowledged.add(phase);
  },
  *recover({ process, store }, promises) {
    // A run that is recovered was running, so whoever owned it before has either lost it or lives.
    yield* promises.displacing(process, recoverRuns(store), ({ recovered }) => recovered.length > 0);
  },
  *read({ store }, promises, { work }) {
    for (const _ of [0, ...work]) yield* promises.read(store);
  },
  list: ({ store }) => listRuns(store),
  compact: ({ store }) => compact(store),
};

export function* act(by, promises, actor) {
  const fault = yield* faultOf(ROLES[actor.role](by, promises, actor));
  if (fault?.code === "RUN_DAMAGED") throw fault;
}

/** Once all owners are dead, one recovery leaves a plain file that is not running and lacks nothing. */
export function expectRecovery(world, promises, durable) {
  for (const process of world.living()) process.kill();
  world.monotonic += 2 * LEASE_MS;
  const { process, store } = client(world, "spared", { durable });
  process.run(recoverRuns(store));
  process.run(promises.read(store));
  const run = process.run(loadRun(store, ID));
  expect(run?.status).not.toBe("running");
  expect(JSON.parse(world.disk.text("/data/runs/f/job.json") ?? "null")).toEqual(run ?? null);
  expect(world.disk.tree("/data/runs/.runstore/live")).toEqual([]);
}

export function noCheckpointIsLost({ events, kinds = [], durable = false, large = false, prepare }) {
  const actor = fc.record({
    kind: pick("async", "blocking", "same store", ...kinds),
    role: pick("own", "own", "own", "read", "read", "recover", "update", "list", "compact"),
    work: several(pick("append", "append", "append", "fold", "pause", ...(durable ? ["burst"] : [])), 1, 3),
    ending: pick("stay", "finish", "release"),
  });
  const plan = schedules({ events, reach: 5, maxMoves: 10, focus: FOCUS });
  const round = fc.record({ actors: several(actor, 2, 3), schedule: plan, headStart: pick(false, true) });
  return fc.property(worlds(), several(round, 1, 2), (options, rounds) => {
    const story = (world) => {
      prepare?.(world);
      watchLeaseHazard(world);
      world.disk.folder("/data");
      const promises = Object.assign(new Promises(world), { hasFarHosts: kinds.includes("other host") });
      const join = (kind) => client(world, kind, { durable });
      const fillers = large ? fill(world) : 0;
      let veteran = join("spared");
      if (large) veteran.process.run(compact(veteran.store));
      for (const { actors, schedule, headStart } of rounds) {
        const { boots } = world;
        let by = join("async");
        for (const [index, each] of actors.entries()) {
          if (each.kind !== "same store") by = join(each.kind);
          const task = by.process.start(act(by, promises, index === 0 ? { ...each, role: "own" } : each));
          // Claiming takes a hundred calls, and would use up the moves that should fall among the checkpoints.
          if (index === 0 && headStart)
            task.runUntil(() => promises.owners.some(({ process }) => process === by.process));
        }
        world.play(schedule);
        if (durable && schedule.seed % 2 === 0) world.powerCut(schedule.seed);
        if (world.boots > boots) {
          promises.seen.clear();
          veteran = join("spared");
        }
        for (const reader of [veteran, join("spared")]) {
          reader.process.run(promises.read(reader.store));
          expectListingToMatchLoading(reader, [ID], fillers);
        }
        const staying = promises.owners.filter(({ writing, process }) => writing && process.state === "alive");
        // An owner keeps its claim, its log and the log's tail open.
        expect(world.openDescriptors().length, "open descriptors").toBeLessThanOrEqual(
          (durable ? 3 : 2) * staying.length,
        );
      }
      expectRecovery(world, promises, durable);
      expectRepairable(world);
    };
    simulate(options, story, metLeaseHazard);
  });
}

export function recoverersFinaliseOnce({ events }) {
  const kinds = several(pick("async", "blocking", "same store"), 2, 3);
  const [death, race] = [schedules({ maxMoves: 2, reach: 8, focus: FOCUS }), schedules({ events, focus: FOCUS })];
  return fc.property(worlds(), death, kinds, race, (options, { moves }, recoverers, schedule) =>
    simulate(options, (world) => {
      world.disk.folder("/data");
      const promises = new Promises(world);
      const owner = client(world);
      owner.process.start(act(owner, promises, { role: "own", work: ["append", "fold", "append"], ending: "stay" }));
      const kill = { act: () => owner.process.kill() };
      world.play({ seed: 0, moves: moves.map((move, index) => ({ ...move, event: index === 1 ? kill : undefined })) });
      owner.process.kill();
      const wasRunning = world.run(loadRun(owner.store, ID))?.status === "running";

      const finalStates = new Set();
      world.watch(({ call, error }) => {
        if (call.name === "rename" && call.args[1].endsWith("job.json") && !error)
          finalStates.add(world.disk.text(call.args[1]));
      });
      let by = client(world);
      const tasks = recoverers.map((kind) => {
        if (kind !== "same store") by = client(world, kind);
        return by.process.start(recoverRuns(by.store));
      });
      world.play(schedule);
      const reports = tasks.flatMap(({ value }) => value?.recovered ?? []);
      const undisturbed = !world.isWindows && schedule.moves.every(({ event }) => !event);
      expect(reports.length).toBeLessThanOrEqual(Number(wasRunning));
      if (undisturbed) expect(reports.length).toBe(Number(wasRunning));
      expectRecovery(world, promises);
      expect(finalStates.size).toBe(Number(wasRunning));
    }),
  );
}
