// What Wine cannot show, on the real disk of any system, with the drivers told that they are on Windows.
import fs from "node:fs";
import path from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { aRun, tempDir } from "../support/kit.js";
import { needs } from "../support/platform.js";
import { asyncStore, idsOf, syncStore } from "../support/stores.js";

vi.mock("../../src/file/drivers/native.ts", async (original) => ({ ...(await original()), IS_WINDOWS: true }));

function replace(name, wrap) {
  const real = fs[name];
  const spy = vi.spyOn(fs, name).mockImplementation((...args) => wrap(real, ...args));
  onTestFinished(() => spy.mockRestore());
}

async function storeBehindLink() {
  needs("symlinks");
  const [real, link] = [fs.realpathSync.native(tempDir()), path.join(tempDir(), "RUNS~1")];
  fs.symlinkSync(real, link, "junction");
  const store = await asyncStore(link);
  await store.saveRun(aRun("job", { status: "paused" }));
  return { store, real };
}

test("a store behind a junction works, although Node drops a dot at the end of a path", async () => {
  replace("lstatSync", (real, file, options) => real(path.resolve(file), options));
  const { store } = await storeBehindLink();
  expect(idsOf(await store.listRuns())).toEqual(["job"]);
});

test("only real paths are watched, since libuv aborts on a short name", async () => {
  const { store, real } = await storeBehindLink();
  const watched = [];
  replace("watch", (watch, folder, ...rest) => watched.push(folder) && watch(folder, ...rest));
  await store.claimRun("job");
  expect(watched).not.toEqual([]);
  expect(watched.filter((folder) => !folder.startsWith(real))).toEqual([]);
});

test.each(["openSync", "lstatSync"])("a file that refuses %s for a moment is read all the same", (call) => {
  const store = syncStore();
  store.saveRun(aRun("job"));
  let refusals = 3;
  replace(call, (real, file, ...rest) => {
    if (file.endsWith("job.json") && refusals-- > 0) throw Object.assign(new Error("EPERM"), { code: "EPERM" });
    return real(file, ...rest);
  });
  expect([store.loadRun("job").runId, refusals < 0]).toEqual(["job", true]);
});
