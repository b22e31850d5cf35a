// RunStoreSaver beside LangGraph's SQLite saver, under a real graph.
// Usage: npm run bench:langgraph -- [--only steps,reads] [--rounds 5] [--docs]
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { race, runChild, summarise } from "./lib/measure.mjs";
import { describeMachine, Report } from "./lib/report.mjs";
import { writeTables } from "./lib/tables.mjs";
import { CHANNELS, converse, SAVERS } from "./peers/savers.mjs";

const [STEPS, MANY_STEPS] = [300, 3000];
const { values } = parseArgs({
  options: { only: { type: "string" }, rounds: { type: "string", default: "5" }, docs: { type: "boolean" } },
});
const rounds = Number(values.rounds);
const root = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-langgraph-"));
const report = new Report();
const forEachSaver = (make) => Object.fromEntries(Object.keys(SAVERS).map((name) => [name, make(name)]));

function bytesIn(dir) {
  const stats = fs.readdirSync(dir, { recursive: true }).map((name) => fs.statSync(path.join(dir, name)));
  return stats.reduce((sum, stat) => sum + (stat.isFile() ? stat.size : 0), 0);
}

/** Opens a new store, runs the graph and closes the store. Returns its folder. */
async function fill(name, durability, count, channel) {
  const dir = fs.mkdtempSync(path.join(root, `${name}-`));
  const { saver, close } = await SAVERS[name](dir, durability);
  const { messages } = await converse(saver, count, channel);
  await close();
  assert.equal(messages.length, channel ? count : 1);
  return dir;
}

async function steps() {
  for (const channel of Object.keys(CHANNELS)) {
    const [work, bytes] = [`${STEPS} steps of 1 KB with ${channel}`, {}];
    const isPlain = channel === "MessagesValue";
    function check(dir, _, name) {
      bytes[name] = bytesIn(dir);
      fs.rmSync(dir, { recursive: true });
    }
    for (const durability of ["process", "power"]) {
      const contenders = forEachSaver((name) => () => fill(name, durability, STEPS, channel));
      const results = await race(contenders, { rounds, burst: 1, warmUp: 1, check });
      report.timed(`${work}, "${durability}"`, results, isPlain ? { SQLite: 1 } : {});
    }
    for (const name of Object.keys(SAVERS)) report.figure(`${work}, on disk, ${name}`, bytes[name] / 1e6, "MB");
    report.figure(`${work}, on disk, to SQLite`, bytes.runstore / bytes.SQLite, "×", isPlain ? { atMost: 0.05 } : {});
  }
}

/** A state that grows takes longer to load whatever stores it, so these two keep the size of a checkpoint. */
async function reads() {
  for (const channel of [undefined, "MessagesDeltaValue"]) {
    const work = `First getTuple with ${channel ?? "a state of 1 KB"}`;
    const cases = [];
    for (const count of [STEPS, MANY_STEPS]) {
      for (const name of Object.keys(SAVERS)) {
        cases.push({ name, count, dir: await fill(name, "process", count, channel), samples: [] });
      }
    }
    for (let round = 0; round < rounds; round++) {
      for (const { name, count, dir, samples } of cases) {
        const { ms, step } = await runChild("first-tuple", [name, dir]);
        assert.equal(step, count);
        samples.push(ms);
      }
    }
    const [few, many] = [STEPS, MANY_STEPS].map((count) => {
      const results = forEachSaver((name) =>
        summarise(cases.find((each) => each.name === name && each.count === count).samples),
      );
      report.timed(`${work}, after ${count} steps`, results);
      return results.runstore.median;
    });
    report.figure(`${work}, after ${MANY_STEPS} steps to after ${STEPS}`, many / few, "×", { atMost: 1.5 });
  }
}

const SUITES = { steps, reads };
try {
  for (const name of values.only?.split(",") ?? Object.keys(SUITES)) {
    report.suite = name;
    await SUITES[name]();
  }
} finally {
  fs.rmSync(root, { recursive: true, force: true });
}
if (values.docs) writeTables(report.rows, { saverMachine: `These were taken on ${describeMachine()}.` });
