// Taskflow's way of taking a lock, written apart from src/file/lock so that the two can be run against each other.
import { createHash } from "node:crypto";
import { RunStoreError } from "../../src/core/errors.ts";
import { readFile } from "../../src/file/fs/read.ts";
import { writeAll } from "../../src/file/fs/write.ts";
import { tolerate } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";

const STALE_MS = 30_000;

/** The file is empty until its record is written. */
function* create(path) {
  const file = yield* tolerate("EEXIST", sys.open(path, "create"));
  if (!file) return undefined;
  const record = { pid: (yield* sys.self()).identity.pid, ts: yield* sys.now(), token: yield* sys.random() };
  yield* writeAll(file, Buffer.from(JSON.stringify(record)));
  yield* sys.close(file);
  return record;
}

function* look(path) {
  const { bytes, stat } = yield* readFile(path, 4096);
  if (!bytes?.toString().endsWith("}")) return undefined;
  const { pid, ts, token = "" } = JSON.parse(bytes);
  const generation = createHash("sha256").update([stat.dev, stat.ino, pid, ts, token].join("\0")).digest("hex");
  return { pid, token, mtimeMs: stat.mtimeMs, generation: generation.slice(0, 16) };
}

function* stealIfStale(path) {
  const seen = yield* look(path);
  if (!seen || (yield* sys.now()) - seen.mtimeMs <= STALE_MS || (yield* sys.probe(seen.pid)).state !== "dead") return;
  const claimPath = `${path}.steal.${seen.generation}`;
  const claim = yield* create(claimPath);
  if (!claim) return;
  if ((yield* look(path))?.generation === seen.generation) {
    const aside = `${path}.stale.${claim.pid}.${claim.token}`;
    yield* sys.rename(path, aside);
    yield* sys.unlink(aside);
  }
  yield* tolerate("ENOENT", sys.unlink(claimPath));
}

export function* underTaskflowLock(path, body) {
  const deadline = (yield* sys.monotonic()) + 10_000;
  let record = yield* create(path);
  while (!record) {
    if ((yield* sys.monotonic()) > deadline) throw new RunStoreError("LOCK_TIMEOUT", "taskflow gave up");
    yield* stealIfStale(path);
    record = yield* create(path);
    if (!record) yield* sys.sleep(5);
  }
  yield* body({ owner: record });
  if ((yield* look(path))?.token === record.token) yield* sys.unlink(path);
}
