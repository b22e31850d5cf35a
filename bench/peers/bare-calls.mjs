// The system calls that runstore's promises need, in a straight line and with none of its logic. What separates these
// from the floor is the price of the promises. What separates runstore from these is the price of its code.
import fs from "node:fs";
import { promisify } from "node:util";
import { FLOWS } from "../lib/data.mjs";

const RECORD = Buffer.alloc(200, "x");
const look = (path) => fs.lstatSync(path, { throwIfNoEntry: false });

function read(path, length) {
  const fd = fs.openSync(path, "r");
  const { size } = fs.fstatSync(fd);
  const bytes = Buffer.allocUnsafe(Math.min(size, length));
  fs.readSync(fd, bytes);
  fs.closeSync(fd);
  return bytes;
}

/** The run may lie in any flow's folder, or in several. */
function find(dir, runId) {
  look(dir);
  return [...FLOWS.map((flow) => `${dir}/${flow}/${runId}.json`), `${dir}/${runId}.json`].filter(look)[0];
}

export function loadWithBareCalls(dir, runId) {
  look(`${dir}/${runId}.log`);
  return JSON.parse(read(find(dir, runId), Infinity));
}

export function saveWithBareCalls(dir, run) {
  const [path, stamped] = [`${dir}/${run.flowName}/${run.runId}.json`, { ...run, updatedAt: Date.now() }];
  const [lock, stage] = [`${path}.lock`, `${path}.${performance.now()}.tmp`];
  const text = JSON.stringify(stamped, null, 2);
  // The store and its format, and the lock.
  for (const name of [dir, `${dir}/journal`, path]) look(name);
  const ticket = fs.openSync(stage, "wx");
  fs.writeSync(ticket, RECORD);
  fs.fstatSync(ticket);
  fs.closeSync(ticket);
  fs.linkSync(stage, lock);
  fs.unlinkSync(stage);
  // Other copies, a claim, damage that must be kept, and a cancel request.
  if (find(dir, run.runId)) read(path, 2048);
  for (const end of ["claim", "log", "cancel"]) look(`${dir}/${run.runId}.${end}`);
  // The announcement, the fenced commit and the confirmation.
  const journal = fs.openSync(`${dir}/journal`, "a");
  fs.fstatSync(journal);
  fs.writeSync(journal, RECORD);
  look(`${dir}/journal`);
  fs.writeFileSync(stage, text);
  look(`${stage}.steal`);
  read(lock, Infinity);
  fs.renameSync(stage, path);
  look(path);
  fs.writeSync(journal, RECORD);
  fs.closeSync(journal);
  // The release, by token.
  read(lock, Infinity);
  fs.unlinkSync(lock);
  return stamped;
}

/** A finished run is one indented file again. Returns how to read it back. */
function fold(path, log, phases, durable) {
  fs.writeFileSync(`${path}.tmp`, JSON.stringify({ phases }, null, 2), { flush: durable });
  fs.renameSync(`${path}.tmp`, path);
  fs.closeSync(log);
  fs.unlinkSync(`${path}.log`);
  return () => JSON.parse(fs.readFileSync(path, "utf8")).phases;
}

/** Each append is followed by the look that tells a displaced owner. */
export function appendBare(path, phases, durable = false) {
  const log = fs.openSync(`${path}.log`, "a");
  for (const phase of phases) {
    fs.writeSync(log, JSON.stringify(phase));
    if (durable) fs.fdatasyncSync(log);
    fs.fstatSync(log);
  }
  return fold(path, log, phases, durable);
}

const [write, fdatasync, fstat] = [fs.write, fs.fdatasync, fs.fstat].map(promisify);

/** The phases that are in flight together share one write, one fsync and one look. */
export async function appendBareAsync(path, phases, durable = false, inFlight = 1) {
  const log = fs.openSync(`${path}.log`, "a");
  for (let first = 0; first < phases.length; first += inFlight) {
    const records = phases.slice(first, first + inFlight).map((phase) => JSON.stringify(phase));
    await write(log, records.join(""));
    if (durable) await fdatasync(log);
    await fstat(log);
  }
  return fold(path, log, phases, durable);
}
