// Becomes another user, works on a store, and prints what came of it.
import fs from "node:fs";
import path from "node:path";
import { Readable } from "node:stream";
import { openStore, openStoreSync } from "../../../dist/index.js";

const { dir, task, uid, gid = uid, groups = [], umask = 0o022, sync } = JSON.parse(process.argv[2]);
process.umask(umask);
process.setgroups(groups);
process.setgid(gid);
process.setuid(uid);
process.env.TASKFLOW_AGENT_DIR = path.join(dir, "..", `agent-${uid}`);

const warnings = [];
const store = await (sync ? openStoreSync : openStore)(dir, {
  durability: "process",
  onWarning: (w) => warnings.push(w),
});
const save = (runId, flowName = "flow") => store.saveRun({ runId, flowName, status: "completed" });

const TASKS = {
  /** Makes one of everything, on top of what the last user made, and ends without releasing its claim. */
  async work() {
    await store.recoverRuns();
    await store.deleteRun("doomed");
    for (const id of ["kept", "doomed"]) await save(id, `flow-${uid}`);
    for (const id of ["kept", "doomed"]) {
      await store.appendOutput(id, "log", `${uid} `);
      await store.appendEvents(id, [{ uid }]);
      fs.writeFileSync(path.join(await store.workspaceDir(id, "build"), `${uid}-${process.pid}`), "x");
    }
    if (!sync) await store.writeOutput("kept", "streamed", Readable.from(["piece"]));
    await store.appendOutput("kept", "streamed", "more");
    await store.setRetention({ maxKeep: uid + 10 });
    await store.prune();
    const live = await store.claimRun("live", { create: { flowName: "flow" } });
    await live.checkpoint({ [uid]: true });
    await store.scratchDir("live");
    await store.requestCancel("live");
    const { problems } = await store.verify({ repair: true });
    const [{ text }, count] = [await store.readOutput("kept", "log"), await store.countRuns()];
    return { text, count, problems: problems.filter(({ repaired }) => !repaired) };
  },
  save: async () => (await save("saved")).runId,
  async look() {
    await Promise.all([store.getUsage(), store.verify(), store.prune({ policy: { maxKeep: 1 }, dryRun: true })]);
    return (await store.listRuns()).runs.length;
  },
  measure: async () => ({ usage: await store.getUsage(), warnings }),
};
console.log(JSON.stringify(await TASKS[task]()));
process.exit();
