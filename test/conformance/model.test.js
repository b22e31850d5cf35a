// The same generated calls go to every store. Each must answer as the others do, and list what a plain map would.
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { cases } from "../support/kit.js";
import { collect } from "../support/stores.js";
import { BACKENDS } from "./backends.js";

const IDS = ["a", "B", "a-1"];
/** Generated times are below this, and those that a store stamps are above it. */
const STAMPED = 1e12;
const LIMITS = { outputs: { maxOutputBytes: 128, maxRunBytes: 200, maxCount: 2 } };

const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const some = (fields, requiredKeys = []) => fc.record(fields, { requiredKeys, noNullPrototype: true });
const id = fc.constantFrom(...IDS);
const text = fc.constantFrom("x", "X", "\0", "\ud800", "é'\\");
const time = fc.constantFrom(-1, 0, 1, 1.5, 2);
const status = fc.constantFrom("running", "completed", "failed", "paused");
const labels = fc.dictionary(fc.constantFrom("k", "__proto__"), text, { maxKeys: 2, noNullPrototype: true });
const value = fc.jsonValue({ maxDepth: 2, stringUnit: "binary" });
const phases = fc.dictionary(fc.constantFrom("p", "7", "__proto__"), maybe(value), { noNullPrototype: true });
const patch = some({
  phases,
  extra: maybe(value),
  pinned: maybe(fc.option(fc.boolean())),
  labels: maybe(fc.option(labels)),
});
const run = some(
  { runId: id, flowName: text, status, updatedAt: time, createdAt: time, parentRunId: text, labels, extra: value },
  ["runId", "flowName", "status"],
);
const filter = fc.oneof(
  some({ flowName: text }),
  some({ labels }),
  some({ parentRunId: text }),
  some({ status: fc.oneof(status, fc.array(status, { maxLength: 3 })) }),
  some({ since: fc.oneof(time, fc.constant(Infinity)), until: fc.oneof(time, fc.constant(-Infinity)) }),
);
const query = fc
  .tuple(filter, filter, some({ orderBy: fc.constant("createdAt"), limit: fc.nat(2) }))
  .map((parts) => Object.assign({}, ...parts));
const output = fc.constantFrom("log", "Log", "z");
const data = fc.string({ unit: fc.constantFrom("a", "\n", "\0", "😀", "x".repeat(30)), maxLength: 12 });
const paging = fc.oneof(...["offset", "line", "tail"].map((key) => some({ [key]: fc.nat(4), maxBytes: fc.nat(9) })));

const call = (name, ...args) => fc.tuple(fc.constant(name), ...args);
const operation = fc.oneof(
  { weight: 4, arbitrary: call("saveRun", run, some({ ifAbsent: fc.boolean(), keepUpdatedAt: fc.constant(true) })) },
  { weight: 2, arbitrary: call("claim", id, fc.boolean()) },
  { weight: 3, arbitrary: call("checkpoint", id, fc.oneof(patch, some({ phases }), some({ status }))) },
  { weight: 3, arbitrary: call("appendOutput", id, output, data) },
  { weight: 2, arbitrary: call("pages", query) },
  call("update", id, patch, some({ keepUpdatedAt: fc.boolean() })),
  call("finish", id, status, patch),
  call("release", id),
  call("requestCancel", id, maybe(text)),
  call("deleteRun", id, some({ force: fc.boolean(), dryRun: fc.boolean() })),
  call("prune", some({ policy: some({ maxKeep: fc.nat(2), maxAgeDays: fc.nat(1), minKeep: fc.nat(1) }) })),
  call("countRuns", query),
  call("scan", query),
  call("writeOutput", id, output, data),
  call("readOutput", id, output, paging),
  call("appendEvents", id, fc.array(some({ value }), { maxLength: 2 })),
  call("events", id, some({ tail: fc.nat(2) })),
);

