// Knowing at once that an owner on this machine has died, without waiting for its lease:
//
// 1. A claim records with its lease which machine and which thread made it.
// 2. Whoever asks if a lease is held first probes the owners that were recorded on its own machine.
// 3. A lease whose owner is proven dead counts as run out. The verdict names the fence, so it cannot hit a later claim.
//
// From there all goes as for any lease that has run out. A broken connection proves nothing: its owner may come back.

import type { RunId } from "../../core/index.js";
import { hasEnded } from "../../core/process.js";
import { ownIdentity } from "../../os/identity.js";
import { probeProcess } from "../../os/probe.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../connection/database.js";
import { IS_UNEXPIRED } from "../connection/sql-text.js";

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

/** Machines that were restored from one snapshot of memory differ in nothing but their addresses. */
const withAddress = (json: string): string => `(${json}::jsonb || jsonb_build_object('address', inet_client_addr()))`;

/** Step 1: the value of `leases.process`, given the parameter that takes `value`. */
export function processColumn(parameter: string): { text: string; value: string | undefined } {
  return { text: withAddress(parameter), value: JSON.stringify(ownRecord()) };
}

export interface Owners {
  /** A condition on a row of `leases`: its owner is neither out of time nor proven dead. */
  readonly isHeld: string;
  readonly hasDead: boolean;
  /** Whether one of those that were alive has died since. It does not ask the server. */
  hasOneDied(): boolean;
}

/** Steps 2 and 3, for the owners of these runs or of all. */
export async function probeOwners(db: Database, sql: Sql, ids?: readonly RunId[]): Promise<Owners> {
  const self = db.recordsProcesses ? ownRecord() : undefined;
  const rows = self
    ? await sql<[string, string, string]>(
        `SELECT pid, process, string_agg(fence::text, ', ') FROM ${db.schema}.leases
         WHERE ${IS_UNEXPIRED} AND process @> ${withAddress("$1")} ${ids ? "AND run_id = ANY ($2)" : ""}
         GROUP BY pid, process`,
        [JSON.stringify({ machine: self.machine }), ...(ids ? [ids] : [])],
      )
    : [];
  const [dead, living]: [string[], (() => boolean)[]] = [[], []];
  for (const [pid, record, fences] of rows) {
    const { start, thread }: Recorded = JSON.parse(record);
    // Only a record with a start time was made where threads have kernel ids.
    const probe = () => probeProcess(Number(pid), start ? Number(thread) : undefined, start);
    const isDead = () => unlessRefused(() => hasEnded(start, probe())) === true;
    if (isDead()) dead.push(fences);
    else living.push(isDead);
  }
  const hasDead = dead.length > 0;
  const isHeld = hasDead ? `(${IS_UNEXPIRED} AND fence NOT IN (${dead.join(", ")}))` : IS_UNEXPIRED;
  return { isHeld, hasDead, hasOneDied: () => living.some((isDead) => isDead()) };
}
