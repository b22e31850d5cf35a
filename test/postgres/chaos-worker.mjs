// Writes in every way until it is told to stop, and notes each acknowledgement in a file before it goes on.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { openPostgresStore } from "../../dist/postgres.js";
import { setUpControls, submitControlled, workControlled } from "../soak/controls.mjs";
import { createDice } from "../soak/dice.mjs";
import { submit, work } from "../soak/pool.mjs";

const { url, name, seed, ledger, leaseMs, shared, jobs } = JSON.parse(process.argv[2]);
const roll = createDice(seed);
const pick = (list) => list[roll(list.length)];
const note = (record) => fs.appendFileSync(ledger, `${JSON.stringify(record)}\n`);

let stopping = false;
process.stdin.on("end", () => (stopping = true)).resume();

let store;
while (!store) {
  store = await openPostgresStore(url, { locks: { leaseMs } }).catch((error) => {
    if (error.code !== "UNAVAILABLE") throw error;
    return sleep(100);
  });
}

await setUpControls(store);

const ACTIONS = {
  async update(token, runId = pick(shared)) {
    await store.updateRun(runId, (run) => ({ ...run, tokens: [...run.tokens, token] }));
    note({ kind: "update", runId, token });
  },
  async event(token, runId = pick(shared)) {
    await store.appendEvents(runId, [{ token }]);
    note({ kind: "event", runId, token });
  },
  async output(token, runId = pick(shared)) {
    await store.appendOutput(runId, "log", `${token}\n`);
    note({ kind: "output", runId, token });
  },
  async create(token) {
    await store.saveRun({ runId: token, flowName: "own", status: "completed" }, { ifAbsent: true });
    if (roll(2) === 0) return note({ kind: "kept", runId: token });
    note({ kind: (await store.deleteRun(token)).removed ? "deleted" : "refused", runId: token });
  },
  recover: () => store.recoverRuns(),
  submit: () => submit(store, roll, note),
  work: (token) => work(store, roll, note, token),
  submitControlled: () => submitControlled(store, roll, note),
  workControlled: () => workControlled(store, roll, note),
  /** An owner counts on from what it found, so two at once would write the same step. It ignores its signal on purpose. */
  async own(token, runId = pick(jobs)) {
    const live = await store.claimRun(runId, { create: { flowName: "job", step: 0 } });
    for (let left = roll(30); left > 0; left--) {
      const step = live.run.step + 1;
      await live.checkpoint({ step, phases: { [step]: token } });
      note({ kind: "step", runId, step, token });
      await sleep(roll(20));
    }
    await live.finish("paused");
  },
};

for (let count = 0; !stopping; count++) {
  try {
    await pick(Object.values(ACTIONS))(`${name}-${count}`);
  } catch (error) {
    note({ kind: "error", code: error.code, message: error.stack });
  }
}
await store.close();
