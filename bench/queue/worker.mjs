// A worker in a process of its own. It stamps what it reports on the machine's monotonic clock.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { summarise } from "../lib/measure.mjs";
import { open } from "./places.mjs";

const [place, role, durability] = process.argv.slice(2);
const store = await open(place, durability);
process.on("disconnect", () => process.exit());

const roles = {
  async work(count) {
    for (let left = count; left > 0; left--) await (await store.claimNext()).finish("completed");
    return count;
  },
  async wait() {
    const live = await store.claimNext({ wait: true });
    const at = String(process.hrtime.bigint());
    await live.finish("completed");
    return at;
  },
  hold: async () => (await store.claimNext()).run.runId,
  async idle() {
    store.claimNext({ wait: true });
    // V8 collects the heap once, 8 to 25 seconds after the store was loaded. The median leaves that out.
    const shares = [];
    while (shares.length < 9) {
      const [before, began] = [process.cpuUsage(), performance.now()];
      await sleep(4000);
      const { user, system } = process.cpuUsage(before);
      shares.push(((user + system) / 1000 / (performance.now() - began)) * 100);
    }
    return summarise(shares).median;
  },
};

await store.countRuns();
process.send("ready");
for (;;) {
  const [count] = await once(process, "message");
  process.send(await roles[role](count));
}
