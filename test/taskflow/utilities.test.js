import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test, vi } from "vitest";
import * as store from "../../src/taskflow/index.js";
import { codeOf, put } from "../support/kit.js";
import { aProject, failing, IS_POSIX, putLink } from "../support/project.js";

describe("withLock", () => {
  test("it makes the folder, returns the value, and releases after a throw that it passes on untouched", () => {
    const lock = aProject().outside("a", "b", "x.lock");
    const record = store.withLock(lock, () => JSON.parse(fs.readFileSync(lock, "utf8")));
    expect(record).toMatchObject({ pid: process.pid, ts: expect.any(Number), token: expect.any(String) });
    expect(() => store.withLock(lock, () => fs.readFileSync(`${lock}.absent`))).toThrow(/^ENOENT/);
    expect(fs.readdirSync(path.dirname(lock))).toEqual([]);
  });

  test.each([30, 0, -1])("a wait of %d ms for a living taskflow ends in taskflow's words", (timeoutMs) => {
    const lock = put(aProject().outside("x.lock"), { pid: process.ppid, ts: Date.now(), token: "t" });
    const fn = vi.fn();
    expect(() => store.withLock(lock, fn, timeoutMs)).toThrow(new RegExp(`^Lock timeout after ${timeoutMs}ms`));
    expect(fn).not.toHaveBeenCalled();
  });

  test("a time limit that is no number is refused instead of waiting for ever", () => {
    const lock = aProject().outside("x.lock");
    for (const odd of [Number.NaN, "5"])
      expect(codeOf(() => store.withLock(lock, vi.fn(), odd))).toBe("INVALID_ARGUMENT");
  });

  test("a lock that changed hands meanwhile is left to its new owner", () => {
    const lock = aProject().outside("x.lock");
    const successor = { pid: process.pid, ts: Date.now(), token: "next" };
    expect(store.withLock(lock, () => put(lock, successor))).toBe(lock);
    expect(JSON.parse(fs.readFileSync(lock, "utf8"))).toEqual(successor);
  });

  test("it is held until a returned promise settles", async () => {
    const lock = aProject().outside("x.lock");
    const heldLater = await store.withLock(lock, () => new Promise(setImmediate).then(() => fs.existsSync(lock)));
    await expect(store.withLock(lock, () => Promise.reject(new Error("mine")))).rejects.toThrow("mine");
    expect([heldLater, fs.existsSync(lock)]).toEqual([true, false]);
  });
});

describe("writeFileAtomic", () => {
  test("it makes the folders and leaves only the file, under the longest name too", () => {
    const file = aProject().outside("a", "b", "n".repeat(255));
    for (const text of ["first", "é 🚀", ""]) {
      store.writeFileAtomic(file, text);
      expect(fs.readFileSync(file, "utf8")).toBe(text);
    }
    expect(fs.readdirSync(path.dirname(file))).toHaveLength(1);
  });

  test.each(["writeSync", "renameSync"])("a failing %s keeps the old text and leaves no temp file", (step) => {
    const { outside } = aProject();
    const file = put(outside("file"), "old");
    failing(step, "ENOSPC");
    expect(codeOf(() => store.writeFileAtomic(file, "new"))).toBe("DISK_FULL");
    expect([fs.readFileSync(file, "utf8"), fs.readdirSync(outside())]).toEqual(["old", ["file"]]);
  });

  test.runIf(IS_POSIX)("it keeps a file's mode, and replaces a link instead of following it", () => {
    const { outside } = aProject();
    const file = put(outside("file"), "old");
    fs.chmodSync(file, 0o600);
    putLink(outside("link"), file);
    store.writeFileAtomic(file, "new");
    store.writeFileAtomic(outside("link"), "other");
    expect([fs.readFileSync(file, "utf8"), fs.statSync(file).mode & 0o777]).toEqual(["new", 0o600]);
    expect(fs.lstatSync(outside("link")).isFile()).toBe(true);
  });

  test.each([
    ["", 0, 0],
    ["process", 0, 0],
    ["power", 1, 0],
    ["powr", 1, 1],
  ])("with RUNSTORE_DURABILITY=%s it syncs %d times and warns %d times", (setting, syncs, warned) => {
    const { outside, warnings } = aProject();
    vi.stubEnv("RUNSTORE_DURABILITY", setting);
    const sync = vi.spyOn(fs, "fdatasyncSync");
    store.writeFileAtomic(outside("file"), "text");
    expect([sync.mock.calls.length, warnings.length]).toEqual([syncs, warned]);
  });
});

test("a process is dead only on ESRCH or with an impossible pid", () => {
  const throwing = (code) => () => {
    throw Object.assign(new Error(code), { code });
  };
  const signalZero = vi.fn();
  for (const pid of [0, -1, 1.5, 2 ** 31, Number.NaN, "7"]) expect(store.probeProcess(pid, signalZero)).toBe("dead");
  expect(store.probeProcess(7, signalZero)).toBe("alive");
  expect(signalZero.mock.calls).toEqual([[7, 0]]);
  expect(["ESRCH", "EPERM"].map((code) => store.probeProcess(7, throwing(code)))).toEqual(["dead", "unknown"]);
  expect([process.pid, spawnSync(process.execPath, ["-v"]).pid].map(store.isProcessAlive)).toEqual([true, false]);
});

test("a load failure is described in taskflow's words", () => {
  const described = (reason) => store.describeLoadFailure({ ok: false, reason, path: "p", detail: "d" }, "Flow");
  expect(described("missing")).toBe("Flow not found: p");
  expect(described("unparseable")).toBe("Flow could not be parsed — d (p)");
});

describe("writeFileAtomic's guard", () => {
  test("it is called around the making of the folder and of the temp file, and before the rename", () => {
    const file = aProject().outside("new", "file");
    const folder = path.dirname(file);
    const seen = [];
    const sizes = () => fs.readdirSync(folder).map((name) => fs.statSync(path.join(folder, name)).size);
    store.writeFileAtomic(file, "text", () => seen.push(fs.existsSync(folder) && sizes()));
    expect(seen).toEqual([false, [], [], [0], [4]]);
    expect([fs.readdirSync(folder), fs.readFileSync(file, "utf8")]).toEqual([["file"], "text"]);
  });

  test.each([1, 2, 3, 4, 5])("its throw at call %d passes on, and nothing is replaced or removed", (failAt) => {
    const file = put(aProject().outside("file"), "old");
    const refusal = new Error("the folder has moved");
    let calls = 0;
    const guard = () => {
      if (++calls === failAt) throw refusal;
    };
    expect(() => store.writeFileAtomic(file, "new", guard)).toThrow(refusal);
    expect([calls, fs.readFileSync(file, "utf8")]).toEqual([failAt, "old"]);
    expect(fs.readdirSync(path.dirname(file))).toHaveLength(failAt > 3 ? 2 : 1);
  });
});
