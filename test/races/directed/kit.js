// Directed stories: each plays one exact schedule in the simulator, through the public methods, in a few milliseconds.
//
//   test("a late sender is told so", story(() => {
//     const sending = pause(() => far().sendMessage("a", "note"), calling("write", /\.inbox$/));
//     lapse();                                   // its lease runs out
//     open().cancelRun("a");                     // another process takes the lock
//     expect(sending.finish()).toBe("LOCK_LOST");
//   }));

import { syncStore } from "../../../src/api/sync-store.ts";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { nextRequest } from "../../../src/core/queue/requests.ts";
import { fileBackend } from "../../../src/file/backend.ts";
import { createStore } from "../../../src/file/create.ts";
import { encodeRecord } from "../../../src/file/fs/records.ts";
import { encodeEntry, parseEntry } from "../../../src/file/index/entry.ts";
import { Dispatcher } from "../../../src/file/queue/claim-next.ts";
import { failure, simulate } from "../../sim/index.js";
import { ROOT } from "../store-kit.js";
import { calling } from "../weakening.js";

export { calling, ROOT };
export const META = `${ROOT}/.runstore`;
export const HOUR = 3_600_000;

/** That of the story which is being told. */
export let world;
/** While it is set, this carries out the protocol of a store's method. */
let driver;

/** Gives a test's function. */
export const story =
  (tell) =>
  (...args) =>
    simulate({}, (fresh) => {
      world = fresh;
      world.disk.folder("/data");
      tell(...args);
    });

/** A store in a new process, with the methods of `openStoreSync`. Its `run` is for an operation that has no method. */
export function open({ host, ...settings } = {}) {
  const [process, warnings] = [world.spawn({ host }), []];
  const store = createStore(ROOT, { durable: true, warn: (warning) => warnings.push(warning), ...settings });
  const run = (op) => (driver ? driver(process, op) : process.run(op));
  const dispatcher = new Dispatcher(store);
  const backend = fileBackend(store, { run, watchFile: () => () => undefined }, dispatcher);
  return {
    ...syncStore(backend).methods,
    process,
    warnings,
    run: (operation, ...args) => run(operation(store, ...args)),
    kill: () => process.kill(),
    /** How long a worker that finds no run would sleep, unless a file changed or `hasOwnerDied`. */
    idleMs: (options = {}) => backend.claimNext(nextRequest(options), {}),
    hasOwnerDied: () => run(dispatcher.rescuer.hasOwnerDied()),
  };
}

/** On another machine, so that only its lease says whether it lives. */
export const far = () => open({ host: "far" });

/** Time passes while every process stands still. */
export function pass(ms) {
  world.monotonic += ms;
}

export const lapse = () => pass(2 * LEASE_MS);

/** Cuts the power, which loses all that was not synced, and gives a store after the restart. */
export function reboot() {
  world.powerCut();
  lapse();
  return open();
}

/** What an action returns, or the code of the error that it throws. */
export function outcomeOf(action) {
  try {
    return action();
  } catch (error) {
    if (!error.code) throw error;
    return error.code;
  }
}

function drivenBy(standIn, action) {
  driver = standIn;
  try {
    return outcomeOf(action);
  } finally {
    driver = undefined;
  }
}

/** A call of one method that moves only when told to. `action` is called to start it, and again to give its result. */
class Call {
  constructor(action) {
    this.action = action;
    const outcome = drivenBy((process, op) => {
      this.task = process.start(op);
      throw Object.assign(new Error("the call has begun"), { code: "BEGUN" });
    }, action);
    if (!this.task) throw new Error(`the call did not begin: ${outcome}`);
  }

  /** Goes on until it is about to make such a system call. */
  until(isWanted) {
    if (!this.task.runUntil(isWanted)) throw new Error("no schedule reached the call at which this story pauses");
    return this;
  }

  /** Goes on until it has just made one. */
  past(isWanted) {
    let wanted;
    return this.until((call) => {
      if (isWanted(call)) wanted ??= call;
      return wanted !== undefined && call !== wanted;
    });
  }

  /** Goes on by itself after this time, while `world.play()` runs all the calls that are under way. */
  resumeIn(ms) {
    this.task.process.resumeAt = world.monotonic + ms;
  }

  kill() {
    this.task.process.kill();
  }

