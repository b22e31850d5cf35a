import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../dist/index.js";

const store = await openStore(process.argv[2]);
const changes = store.watchRuns({ limit: 1 })[Symbol.asyncIterator]();
await changes.next();
const waiting = changes.next();
// Long enough for V8 to finish tidying up after the store was loaded.
await sleep(12_000);
const [before, began] = [process.cpuUsage(), performance.now()];
await sleep(20_000);
const { user, system } = process.cpuUsage(before);
console.log(((user + system) / 1000 / (performance.now() - began)) * 100);
await store.close();
await waiting;
