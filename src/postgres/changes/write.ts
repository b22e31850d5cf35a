// Writing a whole run, with all that a decision has attached to it, in one statement.

import type { RunId } from "../../core/index.js";
import type { Outcome } from "../../core/queue/facts.js";
import { stateOf } from "../../core/queue/state.js";
import type { CheckedRun, SaveRequest } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import { newOwner } from "../dead-owners.js";
import { type EncodedRow, encodeRow, positionsColumn } from "../rows.js";
import type { Database, TransactionOptions } from "../store/database.js";
import type { FollowUp } from "../store/store.js";

export interface WriteTerms extends Pick<SaveRequest, "inheritCreatedAt" | "keepUpdatedAt"> {
  /** For a write that has not looked at the stored run: that there is none, or none with a lease or of the queue. */
  readonly onlyIf?: "absent" | "plain";
  /** Nothing is written either if another run has the run's key. */
  readonly takesKey?: true;
  /** An owner's. The server refuses the write unless the run's lease has it. */
  readonly fence?: string;
}

export interface RunWrite {
  readonly row: EncodedRow;
  readonly outcome: Outcome;
  readonly terms: WriteTerms;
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

/** The arguments of `write_run`. */
function argumentsOf({ settings }: Database, { row, outcome, terms }: RunWrite): string[] {
  const { run, listing, body, place } = row;
  const all = {
    createdAt: terms.inheritCreatedAt ? undefined : run.createdAt,
    updatedAt: terms.keepUpdatedAt ? run.updatedAt : undefined,
    onlyIf: terms.onlyIf,
    takesKey: terms.takesKey,
    fence: terms.fence,
    keepLease: outcome.keepsClaim,
    servesCancel: outcome.servesCancel,
    owner: outcome.claims ? newOwner(settings.leaseMs) : undefined,
    consumed: positionsColumn(stateOf(run).consumed),
    followUps: followUpsOf(run.runId, outcome),
  };
  return [run.runId, listing, body, place, JSON.stringify(all)];
}

function writtenBy({ row }: RunWrite, answer: string): Written | undefined {
  if (answer === "") return undefined;
  const [createdAt, updatedAt, fence, followUps] = JSON.parse(answer);
  Object.assign(row.run, { createdAt, updatedAt });
  return { row, fence: fence ?? undefined, followUps };
}

/** Within the caller's transaction, or else as one of its own. Undefined if its terms rule the write out. */
export async function writeRun(
  db: Database,
  via: Sql | TransactionOptions,
  write: RunWrite,
): Promise<Written | undefined> {
  const values = argumentsOf(db, write);
  return writtenBy(
    write,
    await (typeof via === "function" ? db.callIn(via, "write_run", values) : db.call(via, "write_run", values)),
  );
}

/** The same for several runs, in order. */
export async function writeRuns(db: Database, sql: Sql, writes: readonly RunWrite[]): Promise<(Written | undefined)[]> {
  if (writes.length === 0) return [];
  const text = `SELECT ${db.schema}.write_run(a ->> 0, (a ->> 1)::jsonb, a ->> 2, (a ->> 3)::jsonb, (a ->> 4)::jsonb)
    FROM jsonb_array_elements($1) a`;
  const answers = await sql<[string]>(text, [JSON.stringify(writes.map((write) => argumentsOf(db, write)))]);
  return answers.map(([answer], slot) => writtenBy(writes[slot] as RunWrite, answer));
}

/** With the run locked, and as it is stored. Corrects the columns and tables that index it. */
export async function relist(db: Database, sql: Sql, run: CheckedRun): Promise<void> {
  const outcome = { keepsClaim: true, effects: [] };
  await writeRun(db, sql, { row: encodeRow(run), outcome, terms: { keepUpdatedAt: true } });
}
