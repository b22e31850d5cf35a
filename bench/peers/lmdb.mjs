// LMDB with a committed transaction for each write, and a second table of summaries in order of time.
import { open } from "lmdb";

export function openLmdb(path) {
  // Without a sync it survives a kill but not a power cut, like our "process" mode.
  const env = open({ path, noSync: true, encoding: "json" });
  const [bodies, times, newest, phases] = ["bodies", "times", "newest", "phases"].map((name) => env.openDB({ name }));
  function put(run) {
    const { runId, flowName, status, createdAt, updatedAt } = run;
    const before = times.get(runId);
    if (before !== undefined) newest.removeSync([before, runId]);
    times.putSync(runId, updatedAt);
    newest.putSync([updatedAt, runId], { runId, flowName, status, createdAt, updatedAt });
    bodies.putSync(runId, run);
    return run;
  }
  return {
    fill: (runs) => env.transactionSync(() => runs.forEach(put)),
    save: (run) => env.transactionSync(() => put({ ...run, updatedAt: Date.now() })),
    load: (runId) => bodies.get(runId),
    savePhase: (runId, phase) => phases.putSync([runId, phase.id], phase),
    phasesOf: (runId) => phases.getRange({ start: [runId], end: [runId, "\uffff"] }).map(({ value }) => value).asArray,
    newest: () => newest.getRange({ reverse: true, limit: 50 }).map(({ value }) => value).asArray,
    close: () => env.close(),
  };
}
