// Who may read a store's folder.
import fs from "node:fs";
import path from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { openStoreSync } from "../../src/index.ts";
import { aRun, tempDir } from "../support/kit.js";

/** Saves a run in `runs` below a folder of this mode. */
function saveBelow(mode, runs = "runs") {
  const parent = tempDir();
  fs.chmodSync(parent, mode);
  const warnings = [];
  const store = openStoreSync(path.join(parent, runs), { onWarning: ({ code }) => warnings.push(code) });
  onTestFinished(() => store.close());
  store.saveRun(aRun("job"));
  const { problems } = store.verify();
  return { mode: fs.statSync(store.dir).mode & 0o777, warnings, problems };
}

describe.skipIf(process.platform === "win32")("on a POSIX system", () => {
  test.each([
    ["an ordinary folder", 0o755, "runs"],
    ["one that a umask of 002 has made", 0o775, "runs"],
    ["the folder for temporary files", 0o1777, "runs"],
    ["folders that are new too", 0o755, "a/b/runs"],
  ])("a new store in %s is closed to all but its owner", (_, mode, runs) => {
    expect(saveBelow(mode, runs)).toEqual({ mode: 0o700, warnings: [], problems: [] });
  });

  test.each([0o2775, 0o2750, 0o770])(
    "one in a folder that is set up for a group is open to that group: %#",
    (parent) => {
      expect(saveBelow(parent, "a/runs").mode & 0o057).toBe(0o050);
    },
  );

  test("an existing folder keeps its mode, and verify warns if others can enter it", () => {
    expect(saveBelow(0o755, ".")).toEqual({ mode: 0o755, warnings: ["STORE_NOT_PRIVATE"], problems: [] });
    expect(saveBelow(0o750, ".")).toEqual({ mode: 0o750, warnings: [], problems: [] });
  });
});
