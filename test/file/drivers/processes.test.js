import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { runAsync } from "../../../src/file/drivers/async.ts";
import { parseFileTime } from "../../../src/file/drivers/probe.ts";
import { listWithTools, parseLsof, parsePs } from "../../../src/file/drivers/processes.ts";
import { runSync } from "../../../src/file/drivers/sync.ts";
import { sys } from "../../../src/file/sys/op.ts";
import { parentOfOne, shell, sleeper } from "../../support/children.js";
import { tempDir } from "../../support/kit.js";

describe.each([
  ["the synchronous driver", (places) => runSync(sys.processes(places))],
  ["the asynchronous driver", (places) => runAsync(sys.processes(places))],
  ["ps and lsof, synchronously", (places) => runSync(listWithTools(places))],
  ["ps and lsof, asynchronously", (places) => runAsync(listWithTools(places))],
])("%s", (_, list) => {
  test("a listing has each process's parent, group and lasting start time, and no zombie", async () => {
    const parent = await parentOfOne({ detached: true });
    const reapsNothing = await shell("sleep 600 & echo $!; exec sleep 600");
    const zombie = Number(reapsNothing.line);
    process.kill(zombie, "SIGKILL");
    await expect
      .poll(async () => (await list(false)).some(({ pid }) => pid === zombie), { timeout: 60_000 })
      .toBe(false);
    const find = async () => (await list(false)).find(({ pid }) => pid === parent.child.pid);
    const child = await find();
    expect(child).toMatchObject({ parent: parent.pid, group: parent.pid, start: expect.stringMatching(/^\d+$/) });
    expect((await find()).start).toBe(child.start);
  });

  test("a listing has each process's working directory and executable, however they are spelt", async () => {
    const names = ["two words", "größe 日本", "new\np1\nn", "tab\t", "back\\slash", "caret^A", "bell\x07"];
    const users = [];
    for (const cwd of names.map((name) => path.join(tempDir(), name))) {
      fs.mkdirSync(cwd);
      users.push({ cwd, ...(await sleeper({ cwd })) });
    }
    const places = new Map((await list(true)).map((each) => [each.pid, each.paths]));
    for (const { pid, cwd } of users) expect(places.get(pid)).toContain(cwd);
    expect(places.get(process.pid)).toContain(fs.realpathSync(process.execPath));
  });
});

test("the event loop turns while the asynchronous driver lists", async () => {
  let hasTurned = false;
  setImmediate(() => {
    hasTurned = true;
  });
  await runAsync(sys.processes(true));
  expect(hasTurned).toBe(true);
});

test("what macOS prints is understood, and a date that is not leaves the start unknown", () => {
  const ps = "    1     0     1 Ss   Mon Jan  7 09:05:01 2030\n  77 1 77 Z+ Mon Jan  7 09:05:02 2030\n  78 1 77 S  -\n";
  const startedAt = Date.UTC(2030, 0, 7, 9, 5, 1);
  expect(parsePs(ps)).toEqual([
    { pid: 1, parent: 0, group: 1, start: String(startedAt), startedAt },
    { pid: 78, parent: 1, group: 77 },
  ]);
  const lsof = "p9\nfcwd\nn/Users/a\nftxt\nn/bin/zsh\np10\nfcwd\nn/proc/10/cwd (readlink: Permission denied)\n";
  expect([...parseLsof(lsof)]).toEqual([[9, ["/Users/a", "/bin/zsh"]]]);
});

test("what PowerShell prints is understood, and anything else leaves the start unknown", () => {
  expect(parseFileTime("135380163011234567\r\n").startedAt).toBe(1_893_542_701_123);
  for (const output of ["", "0\r\n", "Access denied"]) expect(parseFileTime(output)).toBeUndefined();
});
