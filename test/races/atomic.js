// The promise that operations on a run are atomic: however they overlap, their results and the state that they leave
// are those of some order in which they could have run one by one. One that was cut short counts wholly or not at all.

import { isDeepStrictEqual } from "node:util";
import { LEASE_MS, LOCK_TIMEOUT_MS } from "../../src/core/limits.ts";
import { EventReader } from "../../src/core/trace/reader.ts";
import { readEvents } from "../../src/file/events/read.ts";
import { explore, World } from "../sim/index.js";
import * as operations from "../sim/operations.js";
import { tally } from "../sim/tally.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { belongingsLeft, OLD, POLICY } from "./retention-kit.js";
import { patchOf } from "./states.js";
import { client, compact, expectListingToMatchLoading, isFiller, ROOT, unless } from "./store-kit.js";

const { claimRun, listRuns, loadRun, recoverRuns, saveRun, updateRun } = operations;

/** Times are left out, since they depend on the schedule. */
const gist = (run) =>
  run && [run.flowName, run.status, run.labels?.by, run.pinned, Object.keys(run.phases ?? {})].join();
const signed = (run, mark) => ({ ...run, labels: { by: (run.labels?.by ?? "") + mark } });

function* giving(op, summarise = () => "done") {
  return summarise(yield* op);
}

function* eventsOf(store) {
  const reader = new EventReader({});
  const marks = [];
  do for (const { event } of yield* readEvents(store, "a", reader)) marks.push(event.mark);
  while (!reader.caughtUp);
  return marks.join();
}

/** Each gets `{ store, mark, session }` and gives what its caller learns. `mark` tells the callers' writes apart. */
const OPERATIONS = {
  save: ({ store, mark }) => giving(saveRun(store, signed(OLD, mark))),
  "save in g": ({ store, mark }) => giving(saveRun(store, signed({ ...OLD, flowName: "g" }, mark))),
  create: ({ store, mark }) => giving(saveRun(store, signed(OLD, mark), { ifAbsent: true })),
  "create in g": ({ store, mark }) =>
    giving(saveRun(store, signed({ ...OLD, flowName: "g" }, mark), { ifAbsent: true })),
  update: ({ store, mark }) =>
    giving(
      updateRun(store, "a", (run) => signed(run, mark)),
      gist,
    ),
  pin: ({ store }) => giving(updateRun(store, "a", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true })),
  move: ({ store, mark }) =>
    giving(
      updateRun(store, "a", (run) => signed({ ...run, flowName: run.flowName === "f" ? "g" : "f" }, mark)),
      gist,
    ),
  delete: ({ store }) => giving(operations.deleteRun(store, "a"), ({ removed }) => removed),
  // A pass leaves alone a run that is being written, and may say so or not.
  prune: ({ store }) => giving(operations.prune(store, { policy: POLICY }), ({ removed }) => removed.join() || UNSURE),
  repair: ({ store }) => giving(operations.verify(store, { repair: true })),
  compact: ({ store }) => giving(compact(store)),
  "compact in passing": ({ store }) => giving(compact(store, "journal")),

  load: ({ store }) => giving(loadRun(store, "a"), gist),
  list: ({ store }) =>
    giving(listRuns(store), ({ runs }) =>
      runs.flatMap((run) => (isFiller(run) ? [] : gist({ ...run, phases: {} }))).join(),
    ),

  output: ({ store, mark }) => giving(operations.writeOutput(store, "a", "log", mark)),
  "read output": ({ store }) => giving(operations.readOutput(store, "a", "log"), ({ text }) => text),
  event: ({ store, mark }) => giving(operations.appendEvents(store, "a", [{ mark }])),
  "read events": ({ store }) => eventsOf(store),

  claim: ({ store }) => giving(claimRun(store, "a"), ({ claimed }) => gist(claimed.run)),
  recover: ({ store }) => giving(recoverRuns(store), ({ recovered }) => recovered.join()),
  cancel: ({ store }) => giving(operations.requestCancel(store, "a")),
  checkpoint: ({ session, mark }) => giving(session.checkpoint(patchOf(session, { phases: { [mark]: {} } }))),
  // A change of a label makes the owner write the whole run.
  fold: ({ session, mark }) => giving(session.checkpoint(patchOf(session, { labels: { by: mark } }))),
  finish: ({ session, mark }) =>
    giving(session.finish(patchOf(session, { status: "blocked", phases: { [mark]: {} } }))),

  // Each of these is atomic only against a rival that cannot see its middle, or stands still meanwhile.
  *"claim and checkpoint"(party) {
    const session = yield* claimRun(party.store, "a");
    return yield* OPERATIONS.checkpoint({ ...party, session });
  },
  *"save and fill"(party) {
    for (const name of ["save", "output", "event"]) yield* OPERATIONS[name](party);
  },
  *"update and compact"(party) {
    yield* OPERATIONS.update(party);
    yield* compact(party.store);
  },
};
const OWNERS = ["checkpoint", "fold", "finish"];

/** The result of an operation that may or may not have taken effect. */
const UNSURE = Symbol("unsure");

