// Workers and clients of a queue with limits, exclusive keys and schedules. A broken promise throws.

import { LEASE_MS } from "../../src/core/limits.ts";
import { nextRequest } from "../../src/core/queue/requests.ts";
import { stateOf } from "../../src/core/queue/state.ts";
import { currentQueue } from "../../src/file/state/view.ts";
import { faultOf } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import { explore } from "../sim/index.js";
import { backendOf, enqueue, listRuns, loadRun, sendMessage } from "../sim/operations.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { Owner } from "./queue-pool.js";
import { client, compact, fill, isFiller } from "./store-kit.js";

export class Crew {
  /** Plain data, so that a set-up can hand it on. */
  ledger = { handOuts: [], acknowledged: [] };
  owners = [];

  /** `rate` and `concurrency` say what the set-up has stored. */
  constructor(world, options = {}) {
    Object.assign(this, { world, durable: false, ...options });
  }

  static after(setUp) {
    return (world) => {
      const crew = new Crew(world);
      const by = crew.join("spared");
      world.disk.folder("/data");
      fill(world);
      by.process.run(compact(by.store));
      by.process.run(setUp(crew, by));
      return crew.ledger;
    };
  }

  static from(world, setUp, options) {
    return Object.assign(new Crew(world, options), { ledger: structuredClone(world.startFrom(setUp)) });
  }

  join(kind = "async") {
    this.hasFarHosts ||= kind === "other host";
    return client(this.world, kind, { durable: this.durable, warn: () => undefined });
  }

  /** Starts `role` in a client of its own that has read the index. A failure that the store reports breaks no promise. */
  start(kind, role, ...args) {
    const by = this.join(kind);
    by.process.run(currentQueue(by.store, {}));
    return by.process.start(faultOf(typeof role === "string" ? this[role](by, ...args) : role(by.store, ...args)));
  }

  run(role, ...args) {
    const by = this.join();
    return by.process.run(typeof role === "string" ? this[role](by, ...args) : role(by.store, ...args));
  }

  *enqueue({ store }, runId, options, fields) {
    yield* enqueue(store, { runId, flowName: "f", ...fields }, { maxAttempts: 99, ...options });
    this.ledger.acknowledged.push(runId);
  }

  #holds = ({ isStopping, by, since }) =>
    !isStopping && by.process.state === "alive" && !(this.hasFarHosts && this.world.monotonic - since > LEASE_MS);

  *claim(by, options = {}) {
    const { world, ledger, rate } = this;
    const [since, askedAt] = [world.monotonic, world.now()];
    const session = yield* backendOf(by.store).claimNext(nextRequest(options), {});
    if (typeof session === "number") return undefined;
    const owner = new Owner(by, session, since);
    const { exclusive, deadline } = owner.claimed.state.queue;
    const others = this.#holds(owner) ? this.owners.filter(this.#holds) : [];
    this.owners.push(owner);
    if (others.length >= this.concurrency) throw new Error("the limit is exceeded");
    if (deadline <= askedAt) throw new Error(`${owner.id} is handed out past its deadline`);
    if (rate && ledger.handOuts.filter((each) => each.askedAt > world.now() - rate.perMs).length >= rate.max)
      throw new Error("the rate is exceeded");
    ledger.handOuts.push({ id: owner.id, askedAt, exclusive });
    return owner;
  }

  /** A run with `waits` set is suspended until a message comes. */
  *work(by, options) {
    const owner = yield* this.claim(by, options);
    if (!owner) return false;
    // Lets the others move while the run is held.
    yield* sys.sleep(1);
    const { waits } = owner.claimed.run;
    const fault = yield* faultOf(
      waits ? owner.stop({ waits: false }, { suspend: { message: "go" } }) : owner.stop({ status: "completed" }),
    );
    yield* owner.release();
    if (fault) throw fault;
    return true;
  }

  #runs({ process, store }) {
    const ids = process.run(listRuns(store, { limit: 0 })).runs.filter((run) => !isFiller(run));
    return ids.map(({ runId }) => process.run(loadRun(store, runId)));
  }

  /** No two runs of a key are between their first start and their end. */
  expectNoOverlap(by = this.join("spared")) {
    const keys = this.#runs(by).flatMap((run) => {
      const { startedAt, queue } = stateOf(run);
      return (startedAt !== undefined && !/completed|failed/.test(run.status) && queue?.exclusive) || [];
    });
    if (new Set(keys).size < keys.length) throw new Error("two runs of a key overlap");
  }

  /** With all others dead, one worker must bring every run to its end. Gives each run's last state by id. */
  settle() {
    const { world, ledger, rate } = this;
    for (const process of world.living()) process.kill();
    const { platform, noLinks } = world.options;
    if (platform !== "linux" || noLinks || this.hasFarHosts || world.boots > 1) world.monotonic += 2 * LEASE_MS;
    const by = this.join("spared");
    for (let rounds = 0; ; rounds++) {
      do this.expectNoOverlap(by);
      while (by.process.run(this.work(by)));
      const runs = this.#runs(by);
      const left = runs.filter(({ status }) => !/completed|failed/.test(status));
      const lost = ledger.acknowledged.find((id) => !runs.some(({ runId }) => runId === id));
      if (lost) throw new Error(`the acknowledged run ${lost} is lost`);
      if (left.length === 0)
        return Object.fromEntries(runs.map((run) => [run.runId, stateOf(run).substatus ?? run.status]));
      if (rounds > 2 * runs.length) throw new Error(`${left[0].runId} is stuck`);
      for (const { runId, status } of left)
        if (status === "blocked") by.process.run(sendMessage(by.store, runId, "go"));
      world.monotonic += rate?.perMs ?? 0;
    }
  }
}

/** Tries every schedule of the tasks that `begin(crew)` starts. `check(states, crew)` sees how the runs ended. */
export function race({ from, begin, check, prepare, durable, rate, concurrency, ...options }) {
  function story(world, schedule) {
    const crew = Crew.from(world, from, { durable, rate, concurrency });
    prepare?.(world);
    watchLeaseHazard(world);
    begin(crew);
    world.play(schedule);
    if (durable) world.powerCut();
    const states = crew.settle();
    check?.(states, crew);
  }
  return explore(story, { preemptions: 1, isExcused: metLeaseHazard, ...options });
}