const FAR_OFF = 9e13;
/** Long past, or too far off to arrive. */
const dueTime = fc.constantFrom(1e11, 1e11 + 1, FAR_OFF);
const name = fc.constantFrom("m", "__proto__");
const group = fc.constantFrom("g", "constructor");
const adding = some({ add: fc.dictionary(name, fc.constantFrom(1, 0.5, -2), { noNullPrototype: true }) });
const task = some({ runId: id, flowName: fc.constantFrom("x", "X"), parentRunId: id }, ["runId", "flowName"]);
const terms = some({
  key: text,
  runAt: dueTime,
  priority: fc.nat(1),
  group,
  maxAttempts: fc.constantFrom(1, 2),
  exclusive: group,
  replace: fc.constantFrom(false, true, { order: 1 }, { order: 2 }),
});
const limits = some({ concurrency: fc.constantFrom(1, null), paused: fc.boolean() });
const wanted = some({
  flows: fc.subarray(["x", "X"], { minLength: 1 }),
  concurrency: fc.oneof(fc.constant(1), fc.dictionary(group, fc.nat(1), { noNullPrototype: true })),
});
const substatus = fc.constantFrom("queued", "waiting", "cancelled");
const queueOperation = fc.oneof(
  { weight: 5, arbitrary: call("enqueue", task, terms) },
  { weight: 6, arbitrary: call("next", wanted) },
  { weight: 3, arbitrary: call("requeue", id, some({ runAt: dueTime, error: text, patch })) },
  { weight: 4, arbitrary: call("suspend", id, some({ message: name, children: fc.constant(true), until: dueTime })) },
  { weight: 3, arbitrary: call("sendMessage", id, name, value, some({ key: text })) },
  { weight: 3, arbitrary: call("receive", id, name) },
  { weight: 2, arbitrary: call("checkpoint", id, patch, adding) },
  { weight: 2, arbitrary: call("finish", id, status, patch, adding) },
  call("cancelRun", id, some({ reason: text, tree: fc.boolean() })),
  call("claim", id, fc.constant(false)),
  call("release", id),
  call("update", id, patch, adding),
  call("getSummary", id),
  call("usage"),
  call("pages", some({ substatus, order: fc.constant("asc"), parentRunId: fc.constant(null) })),
  call("deleteRun", id, some({ force: fc.boolean() })),
  call("prune", some({ policy: fc.constant({ maxKeep: 1 }) })),
  call("recoverRuns"),
  call("setLimits", group, limits),
  call("explainRun", id),
  call("getGroups"),
);

/** A store's methods, and the calls that take more than plain data. */
function driver(store) {
  const claims = new Map();
  return {
    ...store,
    update: (runId, fields, options) => store.updateRun(runId, (old) => ({ ...old, ...fields }), options),
    async claim(runId, create) {
      const live = await store.claimRun(runId, create ? { create: { flowName: "x" } } : {});
      claims.set(runId, live);
      return [live.run, live.signal.reason?.code, live.signal.reason?.cause];
    },
    async next(options) {
      const live = await store.claimNext(options);
      if (live) claims.set(live.run.runId, live);
      return live && { run: live.run, attempt: live.attempt };
    },
    requeue: (runId, options) => claims.get(runId)?.requeue(options),
    suspend: (runId, options) => claims.get(runId)?.suspend(options),
    receive: (runId, message) => claims.get(runId)?.receive(message),
    usage: async () => (await store.getUsage()).map(({ bytes, ...rest }) => rest),
    async checkpoint(runId, fields, options) {
      await claims.get(runId)?.checkpoint(fields, options);
      return claims.get(runId)?.run;
    },
    finish: (runId, ...args) => claims.get(runId)?.finish(...args),
    release: (runId) => claims.get(runId)?.release(),
    scan: (wanted) => collect(store.scanRuns(wanted)),
    events: (runId, options) => collect(store.readEvents(runId, options)),
    async pages(wanted) {
      const pages = [await store.listRuns(wanted)];
      while (pages.at(-1).cursor) pages.push(await store.listRuns({ ...wanted, cursor: pages.at(-1).cursor }));
      return pages.map((page) => page.runs);
    },
    async contents(runId) {
      const loaded = await store.loadRun(runId);
      if (!loaded) return undefined;
      const outputs = await store.listOutputs(runId);
      for (const one of outputs) one.page = await store.readOutput(runId, one.name);
      return [loaded, outputs, await collect(store.readEvents(runId)), (await store.getOwner(runId))?.alive];
    },
    async empty() {
      for (const live of claims.values()) await live.release();
      claims.clear();
      for (const each of Object.keys(await store.getLimits()))
        await store.setLimits(each, { concurrency: null, paused: null });
      for (const runId of IDS) {
        // A request for a run that never came would outlast the case.
        if (await store.loadRun(runId))
          await store.updateRun(runId, (old) => ({ ...old, status: "running", $runstore: {} }));
        else await store.saveRun({ runId, flowName: "x", status: "running" });
        await store.deleteRun(runId, { force: true });
      }
    },
  };
}

