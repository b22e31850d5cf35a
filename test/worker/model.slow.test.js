// Generated flows, interrupted at random by kills, stops, cancels and retries, with messages that come early and late.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { defineFlow, NonRetryableError, startWorker } from "../../src/worker/index.js";
import { ASYNCHRONOUS } from "../conformance/backends.js";
import { cases } from "../support/kit.js";
import { mortal, never, pause } from "./kit.js";

const NAMES = ["a", "b"];
const ms = fc.constantFrom(0, 0, 3, 15);
const of = (kind, fields) => fc.record({ kind: fc.constant(kind), ...fields }, { noNullPrototype: true });

const { program } = fc.letrec((tie) => ({
  parts: fc.array(tie("program"), { minLength: 2, maxLength: 3 }),
  program: fc.oneof(
    { maxDepth: 3, depthSize: "large" },
    of("step", { ms, fails: fc.constantFrom("never", "never", "never", "once", "always") }),
    of("sleep", { ms }),
    of("wait", { name: fc.constantFrom(...NAMES), timeoutMs: fc.constantFrom(null, null, 20) }),
    ...["sequence", "all", "race", "allSettled"].map((kind) => of(kind, { parts: tie("parts") })),
    ...["catch", "child"].map((kind) => of(kind, { body: tie("program") })),
  ),
}));

const WAIT = { kind: "wait", name: NAMES[0], timeoutMs: null };
const sequence = (...parts) => ({ kind: "sequence", parts });

/** Chance alone seldom makes a flow that goes on after a wait has lost. */
const programs = fc.oneof(
  program,
  fc.tuple(program, program).map(([before, rival]) => {
    const race = { kind: "race", parts: [sequence(before, WAIT), rival] };
    return sequence({ kind: "catch", body: race }, WAIT);
  }),
);

const events = fc.array(
  fc.record({
    afterMs: fc.nat(25),
    kind: fc.constantFrom("kill", "kill", "kill", "stop", "abort", "cancel", "send", "send"),
    number: fc.nat(12),
  }),
  { minLength: 2, maxLength: 8 },
);

/** Gives each node a name of its own. */
function named(node, id = "0") {
  const { parts, body } = node;
  const inner = parts ? { parts: parts.map((part, n) => named(part, `${id}.${n}`)) } : {};
  return { ...node, id, ...inner, ...(body && { body: named(body, `${id}.0`) }) };
}

/** Whether an uninterrupted run of the node can end with this `{ value }` or `{ error }`. */
function isPossible(node, end) {
  if (!end) return false;
  const { kind, id, parts, body } = node;
  const { value, error } = end;
  const isEach = () => value.length === parts.length && parts.every((part, n) => isPossible(part, { value: value[n] }));
  if (kind === "step") return node.fails === "always" ? error === id : value?.step === id;
  if (kind === "sleep") return value === "slept";
  if (kind === "wait") return value === "timed out" ? node.timeoutMs !== null : value?.name === node.name;
  if (kind === "child") return isPossible(body, end);
  if (kind === "catch")
    return !error && isPossible(body, value?.caught ? { error: value.caught } : { value: value?.fine });
  if (kind === "allSettled") return Array.isArray(value) && parts.every((part, n) => isPossible(part, value[n]));
  if (kind === "race" || error) return parts.some((part) => isPossible(part, end));
  return Array.isArray(value) && isEach();
}

/** The flow, for one life of a worker. It tells `world` what it does and sees. */
function flowOf(world, life) {
  const flow = defineFlow("model", (ctx, root) => {
    const { store, faults } = world;
    const seen = [];
    world.passes.push({ runId: ctx.runId, seen, retries: world.retries });
    const endedRaces = [];

    async function step({ id, ms, fails }, { attempt }) {
      const { phases } = await store.loadRun(ctx.runId);
      if (life.isDead) return never();
      if (phases?.[id]?.order !== undefined) faults.push(`the recorded step ${id} ran again`);
      await pause(ms);
      if (fails === "always") throw new NonRetryableError(id);
      if (fails === "once" && attempt === 1) throw new Error("flaky");
      return { step: id, execution: ++world.executions };
    }

    async function wait({ id, name, timeoutMs }) {
      const message = await ctx.waitFor(name, { timeoutMs: timeoutMs ?? undefined });
      if (message && endedRaces.some((race) => id.startsWith(`${race}.`))) {
        faults.push(`the wait ${id} took a message after its race had ended`);
      }
      return message ? { name, number: message.payload } : "timed out";
    }

    const KINDS = {
      step: (node) => ctx.step(node.id, (given) => step(node, given), { retry: { maxAttempts: 100, delayMs: 1 } }),
      sleep: ({ id, ms }) => ctx.sleep(id, ms).then(() => "slept"),
      wait,
      child: ({ id, body }) => ctx.child(id, flow, body, { maxAttempts: 100 }),
      catch: ({ body }) =>
        run(body).then(
          (fine) => ({ fine }),
          ({ message }) => ({ caught: message }),
        ),
      all: ({ parts }) => Promise.all(parts.map(run)),
      race: ({ id, parts }) => Promise.race(parts.map(run)).finally(() => endedRaces.push(id)),
      allSettled: async ({ parts }) =>
        (await Promise.allSettled(parts.map(run))).map(({ value, reason }) =>
          reason ? { error: reason.message } : { value },
        ),
      async sequence({ parts }) {
        const values = [];
        for (const part of parts) values.push(await run(part));
        return values;
      },
    };
    async function run(node) {
      try {
        const value = await KINDS[node.kind](node);
        seen.push(`${node.id}: ${JSON.stringify(value)}`);
        return value;
      } catch (error) {
        seen.push(`${node.id} threw ${error.message}`);
        throw error;
      }
    }
    return run(root);
  });
  return flow;
}

