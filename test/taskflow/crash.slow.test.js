// Real processes, each killed just before one of the changes that its call makes to the disk.
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import * as store from "../../src/taskflow/index.js";
import { aFlow, aProject, elsewhere, IS_POSIX, KEEP_ALL } from "../support/project.js";

const DYING = `
  let left = input.step;
  for (const name of ["linkSync", "renameSync", "unlinkSync", "writeFileSync"]) {
    const real = fs[name];
    fs[name] = (...args) => (left-- === 0 ? process.kill(process.pid, "SIGKILL") : real(...args));
  }
  store[input.method](...input.args);
  return "done";`;

/** `story` sets a project up and returns the call to make and a check. Gives every outcome that the check saw. */
function outcomesOfKills(story) {
  const outcomes = new Set();
  for (let step = 0; ; step++) {
    const { method, args, check } = story(aProject());
    const { value, signal } = elsewhere(DYING, { step, method, args });
    outcomes.add(check());
    if (value === "done") return [...outcomes];
    expect(signal).toBe("SIGKILL");
  }
}

describe.runIf(IS_POSIX)("a kill at any step", () => {
  test("of a first save leaves the run whole or absent, listed if it loads, and free to be saved again", () => {
    const outcomes = outcomesOfKills(({ cwd, plant, state }) => {
      plant("earlier", { updatedAt: 1 });
      const check = () => {
        const found = store.loadRunDiagnosed(cwd, "job");
        expect(store.listRuns(cwd).map((run) => run.runId)).toEqual(found.ok ? ["job", "earlier"] : ["earlier"]);
        store.saveRun(state("job", { note: "again" }), KEEP_ALL);
        expect(store.listRuns(cwd)[0].note).toBe("again");
        return found.reason ?? "saved";
      };
      return { method: "saveRun", args: [state("job"), KEEP_ALL], check };
    });
    expect(outcomes).toEqual(["missing", "saved"]);
  });

  test("of a flow's save leaves the old definition or the new, and its lock to the next save", () => {
    const outcomes = outcomesOfKills(({ cwd, warnings }) => {
      const { metaPath } = store.saveFlowWithMeta(cwd, aFlow("a", "old"), { is: "old" });
      const check = () => {
        const tasks = store.listFlows(cwd).map((flow) => flow.def.phases[0].task);
        const meta = JSON.parse(fs.readFileSync(metaPath, "utf8"));
        expect(warnings).toEqual([]);
        store.saveFlow(cwd, aFlow("a"));
        return `${tasks} ${meta.is}`;
      };
      return { method: "saveFlowWithMeta", args: [cwd, aFlow("a", "new"), { is: "new" }], check };
    });
    expect(outcomes).toEqual(["old old", "new old", "new new"]);
  });
});
