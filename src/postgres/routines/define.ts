import { RAISED } from "../connection/failure.js";
import { literal } from "../connection/sql-text.js";

/**
 * The server keeps a routine's plans. One that was made while a table was empty would go on reading and sorting all of it
 * once it has grown, so every way but an index's order is ruled out. What must be sorted all the same then looks costly
 * enough to compile, which is ruled out too.
 */
const PLANNING = ["enable_seqscan", "enable_bitmapscan", "enable_sort", "jit"]
  .map((name) => `SET ${name} = off`)
  .join(" ");

export const routine = (schema: string, head: string, body: string): string =>
  `CREATE FUNCTION ${schema}.${head} LANGUAGE plpgsql ${PLANNING} AS ${literal(body)}`;

/** A statement that fails the call with this code. Each `%` in the message takes one of `values`. */
export const refuse = (code: keyof typeof RAISED, message: string, values: string): string =>
  `RAISE '${message}', ${values} USING ERRCODE = '${RAISED[code]}'`;

/** These fields of a record variable, as a list. */
export const fieldsOf = (record: string, columns: readonly string[]): string =>
  columns.map((name) => `${record}.${name}`).join(", ");
