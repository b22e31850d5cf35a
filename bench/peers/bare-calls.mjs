// The system calls that runstore's promises need, in a straight line and with none of its logic. What separates these
// from the floor is the price of the promises. What separates runstore from these is the price of its code.
import fs from "node:fs";
import { promisify } from "node:util";

const RECORD = Buffer.alloc(200, "x");
const look = (path) => fs.lstatSync(path, { throwIfNoEntry: false });
const fdatasync = promisify(fs.fdatasync);

export function loadWithBareCalls(dir, { flowName, runId }) {
  // The store, its count of moves, and the run's log.
  for (const name of [dir, `${dir}/moves`, `${dir}/${runId}.log`]) look(name);
  const fd = fs.openSync(`${dir}/${flowName}/${runId}.json`, "r");
  const bytes = Buffer.allocUnsafe(fs.fstatSync(fd).size);
  fs.readSync(fd, bytes);
  fs.closeSync(fd);
  return JSON.parse(bytes);
}

/** Takes the run's lock, under each of these names, and gives `work` the check that it is still ours. */
function underLock(dir, path, names, work) {
  const stage = `${path}.${performance.now()}.tmp`;
  for (const name of [dir, `${dir}/journal`]) look(name);
  const lock = fs.openSync(stage, "wx");
  fs.writeSync(lock, RECORD);
  fs.fstatSync(lock);
  for (const name of names) fs.linkSync(stage, name);
  fs.unlinkSync(stage);
  for (const name of [`${dir}/moves`, path]) look(name);
  work(stage, () => look(`${stage}.steal`) ?? look(names[0]));
  for (const name of names) {
    look(name);
    fs.unlinkSync(name);
  }
  fs.closeSync(lock);
}

export function saveWithBareCalls(dir, run) {
  const [path, stamped] = [`${dir}/${run.flowName}/${run.runId}.json`, { ...run, updatedAt: Date.now() }];
  const text = JSON.stringify(stamped, null, 2);
  underLock(dir, path, [`${path}.lock`], (stage, checkLock) => {
    look(`${path}.claim`);
    // The announcement, the fenced commit and the confirmation.
    const journal = fs.openSync(`${dir}/journal`, "a");
    fs.fstatSync(journal);
    fs.writeSync(journal, RECORD);
    look(`${dir}/journal`);
    fs.writeFileSync(stage, text);
    checkLock();
    fs.renameSync(stage, path);
    look(path);
    fs.writeSync(journal, RECORD);
    fs.closeSync(journal);
  });
  look(`${dir}/config.jsonc`);
  return stamped;
}

export function appendWithBareCalls(dir, { flowName, runId }, event) {
  const path = `${dir}/${flowName}/${runId}`;
  underLock(dir, `${path}.json`, [`${path}.json.lock`, `${path}.trace.lock`], (_, checkLock) => {
    const trace = fs.openSync(`${path}.trace`, "a+");
    fs.readSync(trace, Buffer.alloc(1), 0, 1, Math.max(0, fs.fstatSync(trace).size - 1));
    checkLock();
    fs.writeSync(trace, `${JSON.stringify(event)}\n`);
    checkLock();
    fs.closeSync(trace);
  });
}

/**
 * Each append is followed by the two looks that tell a displaced owner, and syncs go to the thread pool. Phases that
 * are in flight together share their calls. Returns how to read the finished run back.
 */
export async function checkpointWithBareCalls(path, phases, { durable, inFlight = 1 }) {
  fs.writeFileSync(path, "{}");
  const log = fs.openSync(`${path}.log`, "a");
  for (let first = 0; first < phases.length; first += inFlight) {
    const records = phases.slice(first, first + inFlight).map((phase) => JSON.stringify(phase));
    fs.writeSync(log, records.join(""));
    if (durable) await fdatasync(log);
    for (const name of [`${path}.log`, path]) look(name);
  }
  fs.writeFileSync(`${path}.tmp`, JSON.stringify({ phases }, null, 2), { flush: durable });
  fs.renameSync(`${path}.tmp`, path);
  fs.closeSync(log);
  fs.unlinkSync(`${path}.log`);
  return () => JSON.parse(fs.readFileSync(path, "utf8")).phases;
}
