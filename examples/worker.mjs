// One worker of the demo's pool. It takes whatever run is due, and does what that run does not have yet.
// Usage: node worker.mjs <runs folder>
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "runstore";

const store = await openStore(process.argv[2]);
const say = (live, text) => console.log(`   ${live.run.runId.padEnd(12)} ${text}`);

/** Does a phase unless an earlier attempt has. */
async function phase(live, name, work = () => sleep(40, undefined, { signal: live.signal })) {
  if (live.run.phases?.[name]) return;
  const startedAt = Date.now();
  await work();
  await store.appendOutput(live.run.runId, "log", `${name} done in attempt ${live.attempt}\n`);
  const done = { status: "done", startedAt, endedAt: Date.now() };
  await live.checkpoint({ phases: { [name]: done } }, { add: { tokens: 1200, usd: 0.02 } });
}

const FLOWS = {
  /** Fans out to one build for each package, waits for a person, and publishes a moment later. */
  async release(live) {
    const { runId, packages, isBuilding, approver } = live.run;
    if (!isBuilding) {
      for (const [name, trouble] of Object.entries(packages)) {
        await store.enqueue(
          { runId: `${runId}-${name}`, flowName: "build", parentRunId: runId, trouble },
          { key: `${runId} ${name}` },
        );
      }
      say(live, "waits for its builds");
      return live.suspend({ children: true, patch: { isBuilding: true } });
    }
    if (!approver) {
      const approval = await live.receive("approval");
      say(live, approval ? `is approved by ${approval.payload.by}, and sleeps` : "waits for approval");
      if (!approval) return live.suspend({ message: "approval" });
      return live.requeue({ runAt: Date.now() + 200, patch: { approver: approval.payload.by } });
    }
    await phase(live, "publish");
    return live.finish("completed");
  },

  async build(live) {
    const trouble = live.attempt === 1 ? live.run.trouble : undefined;
    await phase(live, "fetch");
    if (trouble === "crash") process.kill(process.pid, "SIGKILL");
    if (trouble === "error") throw new Error("the registry is down");
    if (trouble === "hang") await sleep(60_000, undefined, { signal: live.signal });
    await phase(live, "compile");
    say(live, `is built, in attempt ${live.attempt}`);
    return live.finish("completed");
  },
};

const stop = new AbortController();
process.on("disconnect", () => stop.abort());
try {
  for (;;) {
    const live = await store.claimNext({ wait: true, concurrency: { build: 2 }, signal: stop.signal });
    try {
      await FLOWS[live.run.flowName](live);
    } catch (error) {
      say(live, live.signal.aborted ? "stops" : `will be retried: ${error.message}`);
      await live.requeue({ error, runAt: Date.now() + 100 * 2 ** live.attempt });
    }
  }
} catch (error) {
  if (!stop.signal.aborted) throw error;
} finally {
  await store.close();
}
