// A pool of workers and its clients, with a ledger of what the store has promised them. A broken promise throws.

import { expect } from "vitest";
import { LEASE_MS } from "../../src/core/limits.ts";
import { nextRequest } from "../../src/core/queue/requests.ts";
import { stateOf } from "../../src/core/queue/state.ts";
import { encodePatch } from "../../src/core/runs/patch.ts";
import { currentQueue } from "../../src/file/state/view.ts";
import { faultOf } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import { backendOf, cancelRun, enqueue, loadRun, sendMessage } from "../sim/operations.js";
import { client, compact, fill, ROOT } from "./store-kit.js";

const NAP_MS = 400;

/** What `LiveRun` does for an owner, as protocols. */
export class Owner {
  /** Set before the write that gives the run up, since a successor may be there before that returns. */
  isStopping = false;

  constructor(by, session, since) {
    Object.assign(this, { by, session, since, claimed: session.claimed, id: session.claimed.id });
  }

  #patches(fields) {
    const { claimed } = this;
    return claimed.complete([{ ...encodePatch(fields, claimed.fixed), consumed: claimed.received }]);
  }

  *receive() {
    const { claimed } = this;
    const message = yield* this.session.nextMessage("note", claimed.positions);
    if (message) claimed.received = { note: message.number };
    return message && JSON.parse(message.payload);
  }

  checkpoint(fields) {
    return this.session.checkpoint(this.#patches(fields));
  }

  stop(fields, ending) {
    this.isStopping = true;
    const sawCancel = this.claimed.sawCancel;
    return this.session.finish(this.#patches(fields), {}, { ...ending, sawCancel });
  }

  release() {
    this.isStopping = true;
    return this.session.release();
  }
}

/** What a run's `job` has its owner do in one turn. */
const JOBS = {
  plain: (pool, owner) => pool.complete(owner),
  retry: (pool, owner, { hasFailed }) =>
    hasFailed ? pool.complete(owner) : owner.stop({ hasFailed: true }, { requeue: { error: "no" } }),
  *nap(pool, owner, { notBefore }) {
    if (notBefore) return yield* pool.complete(owner);
    const runAt = (yield* sys.now()) + NAP_MS;
    yield* owner.stop({ notBefore: runAt }, { requeue: { runAt } });
  },
  *listener(_, owner) {
    for (let note = yield* owner.receive(); note; note = yield* owner.receive()) {
      const { notes = [] } = owner.claimed.run;
      if (notes.includes(note)) throw new Error(`the message ${note} is consumed twice`);
      yield* owner.checkpoint({ notes: [...notes, note] });
    }
    yield* owner.stop({}, { suspend: { message: "note" } });
  },
  *parent(pool, owner, { hasChildren }) {
    if (hasChildren) return yield* pool.complete(owner);
    yield* pool.beget(owner);
    yield* owner.stop({ hasChildren: true }, { suspend: { children: true } });
  },
  /** Leaves its child to fend for itself. */
  *launcher(pool, owner) {
    yield* pool.beget(owner);
    yield* pool.complete(owner);
  },
};

/** A child's id begins with its parent's. */
const isInTree = (id, root) => id === root || id.startsWith(`${root}.`);

export class Pool {
  /** Plain data, so that a set-up can hand it on. Runs are by id and messages by payload. */
  ledger = { runs: {}, messages: {}, cancels: {}, completed: [] };
  owners = [];
  #lastEvent = 0;

  constructor(world, { durable = false, limit } = {}) {
    Object.assign(this, { world, durable, limit });
  }

  /** A set-up for `from`, in a store that is too large for a listing to look at its folders unless it is `small`. */
  static after(setUp, { small } = {}) {
    return (world) => {
      const pool = new Pool(world);
      const by = pool.join("spared");
      world.disk.folder("/data");
      if (!small) fill(world);
      by.process.run(compact(by.store));
      by.process.run(setUp(pool, by));
      return pool.ledger;
    };
  }

  static from(world, setUp, options) {
    const pool = Object.assign(new Pool(world, options), { ledger: structuredClone(world.startFrom(setUp)) });
    pool.veteran = pool.join("spared", true);
    return pool;
  }

  /** A `warm` client has read the index. */
  join(kind = "async", isWarm = false) {
    this.hasFarHosts ||= kind === "other host";
    const by = client(this.world, kind, { durable: this.durable });
    if (isWarm) by.process.run(currentQueue(by.store, {}));
    return by;
  }

  /** Starts `role` in a client of its own. A failure that the store reports is no broken promise. */
  start(kind, role, ...args) {
    const by = this.join(kind, true);
    return by.process.start(faultOf(this[role](by, ...args)));
  }

  *enqueue({ store }, runId, job = "plain", { key, ...fields } = {}) {
    const { runs } = this.ledger;
    runs[runId] ??= { job, key };
    const { run } = yield* enqueue(store, { runId, flowName: "f", job, ...fields }, { key, maxAttempts: 99 });
    runs[run.runId].isAcknowledged = true;
  }

  /** No claim fences an `enqueue`, so an owner whose lease has run out can add a child that a cancellation misses. */
  beget(owner) {
    const id = `${owner.id}.child`;
    this.world.watch(({ task, call }) => {
      const isCommit =
        task.process === owner.by.process && call.name === "rename" && call.args[1].endsWith(`/${id}.json`);
      if (isCommit && this.#hasLapsed(owner) && !owner.isStopping) this.ledger.runs[id].isStray = true;
    });
    return this.enqueue(owner.by, id, "plain", { parentRunId: owner.id, key: id });
  }

  *send({ store }, runId, note) {
    const { messages } = this.ledger;
    const after = Object.keys(messages).filter((each) => messages[each].isAcknowledged);
    messages[note] ??= { runId, after };
    yield* sendMessage(store, runId, "note", note, { key: note });
    messages[note].isAcknowledged = true;
  }

  *cancel({ store }, root) {
    this.ledger.cancels[root] ??= Infinity;
    yield* cancelRun(store, root, { tree: true });
    this.ledger.cancels[root] = Math.min(this.ledger.cancels[root], ++this.#lastEvent);
  }

  *complete(owner) {
    yield* owner.stop({ status: "completed" });
    if (this.ledger.completed.includes(owner.id)) throw new Error(`${owner.id} is completed twice`);
    this.ledger.completed.push(owner.id);
  }

  #hasLapsed = ({ since }) => this.hasFarHosts && this.world.monotonic - since > LEASE_MS;
  #holds = (owner) => !owner.isStopping && owner.by.process.state === "alive" && !this.#hasLapsed(owner);

  /** Undefined if no run is due. */
  *claim(by) {
    const [since, began] = [this.world.monotonic, ++this.#lastEvent];
    const session = yield* backendOf(by.store).claimNext(nextRequest({ concurrency: this.limit }), {});
    if (typeof session === "number") return undefined;
    const owner = new Owner(by, session, since);
    const { id, claimed } = owner;
    const others = this.#holds(owner) ? this.owners.filter(this.#holds) : [];
    this.owners.push(owner);
    if (!(id in this.ledger.runs)) throw new Error(`${id} is invented`);
    if (others.some((other) => other.id === id)) throw new Error(`${id} has two owners`);
    if (others.length >= this.limit) throw new Error("the limit is exceeded");
    if (claimed.run.notBefore > this.world.now()) throw new Error(`${id} is handed out early`);
    for (const [root, at] of Object.entries(this.ledger.cancels)) {
      if (at < began && isInTree(id, root) && !this.ledger.runs[id].isStray)
        throw new Error(`${id} is handed out after it was cancelled`);
    }
    return owner;
  }

  *perform(_, owner) {
    const { run } = owner.claimed;
    const fault = yield* faultOf(JOBS[run.job](this, owner, run));
    yield* owner.release();
    if (fault) throw fault;
  }

  /** Takes one run and does its job. False if there was none. */
  *work(by) {
    const owner = yield* this.claim(by);
    if (!owner) return false;
    // Lets the others move while the run is held.
    yield* sys.sleep(1);
    yield* this.perform(by, owner);
    return true;
  }

  /** Ends a story. With all others dead, `claimNext` alone must bring every run to its end, and lose no message. */
  settle() {
    const { world, ledger } = this;
    if (this.veteran.process.state !== "alive") this.veteran = this.join("spared");
    const by = this.veteran;
    for (const process of world.living()) if (process !== by.process) process.kill();
    // Linux proves a death at once, unless the owner is far away or its lock has no name in it.
    const { platform, noLinks } = world.options;
    if (platform !== "linux" || noLinks || this.hasFarHosts || world.boots > 1) world.monotonic += 2 * LEASE_MS;
    const found = this.#drain();
    // Whoever got no answer tries again.
    const unsure = Object.entries(ledger.messages).filter(
      ([, { runId, isAcknowledged }]) => !isAcknowledged && found[runId],
    );
    for (const [note, { runId }] of unsure) by.process.run(this.send(by, runId, note));
    if (unsure.length > 0) this.#drain();
  }

  #drain() {
    const { world, ledger, veteran } = this;
    const load = (id) => [id, veteran.process.run(loadRun(veteran.store, id))];
    for (let rounds = Object.values(ledger.runs).some(({ job }) => job === "nap") ? 2 : 1; rounds > 0; rounds--) {
      world.monotonic += NAP_MS + 1;
      while (veteran.process.run(this.work(veteran)));
    }
    const found = Object.fromEntries(Object.keys(ledger.runs).map(load));
    const keys = Object.keys(found).flatMap((id) => (found[id] && ledger.runs[id].key) ?? []);
    if (new Set(keys).size < keys.length) throw new Error("two runs have one key");
    for (const [id, run] of Object.entries(found)) {
      if (run) this.#expectSettled(id, run);
      else if (ledger.runs[id].isAcknowledged) throw new Error(`the acknowledged run ${id} is lost`);
    }
    const records = world.disk.tree(`${ROOT}/.runstore/trees`);
    expect(records, "cancellations that are still in force").toEqual([]);
    return found;
  }

  #expectSettled(id, run) {
    const { cancels, messages } = this.ledger;
    const state = stateOf(run).substatus ?? run.status;
    const cancelledAt = Math.min(
      ...Object.keys(cancels).map((root) => (isInTree(id, root) ? cancels[root] : Infinity)),
    );
    if (state === "cancelled" && Object.keys(cancels).some((root) => isInTree(id, root))) return;
    const isListening = run.job === "listener" && cancelledAt === Infinity;
    if (state !== (isListening ? "waiting" : "completed")) throw new Error(`${id} is left ${state}`);
    const { notes = [] } = run;
    for (const [note, { runId, after, isAcknowledged }] of Object.entries(messages)) {
      if (runId !== id || !isAcknowledged) continue;
      if (!notes.includes(note)) throw new Error(`the message ${note} is lost, or has woken nobody`);
      if (after.some((earlier) => notes.indexOf(earlier) > notes.indexOf(note)))
        throw new Error(`${note} is out of order`);
    }
  }
}
