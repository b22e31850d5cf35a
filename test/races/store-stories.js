// Writers, readers and compactions racing in one store.

import fc from "fast-check";
import { expect } from "vitest";
import { tryCompact } from "../../src/file/index/compact.ts";
import { RunIndex } from "../../src/file/index/run-index.ts";
import { isFault } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import { schedules, simulate, worlds } from "../sim/index.js";
import { listRuns, loadRun, saveRun, updateRun } from "../sim/operations.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { Ledger } from "./ledger.js";
import { expectRepairable } from "./retention-kit.js";
import { client, compact, expectListingToMatchLoading, fill, pick, ROOT, several } from "./store-kit.js";

export const IDS = ["a", "b", "A"];

/** Each gets the client and the step. A reader checks what it sees against what was acknowledged when it began. */
export const STEPS = {
  save: ({ process, store, ledger }, { runId, flowName }) =>
    ledger.record(process, runId, (number) =>
      saveRun(store, { runId, flowName, status: number % 2 ? "running" : "failed", labels: { history: `${number}` } }),
    ),
  update: (by, { runId }) => STEPS.move(by, { runId }),
  *move({ process, store, ledger }, { runId, flowName }) {
    const due = ledger.acknowledged();
    const change = (number) => (run) => {
      return { ...run, flowName: flowName ?? run.flowName, labels: { history: `${run.labels.history},${number}` } };
    };
    try {
      yield* ledger.record(process, runId, (number) => updateRun(store, runId, change(number)));
    } catch (error) {
      if (error.code !== "RUN_NOT_FOUND") throw error;
      ledger.check("updateRun", runId, undefined, due);
    }
  },
  *load({ store, ledger }, { runId }) {
    const due = ledger.acknowledged();
    ledger.check("loadRun", runId, yield* loadRun(store, runId), due);
  },
  *list({ store, ledger, warnings }) {
    const due = ledger.acknowledged();
    const { runs } = yield* listRuns(store, { limit: IDS.length + 1 });
    // A listing goes on past a file that cannot be read, and says so.
    if (warnings.some(({ code }) => code === "UNREADABLE")) return;
    for (const id of IDS)
      ledger.check(
        "listRuns",
        id,
        runs.find((run) => run.runId === id),
        due,
      );
  },
  compact: ({ store }) => compact(store),
  "compact in passing": ({ store }) => compact(store, "journal"),
  "compact unlocked": ({ store }) => tryCompact(store, new RunIndex(store)),
};

/** The errors that need no fault to happen. Windows also refuses to replace what a suspended reader has open. */
const ORDINARY = ["NAME_CONFLICT", "LOCK_TIMEOUT", "LOCK_LOST", "RUN_DAMAGED"];

export function* perform(by, script) {
  for (const step of script) {
    try {
      yield* STEPS[step.kind](by, step);
    } catch (error) {
      if (!isFault(error) || (error.code === "RUN_DAMAGED" && !by.ledger.hasForgiven)) throw error;
      if (!ORDINARY.includes(error.code)) by.surprises.push(error.message);
    }
  }
}

const FOCUS = [/journal|seal$|index\.json$/, /\/[abA]\.json$/];
export const WRITING = ["save", "save", "update", "update", "move", "load", "list", "compact"];
export const INDEXING = ["save", "save", "move", "list", "compact", "compact in passing"];

/** A store in one of the states in which a race can find it. */
export function setUp(world, start, durable, large) {
  const shared = { ledger: new Ledger(), surprises: [] };
  const join = (kind) => {
    const warnings = [];
    return { ...client(world, kind, { durable, warn: (warning) => warnings.push(warning) }), ...shared, warnings };
  };
  world.disk.folder("/data");
  const fillers = large ? fill(world) : 0;
  const first = join("spared");
  const steps = { empty: [], saved: ["save"], compacted: ["save", "compact"], flat: ["save"] }[start];
  if (large) first.process.run(compact(first.store));
  first.process.run(
    perform(
      first,
      steps.map((kind) => ({ kind, runId: "a", flowName: "f" })),
    ),
  );
  if (start === "flat") world.run(sys.rename(`${ROOT}/f/a.json`, `${ROOT}/a.json`));
  if (!durable || start === "flat") world.disk.unsynced.syncAll();
  return { ...shared, join, fillers };
}

/**
 * Two rounds, so that the second meets what the first one's crashes left. After each, a reader that has been open all
 * along and a fresh one must both see every acknowledged write, in listing and in loading.
 */
export function nothingIsLost({ events, steps = WRITING, kinds = [], large = false, durable = false, prepare }) {
  const step = fc.record({ kind: pick(...steps), runId: pick("a", "a", ...IDS), flowName: pick("f", "f", "g", "F") });
  const actor = fc.record({
    kind: pick("async", "blocking", "drop-in", "same store", ...kinds),
    script: several(step, 1, 2),
  });
  const round = fc.record({
    actors: several(actor, 2, 3),
    schedule: schedules({ events, reach: 6, focus: FOCUS }),
    looks: pick(true, false),
  });
  const start = pick("compacted", "saved", "empty", large ? "compacted" : "flat");
  return fc.property(worlds(), start, several(round, 1, 2), (options, start, rounds) =>
    simulate(
      options,
      (world) => {
        prepare?.(world);
        const { ledger, surprises, join, fillers } = setUp(world, start, durable, large);
        watchLeaseHazard(world);
        let veteran = join("spared");
        if (rounds[0].looks) veteran.process.run(STEPS.list(veteran));
        for (const [index, { actors, schedule, looks }] of rounds.entries()) {
          let by = veteran;
          for (const { kind, script } of actors) {
            if (kind !== "same store") by = join(kind);
            by.process.start(perform(by, script));
          }
          world.play(schedule);
          if (durable && schedule.seed % 2 === 0) world.powerCut(schedule.seed);
          if (veteran.process.state !== "alive") {
            veteran = join("spared");
            if (!durable) ledger.forgive();
          }
          expect(world.openDescriptors()).toEqual([]);
          if (!looks && index < rounds.length - 1) continue;
          const readers = [veteran, join("spared")];
          for (const reader of looks ? readers : readers.reverse()) {
            const runs = expectListingToMatchLoading(reader, IDS, fillers, ledger.hasForgiven);
            for (const id of IDS) ledger.check("the store", id, runs.get(id));
          }
        }
        const faultless = rounds.every(({ schedule }) => schedule.moves.every(({ event }) => !event?.fail));
        if (faultless && !world.isWindows) expect(surprises).toEqual([]);
        // Without a sync, a power cut can take a run's content.
        const tolerated = ledger.hasForgiven ? ["DAMAGED_RUN", "SET_ASIDE"] : [];
        // A move that is cut short as the clock jumps leaves an old copy that seems the newer, which a repair keeps.
        const hasJumped = rounds.some(({ schedule }) => schedule.moves.some(({ event }) => event?.jumpMs));
        expectRepairable(world, tolerated, hasJumped);
      },
      metLeaseHazard,
    ),
  );
}
