import assert from "node:assert/strict";
import fs from "node:fs";
import { openStore } from "../../dist/index.js";
import { aRun, scattered } from "../lib/data.mjs";

const [dir, size, name] = process.argv.slice(2);
const store = await openStore(dir, { durability: "process" });
const indexChangedAt = () => fs.statSync(`${dir}/index.json`).ctimeMs;

const works = {
  async compact() {
    for (let step = 0, before = indexChangedAt(); indexChangedAt() === before; step++) {
      await store.saveRun(aRun(scattered(step, size)));
    }
  },
  async rebuild() {
    await fs.promises.rm(`${dir}/index.json`);
    assert.ok((await store.countRuns()) >= size);
  },
  async query() {
    const { runs } = await store.listRuns({ orderBy: "createdAt", status: ["failed", "paused"], flowName: "flow-1" });
    assert.equal(runs.length, 50);
  },
  verify: async () => assert.deepEqual((await store.verify()).problems, []),
  async prune() {
    const maxKeep = (await store.countRuns({ status: ["completed", "failed"] })) - size / 20;
    assert.equal((await store.prune({ policy: { maxKeep } })).removed.length, size / 20);
  },
};

const began = performance.now();
let [longestMs, last] = [0, began];
function tick() {
  const now = performance.now();
  [longestMs, last] = [Math.max(longestMs, now - last), now];
}
const timer = setInterval(tick, 1);
await works[name]();
tick();
clearInterval(timer);
console.log(JSON.stringify({ longestMs, tookMs: last - began }));
