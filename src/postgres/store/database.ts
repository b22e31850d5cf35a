// Reads and writes that ride out broken connections. A write takes effect once, or says that it cannot tell.

import { monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import { isStoreError, quote, RunStoreError } from "../../core/errors.js";
import {
  FENCE,
  LEASE_MS,
  LOCK_TIMEOUT_MS,
  MAX_TIMER_MS,
  type RunId,
  type Settings,
  type WaitOptions,
  type WriteOptions,
} from "../../core/index.js";
import { checkClient, inSavepoint } from "../connection/borrowed.js";
import { type CommitToken, CommitTokens } from "../connection/commit-tokens.js";
import { Connection, type Row, type Sql } from "../connection/connection.js";
import type { Client } from "../connection/driver.js";
import { RetryableError } from "../connection/failure.js";
import type { Source } from "../connection/pool.js";
import { identifier, literal } from "../connection/sql-text.js";
import { inspect, MIGRATIONS, migrate, type SchemaState } from "../migrations/migrate.js";
import { readingOldVersion } from "../migrations/old-versions.js";

/** A time limit is for waiting, so the server gets this much longer to do the work or to say that the time is up. */
const GRACE_MS = 1000;
const MAX_PAUSE_MS = 500;
/** The server ends a transaction whose client has frozen, and with it the client's locks. */
const IDLE_LIMIT = `SET LOCAL idle_in_transaction_session_timeout = ${LEASE_MS}`;
const BEGIN = `BEGIN ISOLATION LEVEL READ COMMITTED; ${IDLE_LIMIT}`;
const BEGIN_SNAPSHOT = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; ${IDLE_LIMIT}`;

/** Stands in for a store that nobody has made yet, and that a reader must not make. */
const noRows: Sql = async () => [];

/** What a write needs of a claim. A `LiveRun` passes its own along under the key `FENCE`. */
export interface Fence {
  readonly id: RunId;
  readonly number: string;
  /** Throws if the claim is known to have ended. */
  checkOpen(): void;
  lose(): void;
}

export const fenceOf = (options: WriteOptions): Fence | undefined => options[FENCE] as Fence | undefined;

export interface TransactionOptions extends WriteOptions {
  /** Waits for the server's disk, whatever the store's `durability`. */
  readonly durable?: boolean;
  /** Gives up on a lock after this long, but still rides out an outage until `timeoutMs`. */
  readonly maxLockMs?: number;
  /** A claim on another run. The write fails unless it holds, and it cannot end before the commit. */
  readonly parent?: Fence;
}

interface Attempt {
  readonly connection: Connection;
  readonly lockMs: number;
  readonly deadline: number;
}

export class Database {
  /** Quoted for use in a statement. */
  readonly schema: string;
  private readonly tokens: CommitTokens;
  private found?: SchemaState;

  constructor(
    readonly source: Source,
    readonly schemaName: string,
    readonly settings: Settings,
  ) {
    this.schema = identifier(schemaName);
    this.tokens = new CommitTokens(this.schema);
  }

  async open(options: WaitOptions): Promise<void> {
    // Later a mistake in it would only slow the store down, and nobody would be told.
    if (this.source.listenOn) {
      await this.withRetries(options, ({ connection }) => connection.use(this.source.side, (sql) => sql("SELECT")));
    }
    this.found = await this.withRetries(options, ({ connection }) =>
      connection.use(this.source.pool, (sql) => inspect(sql, this.schemaName)),
    );
    const exists = this.found.version !== undefined;
    if (!exists && this.settings.mustExist) {
      throw new RunStoreError("STORE_NOT_FOUND", `the database has no store in the schema ${quote(this.schemaName)}`);
    }
    if (this.settings.readOnly || !this.isOld || (exists && this.found.isReadOnly)) return;
    // An old store that cannot be migrated now can still be read. Each write tries again, and says what is in the way.
    await this.makeWritable(options).catch((error) => {
      if (!exists || !isStoreError(error, "PERMISSION_DENIED", "UPGRADE_BLOCKED")) throw error;
    });
  }

  /** Whether the store has yet to be made or migrated, as far as this process has seen. */
  get isOld(): boolean {
    return (this.found?.version ?? 0) < MIGRATIONS.length;
  }

  /** Throws unless this process may write. The only place where a store is made or migrated. */
  async makeWritable(options: WaitOptions): Promise<void> {
    this.checkWritable();
    if (!this.isOld) return;
    try {
      this.found = await this.withRetries(options, ({ connection, lockMs }) =>
        connection.use(this.source.pool, async (sql) => {
          await connection.transact(`${BEGIN}; SET LOCAL lock_timeout = ${lockMs}`, () =>
            migrate(sql, this.schemaName),
          );
          return inspect(sql, this.schemaName);
        }),
      );
    } catch (cause) {
      if (!isStoreError(cause, "PERMISSION_DENIED") || this.found?.version === undefined) throw cause;
      const need = `the schema ${quote(this.schemaName)} must be migrated from version ${this.found.version}`;
      const message = `${need}; open the store once as the role that owns its tables (${cause.message})`;
      throw new RunStoreError("PERMISSION_DENIED", message, { cause });
    }
  }

  /** `body` may be run again. Each of its statements sees the store as it then is. */
  read<T>(options: WaitOptions, body: (sql: Sql, connection?: Connection) => Promise<T>): Promise<T> {
    return this.withRetries(options, ({ connection }) =>
      connection.use(this.source.pool, async (sql) => {
        await this.tokens.settleUnknown(sql);
        if (!this.isOld) return body(sql, connection);
        const found = await inspect(sql, this.schemaName);
        // Another call may have migrated the store meanwhile.
        if (this.isOld) this.found = found;
        const version = this.found?.version;
        if (version === undefined) return body(noRows);
        return body(this.isOld ? readingOldVersion(sql, this.schema, version) : sql, connection);
      }),
    );
  }

  /** Like `read`, but all statements see one moment. */
  snapshot<T>(options: WaitOptions, body: (sql: Sql) => Promise<T>): Promise<T> {
    return this.read(options, (sql, connection) => {
      if (!connection) return body(sql);
      return connection.transact(BEGIN_SNAPSHOT, async () => {
        const result = await body(sql);
        await sql("COMMIT");
        return result;
      });
    });
  }

  /**
   * `body` is run again only if its earlier run has had no effect. The statements in `first` go to the server together
   * with the BEGIN, and `body` gets the rows of the last.
   */
  async transaction<T>(
    options: TransactionOptions,
    body: (sql: Sql, rows: Row[]) => Promise<T>,
    first = "",
  ): Promise<T> {
    if (options.client !== undefined) return this.joinTransaction(checkClient(options.client), options, body, first);
    const { schema } = this;
    let result: T | undefined;
    await this.write(options, (connection, start, token) =>
      connection.transact(`${BEGIN}; SELECT FROM ${start}; ${first}`, async (rows) => {
        result = await body(connection.sql, rows);
        token.sent = true;
        await connection.sql(`SELECT ${schema}.sign('${token.writer}', ${token.number}, ''); COMMIT`);
        return "";
      }),
    );
    return result as T;
  }

  /** The caller commits, so there is no receipt, and nothing is tried again. */
  private async joinTransaction<T>(
    client: Client,
    options: TransactionOptions,
    body: (sql: Sql, rows: Row[]) => Promise<T>,
    first: string,
  ): Promise<T> {
    await this.makeWritable(options);
    const { signal, timeoutMs = this.settings.timeoutMs } = options;
    const connection = new Connection(this.source, { answerMs: timeoutMs + GRACE_MS, signal });
    const { sql } = connection;
    const start = `SELECT FROM ${this.startOfWrite(null, null, options)}; ${first}`;
    return inSavepoint(connection, client, async () => body(sql, await sql(start))).catch((error) => {
      throw error instanceof RetryableError ? error.error : error;
    });
  }

  private startOfWrite(lockMs: number | null, durable: boolean | null, { parent }: TransactionOptions): string {
    const start = `${this.schema}.start_write(${MIGRATIONS.length}, ${lockMs}, ${durable})`;
    return parent ? `${start}, ${this.schema}.hold_claim(${literal(parent.id)}, ${parent.number})` : start;
  }

  /**
   * Calls one of the schema's routines as a transaction of its own, in one round trip, and gives its answer. If that
   * was lost on the way, it gives only the answer's first line.
   */
  call(options: TransactionOptions, routine: string, values: readonly unknown[]): Promise<string> {
    // The routines count on seeing what was committed while they waited for a lock.
    if (!this.found?.readsCommitted) return this.transaction(options, (sql) => this.callIn(sql, routine, values));
    return this.write(options, async (connection, start, token) => {
      const text = `SELECT ${this.schema}.sign($1, $2, ${this.callOf(routine, values, 3)}) FROM ${start}`;
      token.sent = true;
      return (await connection.sql(text, [token.writer, token.number, ...values]))[0]?.[0] as string;
    });
  }

  async callIn(sql: Sql, routine: string, values: readonly unknown[]): Promise<string> {
    return (await sql(`SELECT ${this.callOf(routine, values, 1)}`, values))[0]?.[0] as string;
  }

  checkWritable(): void {
    if (this.settings.readOnly) throw new RunStoreError("READ_ONLY", "the store was opened with readOnly");
    const tooNew = this.tooNew();
    if (tooNew) throw tooNew;
  }

  tooNew(): RunStoreError | undefined {
    const version = this.found?.version ?? 0;
    if (version <= MIGRATIONS.length) return undefined;
    const message = `the schema ${quote(this.schemaName)} has version ${version}, and this runstore writes version ${MIGRATIONS.length}; upgrade runstore`;
    return new RunStoreError("FORMAT_TOO_NEW", message);
  }

  private callOf(routine: string, values: readonly unknown[], first: number): string {
    return `${this.schema}.${routine}(${values.map((_, slot) => `$${first + slot}`).join(", ")})`;
  }

  /** `send` gets the call with which its transaction must start. */
  private async write(
    options: TransactionOptions,
    send: (connection: Connection, start: string, token: CommitToken) => Promise<string>,
  ): Promise<string> {
    await this.makeWritable(options);
    const { tokens } = this;
    const { durable = this.settings.durable } = options;
    return this.withRetries(options, async (attempt) => {
      const start = this.startOfWrite(attempt.lockMs, durable, options);
      const token = tokens.take();
      try {
        const answer = await attempt.connection.use(this.source.pool, async (sql) => {
          await tokens.settleUnknown(sql);
          return send(attempt.connection, start, token);
        });
        tokens.giveBack(token);
        return answer;
      } catch (error) {
        if (token.sent && attempt.connection.broken) {
          const answer = await this.settle(token, attempt.deadline, options.signal);
          if (answer !== undefined) return answer;
        } else tokens.giveBack(token);
        throw error;
      }
    });
  }

  private async settle(token: CommitToken, deadline: number, signal?: AbortSignal): Promise<string | undefined> {
    // A call that was aborted still gets a moment to learn its outcome.
    const leftMs = Math.max(GRACE_MS, deadline - monotonic());
    const options = signal?.aborted ? { timeoutMs: 0 } : { signal, timeoutMs: leftMs };
    try {
      return await this.read(options, (sql) => this.tokens.settle(sql, token));
    } catch (cause) {
      this.tokens.unknown.add(token);
      const message = "the write was sent, but PostgreSQL could not be asked whether it took effect; read to find out";
      throw new RunStoreError("OUTCOME_UNKNOWN", message, { cause });
    }
  }

  private async withRetries<T>(options: TransactionOptions, work: (attempt: Attempt) => Promise<T>): Promise<T> {
    const { signal, timeoutMs = this.settings.timeoutMs, maxLockMs } = options;
    const deadline = monotonic() + timeoutMs;
    for (let tries = 1; ; tries++) {
      // Even a call without a limit must leave a connection that has gone silent.
      const leftMs = timeoutMs > MAX_TIMER_MS ? LOCK_TIMEOUT_MS * tries : Math.max(0, deadline - monotonic());
      const connection = new Connection(this.source, { answerMs: leftMs + GRACE_MS, signal });
      try {
        return await work({
          connection,
          deadline,
          lockMs: Math.min(maxLockMs ?? MAX_TIMER_MS, Math.ceil(leftMs) || 1),
        });
      } catch (error) {
        if (!(error instanceof RetryableError)) throw error;
        if (maxLockMs !== undefined && error.error.code === "LOCK_TIMEOUT") throw error.error;
        // A server that has never answered is more likely mistyped than restarting.
        if (monotonic() >= deadline || (error.kind === "unreachable" && !this.found)) throw error.error;
      }
      const pauseMs = Math.min(MAX_PAUSE_MS, 2 ** tries, deadline - monotonic()) * (0.5 + Math.random() / 2);
      await sleep(Math.max(0, pauseMs), signal);
    }
  }
}
