// The least system calls that a whole run takes in runstore's design, in "power" mode and with none of its logic. Each
// group of calls names the promise that needs it.
import fs from "node:fs";
import { promisify } from "node:util";

const RECORD = Buffer.alloc(200, "x");
const TAIL_BYTES = 64 * 1024;
const syncInPool = promisify(fs.fdatasync);

function look(...paths) {
  for (const path of paths) fs.lstatSync(path, { throwIfNoEntry: false });
}

function syncFolder(path) {
  const fd = fs.openSync(path, "r");
  fs.fsyncSync(fd);
  fs.closeSync(fd);
}

/** One change of a run's state. `work` gets the stage, and the check that fails a holder whose lock was stolen. */
function change(dir, path, work) {
  const [stage, lock] = [`${path}.tmp`, `${path}.lock`];
  // No write goes through a link, or into a store of a later format.
  look(dir, `${dir}/format`);
  // A lock names its owner from its first moment, so that nobody waits for the dead.
  const held = fs.openSync(stage, "wx");
  fs.writeSync(held, RECORD);
  fs.fstatSync(held);
  fs.linkSync(stage, lock);
  fs.unlinkSync(stage);
  // The run has not moved to another flow, and what its file is now.
  look(`${dir}/moves`, path);
  // Every process's next listing shows the write, even if its writer dies.
  const journal = fs.openSync(`${dir}/journal`, "a");
  fs.fstatSync(journal);
  fs.writeSync(journal, RECORD);
  look(`${dir}/journal`);
  work(stage, () => look(`${lock}.steal`, lock));
  fs.writeSync(journal, RECORD);
  fs.closeSync(journal);
  // Only our own lock is removed.
  look(lock);
  fs.unlinkSync(lock);
  fs.closeSync(held);
}

/** The content and then the name must be durable. The index ties its entry to this version of the file. */
function writeRun(dir, path, stage, checkLock, content = RECORD) {
  const fd = fs.openSync(stage, "wx");
  fs.writeSync(fd, content);
  fs.fdatasyncSync(fd);
  fs.closeSync(fd);
  checkLock();
  fs.renameSync(stage, path);
  syncFolder(`${dir}/flow`);
  look(path);
}

/** Returns the file, which its owner keeps open. */
function publish(path, stage, checkLock) {
  const fd = fs.openSync(stage, "ax");
  fs.writeSync(fd, RECORD);
  checkLock();
  fs.renameSync(stage, path);
  return fd;
}

/** An owner that has outslept its lease cannot remove its successor's log. */
function endClaim(live, stage, checkLock) {
  fs.mkdirSync(stage);
  checkLock();
  fs.renameSync(`${live}.log`, `${stage}/log`);
  fs.unlinkSync(`${stage}/log`);
  fs.rmdirSync(stage);
  fs.unlinkSync(`${live}.claim`);
}

function read(path) {
  const fd = fs.openSync(path, "r");
  fs.readSync(fd, Buffer.alloc(Math.min(fs.fstatSync(fd).size, 1000)));
  fs.closeSync(fd);
}

/** Without `rewrites`, the claim is a record in the log, and the run's file goes on saying that it is queued. */
export function runWithBareCalls(dir, id, { rewrites }) {
  const [path, live] = [`${dir}/flow/${id}.json`, `${dir}/live/${id}`];
  change(dir, path, (...lock) => writeRun(dir, path, ...lock));

  // What other processes have enqueued, scheduled or limited since the last claim.
  look(`${dir}/schedules`, `${dir}/limits`);
  read(`${dir}/journal`);
  let claim, log;
  change(dir, path, (...lock) => {
    // The index is not trusted, and the run may have an owner or be cancelled.
    read(path);
    look(`${live}.claim`, `${live}.cancel`, `${dir}/trees`);
    claim = publish(`${live}.claim`, ...lock);
    if (rewrites) writeRun(dir, path, ...lock);
    log = publish(`${live}.log`, ...lock);
    if (rewrites) return;
    // An attempt counts through a power cut, so its record needs the same two syncs as a file.
    fs.fdatasyncSync(log);
    syncFolder(`${dir}/live`);
  });

  change(dir, path, (stage, checkLock) => {
    look(`${live}.claim`, `${live}.cancel`);
    writeRun(dir, path, stage, checkLock);
    endClaim(live, stage, checkLock);
    for (const fd of [log, claim]) fs.closeSync(fd);
  });
}

/** Claims a new run, checkpoints each phase and finishes it. Returns how to read the phases back. */
export async function longRunWithBareCalls(dir, id, phases) {
  const [path, live] = [`${dir}/flow/${id}.json`, `${dir}/live/${id}`];
  let claim, log;
  change(dir, path, (...lock) => {
    claim = publish(`${live}.claim`, ...lock);
    syncFolder(`${dir}/live`);
    writeRun(dir, path, ...lock);
    log = publish(`${live}.log`, ...lock);
  });
  const tail = fs.openSync(`${live}.tail`, "wx");
  fs.writeSync(tail, Buffer.alloc(TAIL_BYTES));
  syncFolder(`${dir}/live`);

  let used = 0;
  for (const phase of phases) {
    const record = Buffer.from(JSON.stringify(phase));
    // A displaced owner must not have a checkpoint acknowledged.
    fs.writeSync(log, record);
    look(`${live}.log`, path);
    const fits = used + record.length <= TAIL_BYTES;
    used = fits ? used + fs.writeSync(tail, record, 0, record.length, used) : 0;
    // A sync never blocks the event loop.
    await syncInPool(fits ? tail : log);
  }

  change(dir, path, (stage, checkLock) => {
    look(`${live}.claim`, `${live}.cancel`);
    // The log says which file replaces it, so that an edit is told from a crash.
    fs.writeSync(log, RECORD);
    fs.fdatasyncSync(log);
    // A finished run is one plain file.
    writeRun(dir, path, stage, checkLock, JSON.stringify({ phases }, null, 2));
    fs.unlinkSync(`${live}.tail`);
    endClaim(live, stage, checkLock);
    syncFolder(`${dir}/live`);
    for (const fd of [log, tail, claim]) fs.closeSync(fd);
  });
  return () => JSON.parse(fs.readFileSync(path, "utf8")).phases;
}
