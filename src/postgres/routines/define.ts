import { RAISED } from "../connection/failure.js";
import { literal } from "../connection/sql-text.js";

/**
 * Every routine reads by key. Sequential scans are turned off because the server keeps a routine's plans, and one that
 * was made while a table was empty would go on scanning it once it has grown.
 */
export const routine = (schema: string, head: string, body: string): string =>
  `CREATE FUNCTION ${schema}.${head} LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS ${literal(body)}`;

/** A statement that fails the call with this code. Each `%` in the message takes one of `values`. */
export const refuse = (code: keyof typeof RAISED, message: string, values: string): string =>
  `RAISE '${message}', ${values} USING ERRCODE = '${RAISED[code]}'`;

/** These fields of a record variable, as a list. */
export const fieldsOf = (record: string, columns: readonly string[]): string =>
  columns.map((name) => `${record}.${name}`).join(", ");
