import assert from "node:assert/strict";
import { openStoreSync } from "../../dist/index.js";
import { aRun, idOf, scattered } from "../lib/data.mjs";

const [dir, size, work] = process.argv.slice(2);
function heapMb() {
  globalThis.gc();
  return process.memoryUsage().heapUsed / 1e6;
}

const store = openStoreSync(dir, { durability: "process" });
const before = heapMb();
if (work === "list") {
  assert.ok(store.countRuns() >= size);
  store.listRuns({ flowName: "flow-0", status: "failed" });
} else {
  for (let step = 0; step < 5000; step++) {
    store.saveRun(aRun(scattered(step, size)));
    assert.ok(store.loadRun(idOf(scattered(step + 1, size))));
  }
}
console.log(heapMb() - before);
store.close();
