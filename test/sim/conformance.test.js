// The simulator proves nothing unless it answers as a real file system does.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { runSync } from "../../src/file/drivers/sync.ts";
import { SysError } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import { cases, put, tempDir } from "../support/kit.js";
import { World } from "./index.js";

const FILES = { a: "first", "d/a": "second", "d/e/b": "third" };
// Links stay at the top, and lead down: wherever a case moves them, nothing outside its folder can be reached.
const LINKS = { toFile: "a", toFolder: "d", dangling: "b", loop: "loop" };
const NAMES = ["a", "b", "d", "d/a", "d/b", "d/e", "d/e/b", "n", "n/a", "a/a", "toFolder/a", "toFolder/b", "fifo"];

const name = fc.oneof(
  { weight: 20, arbitrary: fc.constantFrom(...NAMES, ...Object.keys(LINKS)) },
  { weight: 3, arbitrary: fc.constantFrom("pinned/a", "pinned/b", "pinned/e") },
);
const path = name.map((text) => ({ path: text }));
const file = fc.nat(3).map((slot) => ({ slot }));
const small = fc.nat(12);
const bytes = fc.string({ maxLength: 6 }).map((text) => Buffer.from(text));
const mode = fc.constantFrom("read", "create", "append", "extend", "update");
const of = (call, ...args) => fc.tuple(fc.constant(call), ...args);
const step = fc.oneof(
  { weight: 4, arbitrary: of("open", path, mode, fc.constantFrom(0o666, 0o600)) },
  { weight: 3, arbitrary: of("rename", path, path) },
  { weight: 2, arbitrary: of("write", file, bytes, fc.option(small, { nil: undefined, freq: 2 })) },
  of("link", path, path),
  of(
    "mkdir",
    fc.constantFrom(255, 256).map((length) => ({ path: "x".repeat(length) })),
  ),
  of(
    "read",
    file,
    small,
    small.map((length) => length + 1),
  ),
  of("truncate", file, small),
  of("fchmod", file, fc.constantFrom(0o700, 0o755)),
  of("touch", path, fc.constant(5000)),
  ...["close", "fstat", "fsync"].map((call) => of(call, file)),
  ...["lstat", "realpath", "readdir", "subfolders", "mkdir", "rmdir", "unlink", "syncFolder", "openFolder"].map(
    (call) => of(call, path),
  ),
);

/** Leaves out what file systems do not agree on: the size and link count of a folder, numbers and fresh times. */
function comparable(result, root) {
  if (typeof result === "string") return result.replace(root, "");
  if (Array.isArray(result)) return result.toSorted();
  if (result?.kind === undefined) return result?.fd === undefined ? result : "opened";
  const { kind, mode, size, nlink, mtimeMs } = result;
  return { kind, mode, touched: kind !== "other" && mtimeMs === 5000, ...(kind === "folder" ? {} : { size, nlink }) };
}

function* listing(path, inodes) {
  const stat = yield* sys.lstat(path);
  if (!inodes.includes(stat.ino)) inodes.push(stat.ino);
  const entry = { ...comparable(stat), sameFileAs: inodes.indexOf(stat.ino) };
  if (stat.kind === "file") {
    const opened = yield* sys.open(path, "read");
    entry.content = yield* sys.read(opened, 0, 1000);
    yield* sys.close(opened);
  }
  if (stat.kind !== "folder") return entry;
  for (const child of (yield* sys.readdir(path)).sort())
    entry[`/${child}`] = yield* listing(`${path}/${child}`, inodes);
  return entry;
}

function* answers(root, steps) {
  const files = [yield* sys.open(`${root}/a`, "update")];
  let pinned = yield* sys.openFolder(`${root}/d`);
  const resolve = (arg) => {
    if (arg?.slot !== undefined) return files[arg.slot % files.length];
    return arg?.path === undefined ? arg : `${root}/${arg.path}`.replace(`${root}/pinned`, pinned.path);
  };
  const log = [];
  for (const [call, ...given] of steps) {
    if (given[0].slot !== undefined && files.length === 0) continue;
    const args = given.map(resolve);
    try {
      const result = yield* sys[call](...args);
      log.push([call, given, comparable(result, root)]);
      if (call === "open") files.unshift(result);
      if (call === "close") files.splice(files.indexOf(args[0]), 1);
      if (call === "openFolder") {
        yield* sys.closeFolder(pinned);
        pinned = result;
      }
    } catch (error) {
      if (!(error instanceof SysError)) throw error;
      log.push([call, given, error.code]);
    }
  }
  for (const opened of files) yield* sys.close(opened);
  yield* sys.closeFolder(pinned);
  return { log, tree: yield* listing(root, []) };
}

test.runIf(process.platform === "linux")("the simulated file system answers every call as the real one does", () => {
  const base = tempDir();
  const umask = process.umask(0o022);
  execFileSync("mkfifo", [`${base}/fifo`]);
  const compare = (steps) => {
    const root = `${base}/case`;
    const world = new World();
    for (const [each, content] of Object.entries(FILES)) {
      put(`${root}/${each}`, content);
      world.disk.put(`/case/${each}`, content);
    }
    for (const [each, target] of Object.entries(LINKS)) {
      fs.symlinkSync(target, `${root}/${each}`);
      world.disk.symlink(target, `/case/${each}`);
    }
    // Starting mkfifo for each case would cost more than the case, so one FIFO is linked in, and has a second name.
    fs.linkSync(`${base}/fifo`, `${root}/fifo`);
    world.disk.fifo("/fifo");
    world.run(sys.link("/fifo", "/case/fifo"));
    try {
      expect(world.run(answers("/case", steps))).toEqual(runSync(answers(root, steps)));
    } finally {
      fs.rmSync(root, { recursive: true });
      fs.chmodSync(`${base}/fifo`, 0o644);
    }
  };
  try {
    fc.assert(fc.property(fc.array(step, { maxLength: 60, size: "max" }), compare), cases(120));
  } finally {
    process.umask(umask);
  }
});