  /** Gives the result, or the error's code. */
  finish() {
    const { error, value } = this.task.finish();
    return drivenBy(() => {
      if (error) throw error;
      return value;
    }, this.action);
  }
}

export const pause = (action, isWanted) => new Call(action).until(isWanted);
export const pauseAfter = (action, isWanted) => new Call(action).past(isWanted);

/** The commit of a run's file, and the taking of a lock whose name matches. */
export const storing = (id) => calling("rename", new RegExp(`/${id}\\.json$`));
export const locking = (name) => calling("link", new RegExp(`/${name}[.\\w]*\\.lock$`));
/** Any system call on a path that matches. */
export const touching = (pattern) => (call) => calling(call.name, pattern)(call);

const isStep = (call) =>
  call.name === "rename" || call.name === "syncFolder" || calling("unlink", /(?<!\.lock|\.tmp)$/)(call);

/**
 * Like `story`, but told once for each step of one call, and once more for its end. `tell` first gets a function that
 * starts the call, stops it before that step, and returns whether it has ended.
 */
export const atEachStep =
  (tell) =>
  (...args) => {
    for (let step = 0, hasEnded = false; !hasEnded; step++) {
      story(tell)(
        (action) => {
          const [{ task }, passed] = [new Call(action), new Set()];
          hasEnded = !task.runUntil((call) => isStep(call) && passed.add(call).size > step);
          if (task.error) throw task.error;
          return hasEnded;
        },
        ...args,
      );
    }
  };

/** Makes such system calls fail, until the returned function is called. */
export const failing = (isWanted, code = "EIO") =>
  world.intercept((call, _, perform) => {
    if (isWanted(call)) throw failure(code, call);
    return perform();
  });

export const job = (runId, fields) => ({ runId, flowName: "f", ...fields });

/** A store into which these runs were enqueued, and synced. Each is an id or `[id, options, fields]`. */
export function queued(...runs) {
  const store = open();
  for (const run of runs) {
    const [id, options, fields] = [run].flat();
    store.enqueue(job(id, fields), options);
  }
  world.disk.unsynced.syncAll();
  return store;
}

/** The id of the run that a worker is handed next. It keeps the claim. */
export const next = (store = open(), options = {}) => store.claimNext(options)?.run.runId;

const fileOf = (id) => world.disk.tree(ROOT).find((path) => path.endsWith(`/${id}.json`));

/** The substatus or status in a run's file. Looking changes nothing. */
export function state(id) {
  const run = fileOf(id) && JSON.parse(world.disk.text(fileOf(id)));
  return run?.$runstore?.substatus ?? run?.status;
}

export const states = (...ids) => ids.map(state);

/** Changes a run's file as another program would, of which the index hears nothing. */
export function edit(id, change) {
  const run = JSON.parse(world.disk.text(fileOf(id)));
  change(run, run.$runstore?.queue);
  world.disk.put(fileOf(id), run);
}

/** Makes the index say this of a run. Only a store that has read the index in the last seconds believes it. */
export function forge(runId, fields) {
  const entry = parseEntry({ ...job(runId), updatedAt: 1, relPath: `f/${runId}.json`, attempt: 1, ...fields });
  const records = [`A forged ${runId} f`, `S forged - ${encodeEntry(entry)}`].map(encodeRecord);
  world.disk.put(`${META}/journal`, Buffer.concat([world.disk.find(`${META}/journal`).data, ...records]));
}

/** For `forge`: a run that is due, with these terms. */
export const due = (terms, fields) => ({
  status: "paused",
  substatus: "queued",
  runAt: 1,
  group: "f",
  place: { priority: 0, queuedAt: 1, serial: 1, ...terms },
  ...fields,
});

/** A worker that has read the index and made its rounds, and has taken no run. */
export function warm(store = open()) {
  store.claimNext({ flows: "none" });
  return store;
}

/** The paths in a folder of `.runstore`. */
export const filesIn = (folder) => world.disk.tree(`${META}/${folder}`);

/** Puts a link to a folder outside the store in place of one of `.runstore`, with the same files in it. */
export function divert(folder) {
  for (const path of filesIn(folder)) world.disk.put(path.replace(META, "/elsewhere"), world.disk.text(path));
  world.disk.symlink(`/elsewhere/${folder}`, `${META}/${folder}`);
}
