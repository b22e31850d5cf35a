// Retention racing writers, swapped folders and `verify`.

import fc from "fast-check";
import { expect } from "vitest";
import { encodePatch } from "../../src/core/runs/patch.ts";
import { schedules, simulate, worlds } from "../sim/index.js";
import {
  appendEvents,
  claimRun,
  deleteRun,
  loadRun,
  prune,
  removeWorkspace,
  saveRun,
  saveWithPolicy,
  updateRun,
  verify,
  workspaceDir,
  writeOutput,
} from "../sim/operations.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import {
  BELONGINGS,
  belongingsLeft,
  expectOutsideUntouched,
  expectRepairable,
  furnish,
  OLD,
  POLICY,
  SCRATCH,
  swapForLink,
  WORKSPACE,
} from "./retention-kit.js";
import { client, compact, expectListingToMatchLoading, pick, several, unless } from "./store-kit.js";

const FOCUS = [/\/a\.json$/, /\/a\.json\.lock$/, /id\.a\./, /\/(a|deep|build)$/];
export const SWAPS = pick("a", "build", "deep", "ws", "ctx", "outputs").map((name) => ({
  act: (world) => swapForLink(world, name),
}));

const SWEEPS = {
  prune: (store) => prune(store, { policy: POLICY }),
  save: (store) => saveWithPolicy(store, { ...OLD, runId: "b" }, POLICY),
};

/** Each takes the run out of the policy's reach. All but a whole save fail if the run is gone. */
const RESCUES = {
  save: (store) => saveRun(store, OLD),
  "save in another flow": (store) => saveRun(store, { ...OLD, flowName: "g" }),
  resume: (store) => updateRun(store, "a", (run) => ({ ...run, status: "running" }), { keepUpdatedAt: true }),
  pin: (store) => updateRun(store, "a", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true }),
  claim: (store) => claimRun(store, "a"),
};

/** Whatever happens, a run that was written after it was selected stays, and so does all that lies outside. */
export function onlyWhatIsProvenGoes({ events, kinds = [], durable = false, fixed, prepare }) {
  const kind = pick("async", "blocking", "drop-in", ...kinds);
  const story = fc.record({
    sweepers: several(fc.tuple(kind, pick(...Object.keys(SWEEPS))), 1, 2),
    rescuers: several(fc.tuple(kind, pick(...Object.keys(RESCUES))), 0, 1),
    isUsed: pick(false, false, false, false, true),
    schedule: schedules({ events, reach: 8, focus: FOCUS }),
  });
  return fc.property(worlds(fixed), story, (options, { sweepers, rescuers, isUsed, schedule }) =>
    simulate(
      options,
      (world) => {
        furnish(world);
        watchLeaseHazard(world);
        const user = isUsed && world.spawn({ cwd: WORKSPACE, bystander: true });
        function start(by, act, isSweeper) {
          const { process, store } = client(world, by, { durable });
          return Object.assign(process, { isSweeper }).start(act(store));
        }
        for (const [by, name] of sweepers) start(by, SWEEPS[name], true);
        const [rescue] = rescuers.map(([by, name]) => ({ name, task: start(by, RESCUES[name]) }));
        prepare?.(world);
        world.play(schedule);

        const hadSwap = schedule.moves.some(({ event }) => event?.act);
        const isSafe = user && user.state === "alive" && !hadSwap;
        const run = world.run(loadRun(client(world).store, "a"));
        const left = belongingsLeft(world).filter((path) => !path.includes("trace"));
        expectOutsideUntouched(world);
        if (rescue?.task.state === "done") expect(run, "the run that was written after it was selected").toBeDefined();
        // Another host cannot see who works in a folder.
        if (isSafe && kinds.length === 0) expect(left, "what a process was using").toContain(`${WORKSPACE}/deep/file`);
        if (run && !hadSwap && !rescue?.name.startsWith("save")) expect(belongingsLeft(world)).toEqual(BELONGINGS);
        expectListingToMatchLoading(client(world, "spared"), ["a", "b"]);

        if (user) user.kill();
        expectRepairable(world, ["ABANDONED_RUN", ...(hadSwap ? ["STRAY_FILE"] : [])]);
        expectOutsideUntouched(world);
        if (!run) expect(belongingsLeft(world), "what a deleted run left").toEqual([]);
      },
      metLeaseHazard,
    ),
  );
}

const WORK = {
  ...SWEEPS,
  ...RESCUES,
  move: (store) => updateRun(store, "a", (run) => ({ ...run, flowName: "g" })),
  end: (store) => updateRun(store, "a", (run) => ({ ...run, status: "failed" })),
  delete: (store) => deleteRun(store, "a", { force: true }),
  output: (store) => writeOutput(store, "a", "log", "more"),
  events: (store) => appendEvents(store, "a", [{}]),
  workspace: (store) => workspaceDir(store, "a", "more"),
  "remove workspace": (store) => removeWorkspace(store, "a", "build"),
  compact,
  *live(store) {
    const session = yield* claimRun(store, "a");
    yield* session.checkpoint([encodePatch({ n: 1 }, session.claimed.fixed)]);
    yield* session.release();
  },
};

function* work(store, script) {
  for (const name of script) {
    yield* unless(["RUN_NOT_FOUND", "RUN_CLAIMED", "RUN_COMPLETED"], WORK[name](store));
  }
}

/** Nobody is killed and no call fails, so whatever `verify` sees half done is no problem. */
export function healthyWritersAreNoProblem() {
  const script = several(pick(...Object.keys(WORK)), 1, 3);
  const schedule = schedules({ reach: 8, maxMoves: 24, focus: [...FOCUS, /journal|seal$|index\.json$/] });
  // Windows refuses to replace what a reader has open, and a writer that gives up does leave something.
  const platforms = worlds().filter(({ platform }) => platform !== "win32");
  return fc.property(platforms, several(script, 1, 2), schedule, (options, scripts, schedule) =>
    simulate(options, (world) => {
      furnish(world);
      const checker = client(world);
      const verifying = checker.process.start(verify(checker.store));
      for (const steps of scripts) {
        const { process, store } = client(world, "async", { durable: false });
        process.start(work(store, steps));
      }
      world.play(schedule);
      // A schedule can stall a writer between a run's end and the release of its scratch for all of verify's 2 s.
      const isStalled = ({ path }) => path === SCRATCH && world.monotonic > 2000 && scripts.flat().includes("end");
      expect(verifying.error ?? verifying.value.problems.filter((problem) => !isStalled(problem))).toEqual([]);
    }),
  );
}