/** As text, so that the order of keys counts. */
async function answerOf(action) {
  const alike = (key, item) => {
    if (key === "detail" && typeof item === "string") return "…";
    if (key === "serial" || key === "ticket" || key === "times") return "counted";
    if (key === "consumed") return Object.keys(item);
    return /^at$|At$/.test(key) && item > STAMPED && item < FAR_OFF ? "stamped" : item;
  };
  try {
    return JSON.stringify(await action(), alike);
  } catch (error) {
    if (error.name !== "RunStoreError") throw error;
    return error.code;
  }
}

/** What a query should give, worked out from the whole runs. */
async function expectedIds(store, wanted) {
  const { flowName, parentRunId, labels = {}, status, substatus, since, until, orderBy = "updatedAt" } = wanted;
  const ids = (await everyRun(store))
    .filter((one) => (flowName ?? one.flowName) === one.flowName)
    .filter((one) => parentRunId === undefined || parentRunId === (one.parentRunId ?? null))
    .filter((one) => substatus === undefined || substatus === one.$runstore?.substatus)
    .filter((one) => Object.entries(labels).every(([key, wanted]) => one.labels?.[key] === wanted))
    .filter((one) => [status ?? one.status].flat().includes(one.status))
    .filter((one) => one[orderBy] >= (since ?? -Infinity) && one[orderBy] < (until ?? Infinity))
    .sort((a, b) => b[orderBy] - a[orderBy] || (a.runId < b.runId ? 1 : -1))
    .map((one) => one.runId);
  return wanted.order === "asc" ? ids.reverse() : ids;
}

const everyRun = async (store) => (await Promise.all(IDS.map((runId) => store.loadRun(runId)))).filter(Boolean);

/** Which run `claimNext` should give, worked out from the whole runs. */
async function expectedNext(store, { flows, concurrency }) {
  const tasks = (await everyRun(store)).flatMap((one) => {
    const { queue, ...state } = one.$runstore ?? {};
    return queue ? { ...one, ...state, ...queue, group: queue.group ?? one.flowName } : [];
  });
  const limits = new Map(Object.entries(concurrency ?? {}));
  const stored = new Map(Object.entries(await store.getLimits()));
  const hasRoom = ({ group }) => {
    const asked = limits.get(group) ?? (typeof concurrency === "number" ? concurrency : Infinity);
    const { concurrency: kept = Infinity, paused } = stored.get(group) ?? {};
    return !paused && tasks.filter((one) => one.group === group && one.claimed).length < Math.min(asked, kept);
  };
  const isFirstInLine = ({ runId, exclusive }) => {
    const line = tasks.filter(
      (one) => one.exclusive === exclusive && (one.claimed || !/completed|failed/.test(one.status)),
    );
    const first = line.find((one) => one.holdsKey) ?? line.sort((a, b) => a.ticket - b.ticket)[0];
    return exclusive === undefined || first.runId === runId;
  };
  return tasks
    .filter((one) => one.substatus === "queued" && one.runAt <= Date.now())
    .filter((one) => (flows?.includes(one.flowName) ?? true) && hasRoom(one) && isFirstInLine(one))
    .sort((a, b) => b.priority - a.priority || a.runAt - b.runAt || a.queuedAt - b.queuedAt)[0]?.runId;
}

test.for([
  ["calls", operation],
  ["steps of a worker pool", queueOperation],
])("every store gives the same answers to the same %s", async ([, oneStep]) => {
  const drivers = [];
  for (const { open } of BACKENDS) drivers.push(driver(await open({ ...LIMITS, durability: "process" })));

  async function agree([name, ...args]) {
    const expected = name === "next" && (await expectedNext(drivers[0], args[0]));
    const answers = await Promise.all(drivers.map((one) => answerOf(() => one[name](...args))));
    for (const [slot, answer] of answers.entries())
      expect(answer, `${name} on ${BACKENDS[slot].name}`).toBe(answers[0]);
    if (name === "next") expect(JSON.parse(answers[0] ?? "{}").run?.runId).toBe(expected);
    if (name === "pages") {
      const listed = JSON.parse(answers[0]).flat();
      expect(listed.map((one) => one.runId)).toEqual(await expectedIds(drivers[0], args[0]));
    }
    // No two writes share a millisecond, so stamped times have one order in every store.
    await sleep(2);
  }

  const property = fc.asyncProperty(fc.array(oneStep, { minLength: 1, maxLength: 60, size: "max" }), async (steps) => {
    await Promise.all(drivers.map((one) => one.empty()));
    for (const step of steps) await agree(step);
    for (const runId of IDS) await agree(["contents", runId]);
    await agree(["pages", {}]);
    for (const one of drivers) expect(await one.verify()).toEqual({ problems: [] });
  });
  await fc.assert(property, cases(process.env.RUNSTORE_TEST_PG_URL ? 30 : 12));
});
