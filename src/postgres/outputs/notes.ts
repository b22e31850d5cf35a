// What is kept about all of a run's outputs: their tally, and the limits under which they were cut.
//
// Each note is the name of an empty upload that never expires, which earlier versions leave alone, so it needs no new
// schema. The name starts with a space, which no output's does.

import type { RunId } from "../../core/index.js";
import type { Sql } from "../connection/connection.js";

type Topic = "tally" | "limits";

/** The notes of one run, within one transaction. Writing needs the run's lock. */
export class Notes {
  private constructor(
    private readonly sql: Sql,
    private readonly table: string,
    private readonly id: RunId,
    private readonly rows: readonly (readonly [blob: string, name: string])[],
  ) {}

  static async read(sql: Sql, schema: string, id: RunId): Promise<Notes> {
    const table = `${schema}.blobs`;
    const text = `SELECT blob, name FROM ${table} WHERE run_id = $1 AND kind = 'upload' AND name < '!'`;
    return new Notes(sql, table, id, await sql<[string, string]>(text, [id]));
  }

  get(topic: Topic): string | undefined {
    return this.rowOf(topic)?.[1].slice(topic.length + 2);
  }

  /** At most once for each topic. */
  async set(topic: Topic, text: string): Promise<void> {
    const { sql, table, id } = this;
    const name = ` ${topic} ${text}`;
    const row = this.rowOf(topic);
    if (row) await sql(`UPDATE ${table} SET name = $2 WHERE blob = $1`, [row[0], name]);
    else await sql(`INSERT INTO ${table} (run_id, kind, name) VALUES ($1, 'upload', $2)`, [id, name]);
  }

  private rowOf(topic: Topic) {
    return this.rows.find(([, name]) => name.startsWith(` ${topic} `));
  }
}
