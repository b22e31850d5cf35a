// Eight workers share a server of this test's own. They are killed, frozen for longer than their lease and cut off, and
// the server is crashed. RUNSTORE_TEST_SCALE multiplies the rounds.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { checkControls, drainControls } from "../soak/controls.mjs";
import { createDice } from "../soak/dice.mjs";
import { checkPool, drain } from "../soak/pool.mjs";
import { aRun, cases, tempDir } from "../support/kit.js";
import { PG_URL, postgresStore, sql } from "../support/postgres.js";
import { collect } from "../support/stores.js";
import { startPooler } from "./pooler.mjs";
import { startProxy } from "./proxy.js";
import { startServer } from "./server.mjs";

const WORKERS = 8;
const ROUNDS = cases(2).numRuns;
const SEED = Number(process.env.RUNSTORE_TEST_SEED ?? 1);
const PLAN = { leaseMs: 2000, shared: ["s0", "s1"], jobs: ["j0", "j1", "j2", "j3", "j4", "j5", "j6", "j7"] };
const until = (check) => vi.waitFor(check, { timeout: 60_000, interval: 50 });

function crew(url) {
  const dir = tempDir();
  let hired = 0;
  function hire() {
    const name = `w${hired++}`;
    const input = JSON.stringify({ ...PLAN, url, name, seed: SEED + hired, ledger: path.join(dir, name) });
    const script = path.join(import.meta.dirname, "chaos-worker.mjs");
    const child = spawn(process.execPath, [script, input], { stdio: ["pipe", "inherit", "inherit"] });
    const ended = once(child, "exit");
    onTestFinished(() => child.kill("SIGKILL") && ended);
    return { child, ended };
  }
  // The last line of a ledger may be half written.
  const lines = (name) => fs.readFileSync(path.join(dir, name), "utf8").split("\n").slice(0, -1);
  const records = () => fs.readdirSync(dir).flatMap((name) => lines(name).map((line) => JSON.parse(line)));
  return { hire, records, workers: Array.from({ length: WORKERS }, hire) };
}

async function checkWrites(store, records) {
  const of = (kind, id) => records.filter((one) => one.kind === kind && (id === undefined || one.runId === id));
  for (const id of PLAN.shared) {
    const stored = {
      update: (await store.loadRun(id)).tokens,
      event: (await collect(store.readEvents(id))).map(({ event }) => event.token),
      output: (await store.readOutput(id, "log")).text.split("\n"),
    };
    for (const [kind, tokens] of Object.entries(stored)) {
      const distinct = new Set(tokens);
      expect(distinct.size, `${kind} took effect twice`).toBe(tokens.length);
      expect(of(kind, id).filter(({ token }) => !distinct.has(token))).toEqual([]);
    }
  }
  for (const id of PLAN.jobs) {
    const { step, phases = {} } = await store.loadRun(id);
    expect(of("step", id).filter((one) => phases[one.step] !== one.token)).toEqual([]);
    const owners = Object.values(phases);
    expect(owners).toHaveLength(step);
    const reigns = owners.filter((owner, slot) => owner !== owners[slot - 1]);
    expect(new Set(reigns).size, "an owner wrote after its successor").toBe(reigns.length);
  }
  const present = new Set((await collect(store.scanRuns())).map((run) => run.runId));
  expect(of("kept").filter(({ runId }) => !present.has(runId))).toEqual([]);
  expect([...of("refused"), ...of("deleted").filter(({ runId }) => present.has(runId))]).toEqual([]);
  expect(of("error").filter(({ code }) => code !== "RUN_CLAIMED" && code !== "CLAIM_LOST")).toEqual([]);
}

const ROUTES = ["directly", "through PgBouncer"];
const PROMISE =
  "%s, no acknowledged write is lost or repeated, no run has two owners, no limit is broken, every task ends, and watchers catch up";
test.skipIf(!PG_URL).for(ROUTES)(PROMISE, { timeout: 120_000 * ROUNDS }, async (route) => {
  const server = await startServer();
  onTestFinished(server.remove);
  const proxy = await startProxy(server.url);
  const pooler = route === "directly" ? undefined : await startPooler(proxy.url);
  if (pooler) onTestFinished(pooler.remove);
  const { url } = pooler ?? proxy;
  const store = await postgresStore("runstore", {}, url);
  for (const id of PLAN.shared) await store.saveRun(aRun(id, { tokens: [] }));
  const [watched, followed] = [new Map(), []];
  const observers = [
    (async () => {
      for await (const { type, run } of store.watchRuns()) {
        if (type === "saved") watched.set(run.runId, run);
        else watched.delete(run.runId);
      }
    })(),
    (async () => {
      for await (const record of store.readEvents("s0", { follow: true })) followed.push(record);
    })(),
  ];

  const roll = createDice(SEED);
  const { workers, hire, records } = crew(url);
  const faults = {
    async kill() {
      const slot = roll(WORKERS);
      workers[slot].child.kill("SIGKILL");
      expect(await workers[slot].ended).toEqual([null, "SIGKILL"]);
      workers[slot] = hire();
    },
    cut: () => proxy.cutAll(),
    loseAnswer: () => proxy.loseAnswerTo(".sign("),
    terminate() {
      const others = "backend_type = 'client backend' AND pid <> pg_backend_pid()";
      return sql(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE ${others}`, [], server.url);
    },
    async freeze() {
      const frozen = workers.filter(() => roll(3) === 0);
      for (const { child } of frozen) child.kill("SIGSTOP");
      await sleep(PLAN.leaseMs * 1.5);
      for (const { child } of frozen) child.kill("SIGCONT");
    },
    restart: () => server.crash().then(server.start),
  };
  const round = "loseAnswer kill cut loseAnswer freeze kill terminate loseAnswer kill restart cut kill".split(" ");
  for (const fault of Array.from({ length: ROUNDS }, () => round).flat()) {
    const before = records().length;
    await until(() => expect(records().length).toBeGreaterThan(before + 150));
    await faults[fault]();
  }
  for (const { child } of workers) child.stdin.end();
  for (const { ended } of workers) expect(await ended).toEqual([0, null]);

  const notes = records();
  await checkWrites(store, notes);
  await drain(store, roll, notes);
  await checkPool(store, notes);
  await drainControls(store, roll, notes);
  await checkControls(store, notes);
  await until(async () => {
    await store.recoverRuns();
    expect(await store.countRuns({ status: "running" })).toBe(0);
  });
  expect((await store.verify()).problems).toEqual([]);
  const runs = new Map((await collect(store.scanRuns())).map((run) => [run.runId, run]));
  const events = await collect(store.readEvents("s0"));
  await until(() => expect([watched, followed]).toEqual([runs, events]));
  await store.close();
  await Promise.all(observers);
});
