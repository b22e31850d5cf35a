// A worker in a process of its own. It stamps what it reports on the machine's monotonic clock.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { open } from "./places.mjs";

const [place, role, durability] = process.argv.slice(2);
const store = await open(place, durability);
process.on("disconnect", () => process.exit());

const roles = {
  async drain() {
    for (let count = 0; ; count++) {
      const live = await store.claimNext();
      if (!live) return count;
      await live.finish("completed");
    }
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
    // Long enough for V8 to finish tidying up after the store was loaded.
    await sleep(12_000);
    const [before, began] = [process.cpuUsage(), performance.now()];
    await sleep(15_000);
    const { user, system } = process.cpuUsage(before);
    return ((user + system) / 1000 / (performance.now() - began)) * 100;
  },
};

await store.countRuns();
process.send("ready");
for (;;) {
  await once(process, "message");
  process.send(await roles[role]());
}
