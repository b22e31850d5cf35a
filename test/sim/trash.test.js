// What a removal does when the disk refuses, or when a folder is not the one that was judged.
import { describe, expect, test } from "vitest";
import { LEASE_MS } from "../../src/core/limits.ts";
import { BELONGINGS, belongingsLeft, furnish, OLD, SCRATCH, WORKSPACE } from "../races/retention-kit.js";
import { client, ROOT } from "../races/store-kit.js";
import { failure, simulate } from "./index.js";
import { deleteRun, loadRun, prune, removeWorkspace, saveRun } from "./operations.js";

const OUTPUTS = `${ROOT}/.runstore/outputs/a`;
const TRASH = `${ROOT}/.runstore/trash`;
const SIDECAR = `${ROOT}/.runstore/spaces/a.json`;

function inStore(options, tell) {
  simulate(options, (world) => {
    world.startFrom(furnish);
    const warnings = [];
    const { process, store } = client(world, options.kind, { warn: ({ message }) => warnings.push(message) });
    const start = (operation, ...args) => process.start(operation(store, ...args));
    const call = (operation, ...args) => process.run(operation(store, ...args));
    const is = (name, path) => (made) => made.name === name && world.disk.resolve(made.args[0], process) === path;
    /** Refuses the calls that match, `times` times. Returns how many it has refused. */
    function refuse(matches, code, times = Infinity) {
      let count = 0;
      world.intercept((made, _, perform) => {
        if (count >= times || !matches(made)) return perform();
        count++;
        throw failure(code, made);
      });
      return () => count;
    }
    tell({ world, disk: world.disk, warnings, start, call, is, refuse });
  });
}

function replace(disk, folder) {
  disk.remove(folder);
  disk.put(`${folder}/fresh`, "work");
}

const commits = (is) => is("rename", `${ROOT}/f/a.json`);

describe.each(["linux", "darwin"])("on %s, a folder", (platform) => {
  test.each([
    ["after it was judged", commits],
    ["just before its rename", (is) => is("rename", OUTPUTS)],
  ])("that is made anew %s stays where it is, and is reported", (_, moment) =>
    inStore({ platform }, ({ disk, warnings, start, is }) => {
      const task = start(deleteRun, "a");
      expect(task.runUntil(moment(is))).toBe(true);
      replace(disk, OUTPUTS);
      expect(task.finish().value).toEqual({ removed: true });
      expect(disk.text(`${OUTPUTS}/fresh`)).toBe("work");
      expect(warnings).toEqual([expect.stringContaining("it was replaced meanwhile")]);
      expect(disk.find(SIDECAR), "what tells a later pass about the folders").toBeDefined();
    }),
  );

  test("that is replaced after it was judged is not moved even for a moment", () =>
    inStore({ platform }, ({ disk, start, is }) => {
      const task = start(deleteRun, "a");
      task.runUntil(commits(is));
      replace(disk, OUTPUTS);
      expect(task.runUntil(is("rename", OUTPUTS))).toBe(false);
    }));

  test.each([
    ["after it was judged", commits],
    ["just before its rename", (is) => is("rename", OUTPUTS)],
  ])("that somebody else removes %s is no failure", (_, moment) =>
    inStore({ platform }, ({ disk, warnings, start, is }) => {
      const task = start(deleteRun, "a");
      task.runUntil(moment(is));
      disk.remove(OUTPUTS);
      expect([task.finish().value, warnings, disk.find(SIDECAR)]).toEqual([{ removed: true }, [], undefined]);
    }),
  );

  test("that gives way to a file is reported, and the file stays", () =>
    inStore({ platform }, ({ disk, warnings, start, is }) => {
      const task = start(deleteRun, "a");
      task.runUntil(commits(is));
      disk.remove(OUTPUTS);
      disk.put(OUTPUTS, "a file");
      task.finish();
      expect([disk.text(OUTPUTS), warnings]).toEqual(["a file", [expect.stringContaining("was kept")]]);
    }));
});

test("a workspace that is replaced during its removal is said to have changed, and one that vanishes to be removed", () => {
  for (const [change, removed] of [
    [replace, false],
    [(disk, folder) => disk.remove(folder), true],
  ]) {
    inStore({}, ({ disk, start, is }) => {
      const task = start(removeWorkspace, "a", "build");
      task.runUntil(is("rename", WORKSPACE));
      change(disk, WORKSPACE);
      expect(task.finish().value).toMatchObject({ removed });
    });
  }
});

test("a run stays whole while a process works in its outputs", () =>
  inStore({}, ({ world, call }) => {
    world.spawn({ cwd: OUTPUTS });
    expect(call(deleteRun, "a")).toMatchObject({ removed: false, reason: "in-use" });
    expect(belongingsLeft(world)).toEqual(BELONGINGS);
  }));

