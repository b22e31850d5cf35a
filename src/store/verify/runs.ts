// Reading every run file.
import { entryOf } from "../../catalog/entry.js";
import { quote } from "../../model/errors.js";
import { FLAT, type FlowDir, type RunId } from "../../model/ids.js";
import { runPath } from "../../model/layout.js";
import { flawOf } from "../../model/run.js";
import { setAside } from "../../runs/aside.js";
import { locate, noteMove } from "../../runs/locate.js";
import { beats, describeDamage, type Found, readCopy } from "../../runs/read.js";
import { type Op, sys } from "../../sys/op.js";
import type { HeldRun } from "../locking.js";
import { retire } from "../write.js";
import type { Audit } from "./audit.js";
import { reportStray } from "./layout.js";

const bestOf = (copies: readonly Found[]): Found => copies.reduce((best, copy) => (beats(copy, best) ? copy : best));

export function* checkRuns(audit: Audit): Op<void> {
  const { runs, options } = audit;
  const onBatch = (done: number) => options.onProgress?.({ done, total: runs.size });
  yield* audit.each(runs.keys(), (id) => audit.look(checkRun(audit, id), id), onBatch);
}

function* checkRun(audit: Audit, id: RunId): Op<void> {
  const copies: Found[] = [];
  for (const dir of audit.runs.get(id) as FlowDir[]) {
    const path = runPath(audit.store, dir, id);
    const reading = yield* readCopy(id, { dir, path });
    if (reading.state === "missing") continue;
    if (reading.state === "found") copies.push(reading);
    else if (reading.cause === "not-a-file" && (yield* sys.lstat(path))?.kind === "folder") {
      // In the root it is the folder of a flow whose name ends in ".json".
      if (dir !== FLAT) yield* reportStray(audit, path);
      continue;
    }
    const detail = reading.state === "found" ? flawOf(reading.run) : reading.detail;
    if (detail === undefined) continue;
    const advice = "correct it, restore it from a backup, or delete the run by force, which sets the file aside";
    audit.report({ code: "DAMAGED_RUN", message: `${describeDamage({ path, detail })}; ${advice}`, path, runId: id });
  }
  if (copies.length === 0) return;
  const best = bestOf(copies);
  const entry = entryOf(best.run, best.dir, best.stat);
  if (entry) audit.entries.set(id, entry);
  if (copies.length === 1 || !(yield* audit.areLeftAs(id, copies))) return;
  for (const { path } of copies.filter((copy) => copy !== best)) {
    const message = `the run ${quote(id)} is in ${quote(best.path)}, and has a second copy in ${quote(path)}`;
    const mend = () => audit.sweep.locked(id, keepOneCopy);
    audit.report({ code: "DUPLICATE_RUN", message: `${message}; a repair clears the second`, path, runId: id }, mend);
  }
}

/** A copy that loses although it is not the older one may hold what the winner lacks, so it is set aside. */
function* keepOneCopy(held: HeldRun): Op<boolean> {
  const { store, id } = held;
  const copies: Found[] = [];
  for (const copy of (yield* locate(store, id)).copies) {
    const reading = yield* readCopy(id, copy);
    if (reading.state === "found") copies.push(reading);
  }
  if (!copies.every(({ dir }) => held.locks.has(dir))) return false;
  const best = copies.length > 0 ? bestOf(copies) : undefined;
  for (const copy of copies) {
    if (!best || copy === best) continue;
    if (Number(copy.run.updatedAt) < Number(best.run.updatedAt) || copy.bytes.equals(best.bytes)) {
      yield* retire(held, copy, best.dir);
    } else {
      yield* noteMove(store);
      const message = `the run ${quote(id)} had a second copy with other content`;
      yield* setAside(store, { code: "DUPLICATE_RUN", message, path: copy.path, runId: id });
    }
  }
  return true;
}
