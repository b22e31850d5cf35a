// What is kept about all of a run's outputs: their tally, and the limits under which they were cut.

import type { RunId } from "../../core/index.js";
import type { Sql } from "../connection/connection.js";

export interface Notes {
  readonly tally?: string;
  readonly limits?: string;
}

export async function readNotes(sql: Sql, schema: string, id: RunId): Promise<Notes> {
  const [[tally, limits] = []] = await sql(`SELECT tally, limits FROM ${schema}.output_notes WHERE run_id = $1`, [id]);
  return { tally: tally ?? undefined, limits: limits ?? undefined };
}

/** With the run locked. */
export async function writeNotes(sql: Sql, schema: string, id: RunId, { tally, limits }: Notes): Promise<void> {
  await sql(
    `INSERT INTO ${schema}.output_notes VALUES ($1, $2, $3) ON CONFLICT (run_id) DO UPDATE SET tally = $2, limits = $3`,
    [id, tally, limits],
  );
}
