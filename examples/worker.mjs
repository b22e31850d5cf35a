// One worker of the demo's orchestrator: it claims a run and does the phases that the run does not have yet.
// Usage: node worker.mjs <runs folder> <run id> [the phase after which it is killed]
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "runstore";

const PHASES = ["fetch", "build", "test", "package", "publish"];
const [dir, runId, killedAfter] = process.argv.slice(2);

const store = await openStore(dir, { onWarning: ({ message }) => console.log(`   ${runId}: ${message}`) });
const live = await store.claimRun(runId, { create: { flowName: "release", parentRunId: "batch", phases: {} } });

for (const phase of PHASES.filter((name) => !live.run.phases[name])) {
  await store.appendEvents(runId, [{ kind: "phase-start", phase }]);
  await sleep(60, undefined, { signal: live.signal });
  await store.appendOutput(runId, "log", `${phase} done by pid ${process.pid}\n`);
  await live.checkpoint({ phases: { [phase]: { status: "done", endedAt: Date.now() } } });

  // Every worker saves this one shared run too. The unlucky one dies in the middle of that save, holding its lock.
  await store.updateRun("batch", (batch) => {
    if (phase === killedAfter) process.kill(process.pid, "SIGKILL");
    return { ...batch, progress: { ...batch.progress, [runId]: phase } };
  });
}
await live.finish("completed");
await store.close();
