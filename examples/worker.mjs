// One worker of the demo's pool. Usage: node worker.mjs <runs folder>
import { openStore } from "runstore";
import { startWorker } from "runstore/worker";
import { build, release } from "./flows.mjs";

const store = await openStore(process.argv[2]);
const worker = startWorker(store, { flows: [release, build] });

process.once("SIGTERM", async () => {
  await worker.stop();
  await store.close();
});
