// Taskflow's detached workers hold no claim. They leave a pid in the run, and a heartbeat in a control record.

import { isFiniteNumber, parseRecord } from "../../core/data/json.js";
import { isPid, LEASE_MS, MIB } from "../../core/index.js";
import type { CheckedRun, StoredRun } from "../../core/runs/run.js";
import type { Context } from "../context.js";
import { readFile } from "../fs/index.js";
import { mayBeAlive } from "../process/liveness.js";
import { type Op, type Stat, sys } from "../sys/index.js";
import { controlFolderOf, processesRecordPath } from "./control.js";

interface RunFile {
  readonly run: StoredRun;
  readonly stat: Stat;
}

/** For a pid that a run's file names. A process that started well after the file was written has only inherited it. */
export function writerLives(pid: number, { run, stat }: RunFile): Op<boolean> {
  return mayBeAlive(pid, Math.max(Number(run.updatedAt) || 0, stat.mtimeMs));
}

/** The pid that a running run gives for its detached worker. */
export function workerOf({ status, detached, pid }: StoredRun): number | undefined {
  return status === "running" && detached === true && isPid(pid) ? pid : undefined;
}

/** The worker's pid if it is proven dead: no process as old as it has the pid, and the heartbeat has been quiet for 30 s. */
export function* deadWorkerOf(store: Context, found: RunFile): Op<number | undefined> {
  const { run } = found;
  if (run.status !== "running" || run.detached !== true) return undefined;
  const content = yield* readFile(processesRecordPath(yield* controlFolderOf(store, run), run.runId), MIB);
  const record = typeof content === "string" ? undefined : parseRecord(content.bytes);
  const signs = [run.updatedAt, record?.heartbeatAt];
  if (typeof content !== "string" && !isFiniteNumber(record?.heartbeatAt)) signs.push(content.stat.mtimeMs);
  const now = yield* sys.now();
  if (signs.some((time) => isFiniteNumber(time) && now - time <= LEASE_MS)) return undefined;
  const pids = [run.pid, record?.ownerPid].filter(isPid);
  const lastSign = Math.max(...signs.filter(isFiniteNumber), found.stat.mtimeMs);
  for (const pid of pids) if (yield* mayBeAlive(pid, lastSign)) return undefined;
  return pids[0];
}

/** The pid of another process that drives the run as a detached worker, unless it has ended. */
export function* livingWorkerOf(run: CheckedRun): Op<number | undefined> {
  const pid = workerOf(run);
  if (pid === undefined || pid === (yield* sys.self()).identity.pid) return undefined;
  return (yield* mayBeAlive(pid, run.updatedAt)) ? pid : undefined;
}

/** A run file that has changed under its log may be in the hands of taskflow, which knows nothing of claims. */
export function* otherWriterLives(found: RunFile, ownerPid: number | undefined): Op<boolean> {
  const { pid } = found.run;
  return isPid(pid) && pid !== ownerPid && (yield* writerLives(pid, found));
}