test("on Windows, where processes cannot be asked, a refused rename keeps the run whole", () =>
  inStore({ platform: "win32" }, ({ world, call }) => {
    const user = world.spawn({ cwd: OUTPUTS });
    expect(call(deleteRun, "a")).toMatchObject({ removed: false, reason: "in-use" });
    expect(belongingsLeft(world)).toEqual(BELONGINGS);
    user.kill();
    expect([call(deleteRun, "a"), belongingsLeft(world)]).toEqual([{ removed: true }, []]);
  }));

test("what lies on another file system than the trash is removed where it is", () =>
  inStore({}, ({ world, warnings, call, is, refuse }) => {
    for (const path of [OUTPUTS, `${ROOT}/f/a.trace.jsonl`]) refuse(is("rename", path), "EXDEV");
    expect([call(deleteRun, "a"), belongingsLeft(world), warnings]).toEqual([{ removed: true }, [], []]);
  }));

test("a deleter that has outslept its lease removes no trace in place that the next run with the id has", () =>
  inStore({ kind: "other host" }, ({ world, disk, start, is, refuse }) => {
    const trace = `${ROOT}/f/a.trace.jsonl`;
    const task = start(deleteRun, "a");
    task.runUntil(is("rename", trace));
    world.monotonic += LEASE_MS + 1000;
    const next = client(world);
    next.process.run(saveRun(next.store, OLD));
    disk.put(trace, "{}\n");
    refuse(is("rename", trace), "EXDEV");
    task.finish();
    expect(disk.text(trace)).toBe("{}\n");
  }));

test("a folder that was made read-only is removed", () =>
  inStore({}, ({ world, disk, call }) => {
    disk.find(SCRATCH).mode = 0o500;
    expect([call(deleteRun, "a"), belongingsLeft(world)]).toEqual([{ removed: true }, []]);
  }));

test.each([
  ["linux", "EBUSY"],
  ["win32", "EPERM"],
])("on %s, a folder that answers %s is tried again for three seconds, and then kept", (platform, code) => {
  const moves = (is) => (made) => is("rename", OUTPUTS)(made) && made.args[0] !== made.args[1];
  inStore({ platform }, ({ world, call, is, refuse }) => {
    refuse(moves(is), code, 3);
    expect([call(deleteRun, "a"), belongingsLeft(world)]).toEqual([{ removed: true }, []]);
  });
  inStore({ platform }, ({ world, warnings, call, is, refuse }) => {
    const [refused, began] = [refuse(moves(is), code), world.monotonic];
    call(deleteRun, "a");
    expect([refused(), belongingsLeft(world)]).toEqual([11, [`${OUTPUTS}/log.out`]]);
    expect(world.monotonic - began).toBeGreaterThanOrEqual(3000);
    expect(warnings).toEqual([expect.stringMatching(`was kept.*${code}`)]);
  });
});

test("a folder that we may not move is kept at once, and one that fails to move is cleared by the next sweep", () => {
  inStore({}, ({ warnings, call, is, refuse }) => {
    const refused = refuse(is("rename", OUTPUTS), "EACCES");
    call(deleteRun, "a");
    expect([refused(), warnings]).toEqual([1, [expect.stringMatching(/was kept.*EACCES/)]]);
  });
  inStore({}, ({ world, warnings, call, is, refuse }) => {
    refuse(is("rename", OUTPUTS), "EIO", 1);
    call(deleteRun, "a");
    expect(warnings).toEqual([expect.stringContaining("the next sweep must clear")]);
    call(prune);
    expect(belongingsLeft(world)).toEqual([]);
  });
});

test("trash that cannot be emptied is reported, and goes once its deleter has", () =>
  inStore({}, ({ world, disk, warnings, call, refuse }) => {
    refuse(({ name, args }) => name === "unlink" && args[0].endsWith("log.out"), "EIO", 1);
    expect(call(deleteRun, "a")).toEqual({ removed: true });
    expect(warnings).toEqual([expect.stringContaining("the trash could not be emptied")]);
    const next = client(world);
    for (const process of world.living()) if (process !== next.process) process.kill();
    next.process.run(prune(next.store));
    expect(disk.tree(TRASH)).toEqual([]);
  }));

test("where names have no case, a deletion leaves the folders and the trace of a run whose id differs only so", () =>
  inStore({ caseBlind: true }, ({ world, disk, call }) => {
    disk.put(`${ROOT}/g/A.json`, { ...OLD, runId: "A", flowName: "g" });
    disk.put(`${ROOT}/g/A.trace.jsonl`, "{}\n");
    expect(call(deleteRun, "a")).toEqual({ removed: true });
    expect(belongingsLeft(world)).toEqual(BELONGINGS.filter((path) => /\/(ctx|ws)\//.test(path)));
    expect([call(loadRun, "A").runId, disk.text(`${ROOT}/g/A.trace.jsonl`)]).toEqual(["A", "{}\n"]);
  }));
