// Writing on a caller's connection, inside the caller's transaction.

import { lockKey } from "../../core/async/keyed-mutex.js";
import { isRecord } from "../../core/data/json.js";
import { invalid } from "../../core/index.js";
import type { Connection, Sql } from "./connection.js";
import type { Client } from "./driver.js";

/** A client of the `pg` package. Only its outline is spelt out, so that these types need no `@types/pg`. */
export interface PostgresClient {
  query(text: string): Promise<unknown>;
}

export function checkClient(client: unknown): Client {
  // A pool has `query` too, but would send each statement on another connection.
  if (isRecord(client) && typeof client.query === "function" && !("totalCount" in client))
    return client as unknown as Client;
  throw invalid("client", "one client of pg, such as pool.connect() gives", typeof client);
}

const SAVEPOINT = "SAVEPOINT runstore_write";

/** A write that fails is undone alone, and the caller's transaction goes on. Calls on one client take turns. */
export async function inSavepoint<T>(connection: Connection, client: Client, body: () => Promise<T>): Promise<T> {
  const leave = await lockKey(client, Infinity);
  try {
    return await connection.borrow(client, async (sql) => {
      await begin(sql);
      try {
        const result = await body();
        await sql(`RELEASE ${SAVEPOINT}`);
        return result;
      } catch (error) {
        // After an abort or a timeout a statement may still be running. This waits behind it, and we do not.
        const undoing = client.query({ text: `ROLLBACK TO ${SAVEPOINT}; RELEASE ${SAVEPOINT}` }).catch(() => undefined);
        if (!connection.broken) await undoing;
        throw error;
      }
    });
  } finally {
    leave?.();
  }
}

async function begin(sql: Sql): Promise<void> {
  // The routines count on seeing what was committed while they waited for a lock.
  const [[isolation] = []] = await sql("SHOW transaction_isolation");
  if (isolation !== "read committed")
    throw invalid("the isolation of client's transaction", "read committed", isolation);
  await sql(SAVEPOINT).catch((error) => {
    throw error.cause?.code === "25P01" ? invalid("client", "in a transaction, after BEGIN", "one that is not") : error;
  });
}
