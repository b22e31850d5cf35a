// RunStoreSaver beside LangGraph's SQLite saver, under a real graph.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { race, runChild, summarise } from "../lib/measure.mjs";
import { CHANNELS, converse, SAVERS } from "../peers/savers.mjs";

const [STEPS, MANY_STEPS] = [300, 3000];
const forEachSaver = (make) => Object.fromEntries(Object.keys(SAVERS).map((name) => [name, make(name)]));

function bytesIn(dir) {
  const stats = fs.readdirSync(dir, { recursive: true }).map((name) => fs.statSync(path.join(dir, name)));
  return stats.reduce((sum, stat) => sum + (stat.isFile() ? stat.size : 0), 0);
}

/** Opens a new store, runs the graph and closes the store. Returns its folder. */
async function fill(root, name, durability, count, channel) {
  const dir = fs.mkdtempSync(path.join(root, `${name}-`));
  const { saver, close } = await SAVERS[name](dir, durability);
  const { messages } = await converse(saver, count, channel);
  await close();
  assert.equal(messages.length, channel ? count : 1);
  return dir;
}

async function steps({ options: { rounds }, root, report }) {
  for (const channel of Object.keys(CHANNELS)) {
    const [work, bytes] = [`${STEPS} steps of 1 KB with ${channel}`, {}];
    const isPlain = channel === "MessagesValue";
    function check(dir, _, name) {
      bytes[name] = bytesIn(dir);
      fs.rmSync(dir, { recursive: true });
    }
    for (const durability of ["process", "power"]) {
      const contenders = forEachSaver((name) => () => fill(root, name, durability, STEPS, channel));
      const results = await race(contenders, { rounds, burst: 1, warmUp: 1, check });
      report.timed(`${work}, "${durability}"`, results, isPlain ? { SQLite: 1 } : {});
    }
    for (const name of Object.keys(SAVERS)) report.figure(`${work}, on disk, ${name}`, bytes[name] / 1e6, "MB");
    report.figure(`${work}, on disk, to SQLite`, bytes.runstore / bytes.SQLite, "×", isPlain ? { atMost: 0.05 } : {});
  }
}

/** A state that grows takes longer to load whatever stores it, so these two keep the size of a checkpoint. */
async function reads({ options: { rounds }, root, report }) {
  for (const channel of [undefined, "MessagesDeltaValue"]) {
    const work = `First getTuple with ${channel ?? "a state of 1 KB"}`;
    const cases = [];
    for (const count of [STEPS, MANY_STEPS]) {
      for (const name of Object.keys(SAVERS)) {
        cases.push({ name, count, dir: await fill(root, name, "process", count, channel), samples: [] });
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

export const defaults = { rounds: 5 };

export async function run(context) {
  for (const [, measure] of context.only({ steps, reads })) await measure(context);
}
