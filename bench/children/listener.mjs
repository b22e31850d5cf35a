import { once } from "node:events";
import { openStore } from "../../dist/index.js";

const [dir, role] = process.argv.slice(2);
const store = await openStore(dir, { durability: "process" });
const heard = () => process.send(String(process.hrtime.bigint()));
const changes = store.watchRuns({ limit: 1 })[Symbol.asyncIterator]();

const roles = {
  async watch(runId) {
    const arrival = (async () => {
      while ((await changes.next()).value.run.runId !== runId);
    })();
    // The first round loads the store, which is not part of the latency.
    await store.countRuns();
    process.send("ready");
    await arrival;
    heard();
  },
  async claim(runId) {
    const live = await store.claimRun(runId, { create: { flowName: "flow-0" } });
    process.send("ready");
    await once(live.signal, "abort");
    heard();
    await live.release();
  },
};
process.on("message", roles[role]).on("disconnect", () => store.close());
