// The second process of features.mjs. It prints a line once it is in place.
import { once } from "node:events";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore, withLock } from "runstore";

const [dir, role, subject] = process.argv.slice(2);
const store = await openStore(dir);

function stay() {
  console.log("ready");
  return sleep(60_000);
}

if (role === "count") {
  console.log("ready");
  for (let n = 0; n < 100; n++) await store.updateRun("counter", (run) => ({ ...run, n: run.n + 1 }));
} else if (role === "claim" || role === "next") {
  const live = await (role === "next" ? store.claimNext() : store.claimRun(subject, { create: { flowName: subject } }));
  await live.checkpoint({ phases: { one: "done" } });
  await Promise.race([once(live.signal, "abort"), stay()]);
  await live.finish("failed");
} else if (role === "lock") await withLock(subject, stay);
else {
  process.chdir(subject);
  await stay();
}
await store.close();
process.exit();
