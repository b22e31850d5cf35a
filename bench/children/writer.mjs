import { setTimeout as sleep } from "node:timers/promises";
import { openStoreSync } from "../../dist/index.js";
import { aRun, scattered } from "../lib/data.mjs";

const [dir, ...numbers] = process.argv.slice(2);
const [size, writer, startAt, seconds] = numbers.map(Number);
const store = openStoreSync(dir, { durability: "process" });
await sleep(startAt - Date.now());
let [saves, failures] = [0, 0];
while (Date.now() < startAt + seconds * 1000) {
  try {
    store.saveRun(aRun(scattered((saves + failures) * 8 + writer, size)));
    saves++;
  } catch (error) {
    if (failures++ === 0) console.error(error);
  }
}
console.log(JSON.stringify({ saves, failures, seconds: (Date.now() - startAt) / 1000 }));
