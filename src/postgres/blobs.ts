// Outputs and events as bytes in rows. They are the file store's bytes, so clipping, paging and cursors are its too.

import type { Reads } from "../core/data/range-reads.js";
import { KIB, type RunId, runNotFound } from "../core/index.js";
import type { Edit } from "../core/outputs/truncate.js";
import type { Sql } from "./connection/connection.js";

/** An `upload` is a new version of an output that is still arriving. */
export type Kind = "output" | "upload" | "events";

export interface Blob {
  readonly blob: string;
  readonly kind: Kind;
  readonly name: string;
  readonly size: number;
  /** How often bytes were taken away. While this stays the same, so do the bytes that it had. */
  readonly cuts: string;
}

/** A read unpacks every piece that it touches, so this bounds what a small one costs. */
const PIECE_BYTES = 256 * KIB;
const PIECES_A_STATEMENT = 16;

/** The blobs of one run, within one transaction. Writing needs the run's lock. */
export class Blobs {
  constructor(
    private readonly sql: Sql,
    private readonly schema: string,
    private readonly id: RunId,
  ) {}

  /** In order of name. Throws if there is no such run. */
  async list(kinds: readonly Kind[], name?: string): Promise<Blob[]> {
    const { schema, id } = this;
    const rows = await this.sql<[string, Kind, string, string, string]>(
      `SELECT blob, kind, name, size, cuts FROM ${schema}.runs LEFT JOIN ${schema}.blobs
         ON blobs.run_id = runs.run_id AND kind = ANY ($2) AND name = coalesce($3, name)
           AND coalesce(expires_at > clock_timestamp(), true)
       WHERE runs.run_id = $1 ORDER BY name`,
      [id, kinds, name],
    );
    if (rows.length === 0) throw runNotFound(id);
    return rows.flatMap(([blob, kind, name, size, cuts]) =>
      blob ? { blob, kind, name, size: Number(size), cuts } : [],
    );
  }

  async create(kind: Kind, name: string): Promise<Blob> {
    const text = `INSERT INTO ${this.schema}.blobs (run_id, kind, name) VALUES ($1, $2, $3) RETURNING blob`;
    const [row] = await this.sql(text, [this.id, kind, name]);
    return { blob: row?.[0] as string, kind, name, size: 0, cuts: "0" };
  }

  async read({ blob }: Blob, position: number, length: number): Promise<Buffer> {
    const pieces = `${this.schema}.pieces`;
    const rows = await this.sql<[string]>(
      `SELECT encode(substring(data FROM ($2 - start + 1)::integer FOR $3::integer), 'hex') FROM ${pieces}
       WHERE blob = $1 AND start < $2::bigint + $3::integer
         AND start >= (SELECT max(start) FROM ${pieces} WHERE blob = $1 AND start <= $2)
       ORDER BY start`,
      [blob, position, length],
    );
    return Buffer.concat(rows.map(([hex]) => Buffer.from(hex, "hex")));
  }

  /** Runs one of the shared algorithms over a blob. Without a blob it must ask for no bytes. */
  async readWith<T>(blob: Blob | undefined, reads: Reads<T>): Promise<T> {
    let step = reads.next();
    while (!step.done) step = reads.next(await this.read(blob as Blob, ...step.value));
    return step.value;
  }

  /** Makes a new blob of `head` and the bytes from `offset` on, in place of this one. Whole pieces are not copied. */
  async replaceStart(old: Blob, offset: number, head: Buffer): Promise<void> {
    const { sql, schema } = this;
    const next = await this.create(old.kind, old.name);
    await sql(
      `UPDATE ${schema}.pieces SET blob = $2, start = greatest(start - $3, 0) + $4,
         data = CASE WHEN start < $3 THEN substring(data FROM ($3 - start + 1)::integer) ELSE data END
       WHERE blob = $1 AND start > $3::bigint - ${PIECE_BYTES} AND start + length(data) > $3`,
      [old.blob, next.blob, offset, head.length],
    );
    if (head.length > 0)
      await sql(`INSERT INTO ${schema}.pieces (blob, start, data) VALUES ($1, 0, $2)`, [next.blob, head]);
    await sql(`UPDATE ${schema}.blobs SET size = $2 WHERE blob = $1`, [next.blob, head.length + old.size - offset]);
    await sql(`DELETE FROM ${schema}.blobs WHERE blob = $1`, [old.blob]);
  }

  async edit({ blob, size }: Blob, { keep, add }: Pick<Edit, "keep" | "add">): Promise<void> {
    const { sql, schema } = this;
    const cut = keep < size;
    if (cut) {
      await sql(`DELETE FROM ${schema}.pieces WHERE blob = $1 AND start >= $2`, [blob, keep]);
      await sql(
        `UPDATE ${schema}.pieces SET data = substring(data FOR ($2 - start)::integer)
         WHERE blob = $1 AND start > $2::bigint - ${PIECE_BYTES} AND start + length(data) > $2`,
        [blob, keep],
      );
    }
    const stride = PIECE_BYTES * PIECES_A_STATEMENT;
    for (let from = 0; from < add.length; from += stride) {
      await sql(
        `INSERT INTO ${schema}.pieces (blob, start, data)
         SELECT $1, $2::bigint + skip, substring($3::bytea FROM skip + 1 FOR ${PIECE_BYTES})
         FROM generate_series(0, length($3::bytea) - 1, ${PIECE_BYTES}) skip`,
        [blob, keep + from, add.subarray(from, from + stride)],
      );
    }
    const values = [blob, keep + add.length, Number(cut)];
    await sql(`UPDATE ${schema}.blobs SET size = $2, cuts = cuts + $3 WHERE blob = $1`, values);
  }
}