async function play(store, root, script, slots) {
  const world = { store, faults: [], passes: [], executions: 0, retries: 0, sent: [] };
  const lives = [];
  function startLife() {
    const life = mortal(store);
    const onError = (error) => world.faults.push(error.message);
    lives.unshift(
      Object.assign(life, { worker: startWorker(life.store, { flows: [flowOf(world, life)], slots, onError }) }),
    );
  }
  async function send(runId, name) {
    const number = world.sent.length;
    const sent = await store.sendMessage(runId, name, number).then(
      () => true,
      (error) => expect(error.code).toBe("RUN_COMPLETED"),
    );
    world.sent.push(sent === true ? { runId, name } : {});
  }

  const { runId, cancel } = await flowOf(world).start(store, root, { maxAttempts: 100 });
  startLife();
  for (const { afterMs, kind, number } of script) {
    await pause(afterMs);
    const [life] = lives;
    if (kind === "send") {
      const { runs } = await store.listRuns();
      await send(runs[number % runs.length].runId, NAMES[number % 2]);
    } else if (kind === "cancel") {
      await cancel();
      if ((await store.waitForRun(runId)).status === "completed") continue;
      world.retries++;
      await store.enqueue({ runId, flowName: "model" });
    } else {
      if (kind === "kill") life.countdown = number;
      for (let waited = 0; kind === "kill" && !life.isDead && waited < 10; waited++) await pause(3);
      await (kind === "kill" ? life.kill() : life.worker.stop({ graceMs: kind === "stop" ? 10_000 : 0 }));
      startLife();
    }
  }

  // From here on, each run gets the messages that it waits for.
  const giveUpAt = Date.now() + 30_000;
  while (!["completed", "failed"].includes((await store.getSummary(runId)).status)) {
    expect(Date.now(), "the run ends").toBeLessThan(giveUpAt);
    for (const waiting of (await store.listRuns({ substatus: "waiting" })).runs) {
      const [name] = [(await store.loadRun(waiting.runId)).$runstore.waitingFor?.message ?? []].flat();
      if (name) await send(waiting.runId, name);
    }
    await pause(10);
  }
  await lives[0].worker.stop();
  for (const { worker } of lives) void worker.stop({ graceMs: 0 });
  return { ...world, run: await store.loadRun(runId) };
}

async function checkMessages(store, sent) {
  for (const { runId } of (await store.listRuns({ limit: 0 })).runs) {
    const records = Object.values((await store.loadRun(runId)).phases ?? {}).filter(({ kind }) => kind === "message");
    const taken = records.sort((a, b) => (a.order ?? 0) - (b.order ?? 0)).flatMap(({ result }) => result ?? []);
    const all = [...taken, ...(await store.listMessages(runId))];
    for (const name of NAMES) {
      const numbers = sent.flatMap((one, number) => (one.runId === runId && one.name === name ? number : []));
      expect(all.filter((message) => message.name === name).map(({ payload }) => payload)).toEqual(numbers);
    }
  }
}

/** Each pass of a run sees what the one before it saw, and then more. A retry may take back errors and timeouts. */
function checkReplays(passes) {
  const longest = new Map();
  for (const { runId, seen, retries } of passes) {
    const before = longest.get(runId) ?? [];
    const isKept = retries === 0 || !before.some((line) => / threw |timed out/.test(line));
    const common = Math.min(seen.length, before.length);
    if (isKept) expect(seen.slice(0, common)).toEqual(before.slice(0, common));
    if (!isKept || seen.length > before.length) longest.set(runId, seen);
  }
}

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("an interrupted run ends as an uninterrupted one could, repeats no recorded step, and takes each message once", {
    timeout: 3_600_000,
  }, async () => {
    const property = fc.asyncProperty(
      programs.map((node) => named(node)),
      events,
      fc.constantFrom(1, 3),
      async (root, script, slots) => {
        const store = await open();
        const { run, faults, passes, sent } = await play(store, root, script, slots);
        const end =
          run.status === "completed" ? { value: run.result } : { error: run.failure?.error.message ?? run.error };
        expect(isPossible(root, end), JSON.stringify(end)).toBe(true);
        expect(faults).toEqual([]);
        checkReplays(passes);
        await checkMessages(store, sent);
        await store.close();
      },
    );
    // What happens depends on timing too, so a smaller case seldom fails in the same way.
    await fc.assert(property, { ...cases(25), endOnFailure: true });
  });
});
