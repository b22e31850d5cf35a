// Knowing at once that an owner on this machine has died, without waiting for its lease:
//
// 1. A claim records with its lease which machine and which thread made it.
// 2. Whoever asks if a lease is held first probes the owners that were recorded on its own machine.
// 3. A lease whose owner is proven dead counts as run out. The verdict names the fence, so it cannot hit a later claim.
//
// From there all goes as for any lease that has run out. A broken connection proves nothing: its owner may come back.

import { hostname } from "node:os";
import type { RunId } from "../core/index.js";
import { hasEnded } from "../core/process.js";
import { ownIdentity } from "../os/identity.js";
import { probeProcess } from "../os/probe.js";
import type { Sql } from "./connection/connection.js";
import { IS_UNEXPIRED, WITH_ADDRESS } from "./connection/sql-text.js";

interface Recorded {
  /** Names the set of processes whose pids mean the same. */
  readonly machine: string;
  readonly start?: string;
  readonly thread: number;
}

/** A sandbox may refuse any look at the system, and then the lease decides. */
function unlessRefused<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}

/** Machines that share a database often share a name too, so only the id of a boot, which Linux has, tells them apart. */
function ownRecord(): Recorded | undefined {
  const identity = unlessRefused(ownIdentity);
  if (!identity?.boot) return undefined;
  const { host, boot, pidNamespace, start, thread } = identity;
  return { machine: [host, boot, pidNamespace].join(" "), start, thread };
}

/** Step 1: what the routine `take_lease` records. */
export const newOwner = (leaseMs: number): object => ({
  pid: process.pid,
  host: hostname(),
  leaseMs,
  process: ownRecord(),
});

/** For a row of `leases`: its `process`, if that connects from the address that we do. */
export const LOCAL_PROCESS = `CASE WHEN process @> ${WITH_ADDRESS} THEN process END`;

/** Step 2 for one owner, given its `LOCAL_PROCESS`. */
export function isProvenDead(pid: number, record: string | null): boolean {
  const { machine, start, thread }: Partial<Recorded> = JSON.parse(record ?? "{}");
  if (machine === undefined || machine !== ownRecord()?.machine) return false;
  // Only a record with a start time was made where threads have kernel ids.
  const probe = () => probeProcess(pid, start ? Number(thread) : undefined, start);
  return unlessRefused(() => hasEnded(start, probe())) === true;
}

export interface Owners {
  /** A condition on a row of `leases`: its owner is neither out of time nor proven dead. */
  readonly isHeld: string;
  readonly deadFences: readonly string[];
  /** Whether one of those that were alive has died since. It does not ask the server. */
  hasOneDied(): boolean;
}

/** Steps 2 and 3, for the owners of these runs or of all. */
export async function probeOwners(schema: string, sql: Sql, ids?: readonly RunId[]): Promise<Owners> {
  const owners = await sql<[pid: string, record: string, fences: string]>(
    `SELECT pid, process, string_agg(fence::text, ' ') FROM ${schema}.leases
     WHERE ${IS_UNEXPIRED} AND process @> ${WITH_ADDRESS} ${ids ? "AND run_id = ANY ($1)" : ""} GROUP BY pid, process`,
    ids && [ids],
  );
  const dead = owners.filter(([pid, record]) => isProvenDead(Number(pid), record));
  const living = owners.filter((owner) => !dead.includes(owner));
  const deadFences = dead.flatMap(([, , fences]) => fences.split(" "));
  return {
    isHeld: `(${IS_UNEXPIRED} AND fence <> ALL ('{${deadFences}}'))`,
    deadFences,
    hasOneDied: () => living.some(([pid, record]) => isProvenDead(Number(pid), record)),
  };
}