/** Looks that a race can ask for, beside that at the run itself. Each gets a new client, and may change the store. */
export const AFTERWARDS = {
  /** What a recovery makes of the run once every process is dead. */
  recovery({ process, store }, world) {
    for (const other of world.living()) if (other !== process) other.kill();
    world.monotonic += 2 * LEASE_MS;
    process.run(recoverRuns(store));
    return [gist(process.run(loadRun(store, "a"))), world.disk.tree(`${ROOT}/.runstore/live`)];
  },
  /** What the run has or, if it is gone, what the next run with its id inherits. */
  belongings({ process, store }, world) {
    world.monotonic += 2 * LEASE_MS;
    if (!process.run(loadRun(store, "a"))) process.run(saveRun(store, OLD));
    const output = process.run(unless(["OUTPUT_NOT_FOUND"], operations.readOutput(store, "a", "log")));
    return [
      output?.text,
      process.run(eventsOf(store)),
      belongingsLeft(world).filter((path) => !path.includes("trace")),
    ];
  },
};

/** Puts the race's clients into the world, with their operations not yet begun. */
function gather(world, { from, between, kinds = [], durable = false, isWarm, ownerOversleeps }) {
  world.startFrom(from);
  const parties = [];
  for (const [index, name] of between.entries()) {
    const by = kinds[index] === "same store" ? parties.at(-1) : client(world, kinds[index], { durable });
    const party = { process: by.process, store: by.store, name, mark: `m${index}` };
    if (isWarm) for (const look of ["list", "load"]) by.process.run(OPERATIONS[look](party));
    if (OWNERS.includes(name)) {
      party.session = by.session ?? by.process.run(claimRun(by.store, "a"));
      by.process.run(party.session.checkpoint(patchOf(party.session, { phases: { first: {} } })));
    }
    parties.push({ ...party, op: OPERATIONS[name](party) });
  }
  if (ownerOversleeps) world.monotonic += LEASE_MS + 1000;
  return parties;
}

function stateOf(world, { afterwards = [], fillers, isWarm }, parties) {
  const reader = client(world, "spared", { durable: false });
  const veterans = parties.filter(
    ({ process, name }) => process.state === "alive" && (isWarm || /^(load|list)$/.test(name)),
  );
  const [runs] = [reader, ...veterans].map((each) => expectListingToMatchLoading(each, ["a"], fillers));
  return [gist(runs.get("a")), ...afterwards.map((look) => look(reader, world))];
}

const resultOf = ({ value, error }) => error?.code ?? value;

/** Every order of every subset. */
const sequencesOf = (items) => [
  [],
  ...items.flatMap((item) => sequencesOf(items.filter((other) => other !== item)).map((rest) => [item, ...rest])),
];

/** Runs the operations in `order` one by one. The processes of those in `dying` are killed as soon as they return. */
function oneByOne(race, order, dying) {
  const world = new World(race.world);
  const parties = gather(world, race);
  const results = [];
  function die(process) {
    process.kill();
    if (process.host !== "here") world.monotonic += LEASE_MS + 1000;
  }
  for (const [index, { process }] of parties.entries())
    if (dying.includes(index) && !order.includes(index)) die(process);
  for (const index of order) {
    const { process, op } = parties[index];
    results[index] = resultOf(process.start(op).finish());
    if (dying.includes(index)) die(process);
  }
  return { results, state: stateOf(world, race, parties) };
}

/**
 * Explores a race, and takes the options of `explore` beside these:
 *
 * - `from`: a state of states.js, and `fillers`, the number of its other runs.
 * - `between`: names of `OPERATIONS`, and `kinds`: the kind of client for each, or "same store".
 * - `isWarm`: whether the clients have read the run before. Like all that read it, they must then see the outcome too.
 * - `ownerOversleeps`: whether a lease has passed since the run was claimed.
 * - `afterwards`: some of `AFTERWARDS`.
 */
export function expectAtomic(race) {
  const orders = sequencesOf([...race.between.keys()]).reverse();
  function reference(order, dying) {
    if (!tally.memo.has(race)) tally.memo.set(race, new Map());
    const [references, key] = [tally.memo.get(race), `${order} ${dying}`];
    if (!references.has(key)) references.set(key, oneByOne(race, order, dying));
    return references.get(key);
  }

  function story(world, schedule) {
    const parties = gather(world, race);
    if (race.events?.some(({ suspendMs }) => suspendMs)) watchLeaseHazard(world);
    race.prepare?.(world);
    const tasks = parties.map(({ process, op }) => process.start(op));
    world.play(schedule);

    const mayFail = (code) =>
      world.events.some(({ fail, suspendMs }) => code === fail || (suspendMs && /^LOCK_|CLAIM/.test(code))) ||
      (code === "LOCK_TIMEOUT" && world.stalledMs > LOCK_TIMEOUT_MS - 1000) ||
      (race.ownerOversleeps && /CLAIM/.test(code));
    const results = tasks.map((task) =>
      task.state === "killed" || mayFail(task.error?.code ?? "") ? UNSURE : resultOf(task),
    );
    // One that has outslept its lease counts as dead too.
    const dead = [...tasks.keys()].filter(
      (index) => tasks[index].process.state !== "alive" || tasks[index].process.resumeAt > 0,
    );
    const state = stateOf(world, race, parties);
    const explains = (order, dying) =>
      results.every((result, index) => result === UNSURE || order.includes(index)) &&
      isDeepStrictEqual(reference(order, dying).state, state) &&
      results.every((result, index) => result === UNSURE || result === reference(order, dying).results[index]);
    if (orders.some((order) => explains(order, []) || explains(order, dead))) return;
    const told = tasks.map((task, index) => `${race.between[index]}: ${task.state} ${String(resultOf(task))}`);
    throw new Error(`no order of the operations explains this: ${told.join("; ")}; leaving ${JSON.stringify(state)}`);
  }
  return explore(story, { ...race, isExcused: metLeaseHazard });
}
