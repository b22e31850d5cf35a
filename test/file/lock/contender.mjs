// A real process or worker thread that takes a lock, for processes.slow.test.js.
import fs from "node:fs";
import { isMainThread, parentPort } from "node:worker_threads";
import { withLock, withLockSync } from "../../../dist/index.js";

const [job, api, lock, log, rounds] = process.argv.slice(2);
const locked = api === "sync" ? withLockSync : withLock;
const say = (message) => (isMainThread ? process.send(message) : parentPort.postMessage(message));

if (job === "hold") {
  // Ends by itself, should the test be cut off.
  await locked(lock, () => {
    say("holding");
    return new Promise((resolve) => setTimeout(resolve, 120_000));
  });
} else if (job === "try") {
  try {
    await locked(lock, () => console.log("got it"), { timeoutMs: 0 });
  } catch (error) {
    console.log(error.message);
  }
} else {
  const name = crypto.randomUUID();
  say("started");
  for (let round = 0; round < Number(rounds); round++) {
    await locked(lock, () => {
      fs.appendFileSync(log, `in ${name}\n`);
      fs.appendFileSync(log, `out ${name}\n`);
    });
  }
}
if (isMainThread) process.disconnect?.();
