import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { withLock, withLockSync } from "../../../src/index.ts";
import { backdate, codeOf, MINUTE, put, tempDir } from "../../support/kit.js";
import { needs } from "../../support/platform.js";

const lockIn = (dir, name = "thing.lock") => path.join(dir, name);

/** Holds the lock until the returned function is called. */
async function hold(lock) {
  let finish;
  let ended;
  await new Promise((held) => {
    ended = withLock(lock, () => {
      held();
      return new Promise((resolve) => {
        finish = resolve;
      });
    });
  });
  return () => {
    finish();
    return ended;
  };
}

describe.each([
  ["withLock", withLock],
  ["withLockSync", async (...args) => withLockSync(...args)],
])("%s", (_, locked) => {
  test("makes the folder, gives the body's value and leaves nothing behind", async () => {
    const dir = path.join(tempDir(), "a", "b");
    const record = await locked(lockIn(dir), () => JSON.parse(fs.readFileSync(lockIn(dir), "utf8")));
    expect(record).toMatchObject({
      pid: process.pid,
      host: os.hostname(),
      token: expect.stringMatching(/^[0-9a-f]+$/),
    });
    expect(fs.readdirSync(dir)).toEqual([]);
  });

  test("releases after a throw, and passes the error on unchanged", async () => {
    const dir = tempDir();
    const error = Object.assign(new Error("the body's own"), { code: "ENOENT" });
    const body = () => {
      throw error;
    };
    await expect(locked(lockIn(dir), body)).rejects.toBe(error);
    expect(fs.readdirSync(dir)).toEqual([]);
  });

  test("holds the lock until the body's promise settles", async () => {
    const lock = lockIn(tempDir());
    const body = () => new Promise(setImmediate).then(() => fs.existsSync(lock));
    expect([await locked(lock, body), fs.existsSync(lock)]).toEqual([true, false]);
  });

  test("leaves a lock that was given to another meanwhile, even on the same inode", async () => {
    const lock = lockIn(tempDir());
    const other = JSON.stringify({ pid: process.pid, ts: Date.now(), token: "other" });
    await locked(lock, () => fs.writeFileSync(lock, other));
    expect(fs.readFileSync(lock, "utf8")).toBe(other);
  });

  test("a timeout names the holder and says why it is kept", async () => {
    const lock = put(lockIn(tempDir()), { pid: 4121, ts: Date.now(), token: "ab", host: "build-3", thread: 0 });
    await expect(locked(lock, expect.unreachable, { timeoutMs: 20, leaseMs: 0 })).rejects.toMatchObject({
      code: "LOCK_TIMEOUT",
      path: lock,
      message: expect.stringMatching(/Lock timeout after 20ms.* pid 4121 on "build-3", which is on another host/),
    });
  });

  test("a signal that has already aborted takes nothing", async () => {
    const dir = tempDir();
    const options = { signal: AbortSignal.abort() };
    await expect(locked(lockIn(dir), expect.unreachable, options)).rejects.toMatchObject({ code: "ABORTED" });
    expect(fs.readdirSync(dir)).toEqual([]);
  });

  test.each([
    ["letters", "x".repeat(255)],
    ["two-byte letters", "é".repeat(127)],
  ])("steals a stale lock whose name is as long as a name of %s can be", async (_, name) => {
    const dir = tempDir();
    const lock = backdate(put(lockIn(dir, name), ""), MINUTE);
    expect(await locked(lock, () => fs.readdirSync(dir), { timeoutMs: 0 })).toEqual([name]);
    expect(fs.readdirSync(dir)).toEqual([]);
  });

  test("removes a stale link in the lock's place, and not its target", async () => {
    needs("symlinks");
    const dir = tempDir();
    const target = put(path.join(dir, "precious"), "kept");
    fs.symlinkSync(target, lockIn(dir));
    await locked(backdate(lockIn(dir), MINUTE), () => undefined, { timeoutMs: 0 });
    expect([fs.readdirSync(dir), fs.readFileSync(target, "utf8")]).toEqual([["precious"], "kept"]);
  });

  test.each([
    ["an empty path", "", () => 1, {}],
    ["a body that is no function", "x.lock", 1, {}],
    ["a negative timeout", "x.lock", () => 1, { timeoutMs: -1 }],
    ["a misspelt option", "x.lock", () => 1, { timeout: 5 }],
  ])("refuses %s", async (_, name, body, options) => {
    const lock = name && lockIn(tempDir(), name);
    await expect(locked(lock, body, options)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
  });
});

test("calls on one thread get the lock one at a time, in the order in which they asked", async () => {
  const lock = lockIn(tempDir());
  const order = [];
  const visit = async (index) => {
    order.push(index);
    await new Promise(setImmediate);
    order.push(index);
  };
  const indexes = [...Array(20).keys()];
  await Promise.all(indexes.map((index) => withLock(lock, () => visit(index))));
  expect(order).toEqual(indexes.flatMap((index) => [index, index]));
});

test("an abort ends the wait behind this thread's own holder, and those behind it still get their turn", async () => {
  const lock = lockIn(tempDir());
  const release = await hold(lock);
  const controller = new AbortController();
  const waiting = withLock(lock, expect.unreachable, { signal: controller.signal, timeoutMs: Infinity });
  const behind = withLock(lock, () => "got it");
  controller.abort("no longer wanted");
  await expect(waiting).rejects.toMatchObject({ code: "ABORTED", cause: "no longer wanted" });
  await release();
  expect(await behind).toBe("got it");
});

test("an abort ends the wait for another process's lock", async () => {
  const lock = put(lockIn(tempDir()), { pid: process.pid, ts: Date.now(), token: "ab" });
  const options = { signal: AbortSignal.timeout(30), timeoutMs: Infinity };
  await expect(withLock(lock, expect.unreachable, options)).rejects.toMatchObject({ code: "ABORTED" });
});

test("a blocking call fails at once on a lock that its own thread holds", async () => {
  const lock = lockIn(tempDir());
  const again = () => codeOf(() => withLockSync(lock, expect.unreachable, { timeoutMs: Infinity }));
  expect([withLockSync(lock, again), await withLock(lock, again)]).toEqual(["LOCK_DEADLOCK", "LOCK_DEADLOCK"]);
});
