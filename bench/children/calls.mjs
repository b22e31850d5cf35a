// Repeats each operation between two looks at made-up paths, by which a trace of its system calls is split.
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../dist/index.js";
import { runWithBareCalls } from "../peers/bare-run.mjs";

const FLOWS = 8;
const [dir, repeats] = process.argv.slice(2);
const aRun = (runId, flow = 0) => ({
  runId,
  flowName: `flow${flow}`,
  status: "paused",
  createdAt: 1,
  text: "x".repeat(9000),
});

const bare = path.join(dir, "bare");
for (const name of ["flow", "live"]) fs.mkdirSync(path.join(bare, name), { recursive: true });

for (const durability of ["process", "power"]) {
  const store = await openStore(path.join(dir, durability), { durability });
  for (let flow = 0; flow < FLOWS; flow++) await store.saveRun(aRun(`run${flow}`, flow));
  const stranger = await openStore(store.dir, { durability });
  let made = 0;
  const operations = {
    "Save an existing run": () => store.saveRun(aRun("run0")),
    Load: () => store.loadRun("run0"),
    "Claim and finish": async () => (await store.claimRun("run0")).finish("failed"),
    "Create, claim and finish": async () =>
      (await store.claimRun(`new${made++}`, { create: { flowName: "flow0" } })).finish("completed"),
    async "Enqueue, claim and finish"() {
      await store.enqueue({ flowName: "flow0" });
      await (await store.claimNext()).finish("completed");
    },
    ...(durability === "power" && {
      "The same in bare calls": async () => runWithBareCalls(bare, made++, { rewrites: true }),
      "The same, if a claim did not rewrite the run": async () => runWithBareCalls(bare, made++, { rewrites: false }),
    }),
    "Append an event": () => store.appendEvents("run0", [{ kind: "step" }]),
    "Append to a run that was not read": () => stranger.appendEvents("run0", [{ kind: "step" }]),
  };
  for (const [name, operation] of Object.entries(operations)) {
    // A folder's listing is cached only once its timestamp can no longer hide a change.
    for (let warm = 0; warm < 3; warm++) await operation().then(() => sleep(30));
    fs.existsSync(`/begin/${name}, "${durability}"`);
    for (let count = 0; count < Number(repeats); count++) await operation();
    fs.existsSync("/end/");
  }
  await Promise.all([store.close(), stranger.close()]);
}
