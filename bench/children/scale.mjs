import assert from "node:assert/strict";
import fs from "node:fs";
import { openStoreSync } from "../../dist/index.js";
import { aRun, idOf, scattered } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";

const [dir, size, name] = [process.argv[2], Number(process.argv[3]), process.argv[4]];
const store = openStoreSync(dir, { durability: "process" });
const indexChangedAt = () => fs.statSync(`${dir}/index.json`).ctimeMs;
const save = (step) => store.saveRun(aRun(scattered(step, size), 0));

function once(work) {
  const began = performance.now();
  work();
  return performance.now() - began;
}

const median = async (work, rounds) =>
  (await race({ work }, { rounds, check: (result) => assert.ok(result) })).work.median;

/** Each gives its time in milliseconds. */
const works = {
  rebuild() {
    fs.rmSync(`${dir}/index.json`, { force: true });
    return once(() => assert.equal(store.countRuns(), size));
  },
  newest: () => once(() => assert.equal(store.listRuns().runs.length, 50)),
  load: () => median((step) => store.loadRun(idOf(scattered(step % 100, size))), 5000),
  save: () => median((step) => save(step % 100), 3000),
  everything: () => once(() => assert.equal(store.countRuns(), size)),
  page: () => median(() => store.listRuns({ flowName: "flow-1", status: "failed" }).runs[49], 5000),
  /** The one save that pays for a compaction. */
  compact() {
    for (let step = 0, before = indexChangedAt(); ; step++) {
      const ms = once(() => save(step % 100));
      if (indexChangedAt() !== before) return ms;
    }
  },
  async delete() {
    const ids = Array.from({ length: 240 }, (_, n) => store.saveRun({ ...aRun(size + n, 0), status: "failed" }).runId);
    return await median((step) => store.deleteRun(ids[step]).removed, 200);
  },
  /** A dry run that checks every entry, and selects the oldest 1,000 runs. */
  plan() {
    const policy = { maxKeep: store.countRuns({ status: ["completed", "failed"] }) - 1000 };
    return once(() => assert.equal(store.prune({ policy, dryRun: true }).removed.length, 1000));
  },
  verify: () => once(() => assert.deepEqual(store.verify().problems, [])),
};

console.log(JSON.stringify({ ms: await works[name](), peakMb: Math.round(process.resourceUsage().maxRSS / 1024) }));
