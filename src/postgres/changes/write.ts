// Writing a whole run, with all that a decision has attached to it, in one statement.

import type { RunId } from "../../core/index.js";
import type { Outcome } from "../../core/queue/facts.js";
import { stateOf } from "../../core/queue/state.js";
import type { CheckedRun, SaveRequest } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import { newOwner } from "../dead-owners.js";
import { type EncodedRow, encodeRow, positionsColumn } from "../rows.js";
import type { Database, WriteOptions } from "../store/database.js";
import type { FollowUp } from "../store/store.js";

export interface WriteTerms extends Pick<SaveRequest, "inheritCreatedAt" | "keepUpdatedAt"> {
  /** For a write that has not looked at the stored run: that there is none, or none with a lease or of the queue. */
  readonly onlyIf?: "absent" | "plain";
  /** An owner's. The server refuses the write unless the run's lease has it. */
  readonly fence?: string;
}

export interface Written {
  /** With its stored times. */
  readonly row: EncodedRow;
  /** The new lease's, if the write claimed the run. */
  readonly fence?: string;
  readonly followUps: readonly FollowUp[];
}

/** The routine `write_run` sees to the other effects itself, since the tables that they concern are in its transaction. */
function followUpsOf(id: RunId, { effects }: Outcome): { kind: FollowUp[1]; run_id: RunId }[] {
  return effects.flatMap((effect) => {
    if (effect.kind === "review") return { kind: effect.kind, run_id: effect.runId };
    return effect.kind === "review children" || effect.kind === "review line" ? { kind: effect.kind, run_id: id } : [];
  });
}

/** Within the caller's transaction, or else as one of its own. Undefined if `onlyIf` does not hold. */
export async function writeRun(
  db: Database,
  via: Sql | WriteOptions,
  row: EncodedRow,
  outcome: Outcome,
  { inheritCreatedAt, keepUpdatedAt, onlyIf, fence }: WriteTerms,
): Promise<Written | undefined> {
  const { run, listing, body } = row;
  const terms = {
    createdAt: inheritCreatedAt ? undefined : run.createdAt,
    updatedAt: keepUpdatedAt ? run.updatedAt : undefined,
    onlyIf,
    fence,
    keepLease: outcome.keepsClaim,
    servesCancel: outcome.servesCancel,
    owner: outcome.claims ? newOwner(db.settings.leaseMs) : undefined,
    consumed: positionsColumn(stateOf(run).consumed),
    followUps: followUpsOf(run.runId, outcome),
  };
  const values = [run.runId, listing, body, row.place, JSON.stringify(terms)];
  const answer = await (typeof via === "function"
    ? db.callIn(via, "write_run", values)
    : db.call(via, "write_run", values));
  if (answer === "") return undefined;
  const [createdAt, updatedAt, newFence, followUps] = JSON.parse(answer);
  Object.assign(run, { createdAt, updatedAt });
  return { row, fence: newFence ?? undefined, followUps };
}

/** With the run locked, and as it is stored. Corrects the columns and tables that index it. */
export async function relist(db: Database, sql: Sql, run: CheckedRun): Promise<void> {
  const outcome = { keepsClaim: true, effects: [] };
  await writeRun(db, sql, encodeRow(run), outcome, { keepUpdatedAt: true });
}
