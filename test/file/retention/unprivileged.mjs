// Works on a store as a user without privileges, and prints what came of it.
import fs from "node:fs";
import path from "node:path";
import { openStoreSync } from "../../../dist/index.js";

const NOBODY = 65_534;
const [dir, task, stranger] = process.argv.slice(2);
if (process.getuid() === 0) {
  process.setgid(NOBODY);
  process.setuid(NOBODY);
}
const store = openStoreSync(dir, { durability: "process" });
const save = (runId, status = "completed") => store.saveRun({ runId, flowName: "flow", status });

const TASKS = {
  "read-only folders"() {
    for (const id of ["old", "new"]) save(id);
    const folders = ["one", "two"].map((name) => store.workspaceDir("old", name));
    for (const folder of folders) {
      fs.mkdirSync(path.join(folder, "cache", "closed"), { recursive: true });
      fs.writeFileSync(path.join(folder, "cache", "closed", "file"), "x");
      fs.chmodSync(path.join(folder, "cache", "closed"), 0);
      for (const each of [path.join(folder, "cache"), folder]) fs.chmodSync(each, 0o555);
    }
    const results = [store.removeWorkspace("old", "one"), store.deleteRun("old")];
    return { results, left: fs.readdirSync(path.join(dir, "ws")), ...store.verify() };
  },
  "another user's process"() {
    save("a", "running");
    const [scratch] = [store.scratchDir("a"), store.workspaceDir("a", "build")];
    store.trackProcess("a", Number(stranger));
    save("a");
    return { hasScratch: fs.existsSync(scratch), removal: store.removeWorkspace("a", "build") };
  },
  "closed folders"() {
    const { problems } = store.verify({ repair: true });
    return { problems, pruned: store.prune({ policy: { maxKeep: 1 } }) };
  },
  "no right to write": () => store.verify(),
};
console.log(JSON.stringify(TASKS[task]()));
