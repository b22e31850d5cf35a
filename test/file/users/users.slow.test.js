// One store and several users. Only root can become them, and the ids need no accounts.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { aRun, put, tempDir } from "../../support/kit.js";
import { plantRun } from "../../support/stores.js";

const [ROOT, ANN, BOB, TEAM] = [0, 61_001, 61_002, 61_000];

function aStore(mode, gid = ANN) {
  const dir = path.join(tempDir(), "runs");
  fs.chmodSync(path.dirname(dir), 0o777);
  fs.mkdirSync(dir);
  fs.chownSync(dir, ANN, gid);
  fs.chmodSync(dir, mode);
  function as(uid, task, options) {
    const args = [path.join(import.meta.dirname, "user.mjs"), JSON.stringify({ dir, uid, task, ...options })];
    return JSON.parse(execFileSync(process.execPath, args, { cwd: "/" }));
  }
  const where = (isWanted) =>
    fs.readdirSync(dir, { recursive: true }).filter((name) => isWanted(fs.lstatSync(path.join(dir, name)), name));
  return { dir, as, where };
}

const isOutput = (name) => name.startsWith(".runstore/outputs");

describe.runIf(process.getuid?.() === 0)("as root", () => {
  test.each([
    ["root", ROOT, 0o755],
    ["a container's user", BOB, 0o777],
  ])("%s leaves nothing in a store that it only looks at", (_, visitor, mode) => {
    const { dir, as, where } = aStore(mode);
    plantRun(dir, aRun("planted", { flowName: "other" }));
    expect(as(visitor, "look")).toBe(1);
    as(ANN, "save");
    expect(as(visitor, "look")).toBe(2);
    expect(where(({ uid }, name) => uid !== ANN && !name.startsWith("other"))).toEqual([]);
    expect(where((_, name) => name === "index.json")).toEqual([]);
    as(ANN, "look");
    expect(where((_, name) => name === "index.json")).toHaveLength(1);
  });

  test("what root writes in a user's store belongs to that user, but for its workspaces", () => {
    const { as, where } = aStore(0o755);
    as(ROOT, "work");
    expect(where(({ uid }, name) => uid !== ANN && !name.includes("/build"))).toEqual([]);
    expect(as(ANN, "save")).toBe("saved");
  });

  test.each([
    ["setgid", 0o2775, { groups: [TEAM] }],
    ["setgid, under a umask of 077", 0o2770, { groups: [TEAM], umask: 0o077 }],
    ["a group that is not their first", 0o775, { groups: [TEAM] }],
    ["their first group, and closed to others", 0o770, { gid: TEAM }],
  ])("each member can carry on another's work in a folder with %s", (_, mode, member) => {
    const { as, where } = aStore(mode, TEAM);
    as(ANN, "work", member);
    as(BOB, "work", { ...member, sync: true });
    expect(as(ANN, "work", member)).toEqual({ text: `${ANN} ${BOB} ${ANN} `, count: 3, problems: [] });
    expect(where(({ gid, mode }, name) => isOutput(name) && (gid !== TEAM || mode & 0o007))).toEqual([]);
  });

  test.each([0o022, 0o002, 0])("outputs are private in a folder that is only as a umask of %o made it", (umask) => {
    const { as, where } = aStore(0o777 & ~umask);
    as(ANN, "work", { umask });
    expect(where((_, name) => isOutput(name))).not.toEqual([]);
    expect(where(({ mode }, name) => isOutput(name) && mode & 0o077)).toEqual([]);
  });

  test("what may not be measured is reported, and the rest of its run still counts", () => {
    const { dir, as } = aStore(0o755);
    const files = ["a", "b"].map((id) => plantRun(dir, aRun(id, { flowName: id })));
    put(path.join(dir, "ws", "a", "build", "open"), "12345");
    const closed = path.dirname(put(path.join(dir, "ws", "a", "build", "closed", "file"), "x"));
    fs.chmodSync(closed, 0o700);
    const [a, b] = files.map((file) => fs.statSync(file).size);
    const { usage, warnings } = as(BOB, "measure");
    expect(usage.map(({ bytes, unmeasured }) => [bytes, unmeasured])).toEqual([
      [a + 5, 1],
      [b, undefined],
    ]);
    expect(warnings).toMatchObject([{ code: "UNREADABLE", runId: "a", path: closed }]);

    fs.chmodSync(path.dirname(put(path.join(dir, ".runstore", "outputs", "file"), "x")), 0o700);
    expect(as(BOB, "measure").usage[1]).toMatchObject({ bytes: b, unmeasured: 1 });
  });
});
