// Reads and writes that ride out broken connections. A write takes effect once, or says that it cannot tell.

import { monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import { isStoreError, quote, RunStoreError } from "../../core/errors.js";
import { LEASE_MS, LOCK_TIMEOUT_MS, MAX_TIMER_MS, type Settings, type WaitOptions } from "../../core/index.js";
import { declaring } from "../migrations/2-writers.js";
import { inspect, MIGRATIONS, migrate, type SchemaState } from "../migrations/migrate.js";
import { type CommitToken, CommitTokens } from "./commit-tokens.js";
import { Connection, type Sql } from "./connection.js";
import { RetryableError } from "./failure.js";
import type { Source } from "./pool.js";
import { identifier } from "./sql-text.js";

/** A time limit is for waiting, so the server gets this much longer to do the work or to say that the time is up. */
const GRACE_MS = 1000;
const MAX_PAUSE_MS = 500;
/** The server ends a transaction whose client has frozen, and with it the client's locks. */
const IDLE_LIMIT = `SET LOCAL idle_in_transaction_session_timeout = ${LEASE_MS}`;
const BEGIN = `BEGIN ISOLATION LEVEL READ COMMITTED; ${IDLE_LIMIT}`;
const BEGIN_SNAPSHOT = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; ${IDLE_LIMIT}`;

/** Stands in for a store that nobody has made yet, and that a reader must not make. */
const noRows: Sql = async () => [];

export interface WriteOptions extends WaitOptions {
  /** Waits for the server's disk, whatever the store's `durability`. */
  durable?: boolean;
}

interface Attempt {
  readonly connection: Connection;
  readonly lockMs: number;
  readonly deadline: number;
}

class NeedsVersion {
  constructor(readonly version: number) {}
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
    this.found = await this.withRetries(options, ({ connection, lockMs }) =>
      connection.use(this.source.pool, async (sql) => {
        const found = await inspect(sql, this.schemaName);
        if (found.version === undefined && this.settings.mustExist) {
          throw new RunStoreError(
            "STORE_NOT_FOUND",
            `the database has no store in the schema ${quote(this.schemaName)}`,
          );
        }
        if (found.version !== undefined || this.settings.readOnly) return found;
        return this.migrateOn(connection, lockMs, 1);
      }),
    );
  }

  /** Call before using what a version added. A store keeps an old version until then, so older processes can share it. */
  async upgrade(version: number, options: WaitOptions): Promise<void> {
    this.checkWritable();
    if (this.version >= version) return;
    try {
      this.found = await this.withRetries(options, ({ connection, lockMs }) =>
        connection.use(this.source.pool, () => this.migrateOn(connection, lockMs, version)),
      );
    } catch (cause) {
      if (!isStoreError(cause, "PERMISSION_DENIED")) throw cause;
      const message = `this call needs version ${version} of the schema ${quote(this.schemaName)}, and only the owner of its tables can migrate it; ${cause.message}`;
      throw new RunStoreError("PERMISSION_DENIED", message, { cause });
    }
  }

  /** `upgrade` for the body of a transaction, which is then undone and run again. */
  require(version: number): void {
    if (this.version < version) throw new NeedsVersion(version);
  }

  /** For a read: whether the tables of this version are there. */
  async has(version: number, sql: Sql): Promise<boolean> {
    if (this.version < version) this.noteVersion((await sql(`SELECT version FROM ${this.schema}.runstore`))[0]?.[0]);
    return this.version >= version;
  }

  /** As it was at the last write. */
  get version(): number {
    return this.found?.version ?? 0;
  }

  get recordsProcesses(): boolean {
    return this.version >= 2 || this.found?.recordsProcesses === true;
  }

  private async migrateOn(connection: Connection, lockMs: number, version: number): Promise<SchemaState> {
    const { sql } = connection;
    await connection.transact(`${BEGIN}; SET LOCAL lock_timeout = ${lockMs}`, () =>
      migrate(sql, this.schemaName, version),
    );
    return inspect(sql, this.schemaName);
  }

  /** Takes the version that a write has read, and throws if it is too new. */
  private checkVersion(version: string | null | undefined): void {
    this.noteVersion(version);
    this.checkWritable();
  }

  /** Answers can arrive out of order, and a version never falls. */
  private noteVersion(version: string | null | undefined): void {
    if (this.found && Number(version) > this.version) this.found = { ...this.found, version: Number(version) };
  }

  /** `body` may be run again. Each of its statements sees the store as it then is. */
  read<T>(options: WaitOptions, body: (sql: Sql, connection?: Connection) => Promise<T>): Promise<T> {
    return this.withRetries(options, ({ connection }) =>
      connection.use(this.source.pool, async (sql) => {
        await this.tokens.settleUnknown(sql);
        if (this.found?.version === undefined) this.found = await inspect(sql, this.schemaName);
        return this.found.version === undefined ? body(noRows) : body(sql, connection);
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

  /** `body` is run again only if its earlier run has had no effect. */
  async transaction<T>(options: WriteOptions, body: (sql: Sql) => Promise<T>): Promise<T> {
    try {
      return await this.transact(options, body);
    } catch (error) {
      if (!(error instanceof NeedsVersion)) throw error;
      await this.upgrade(error.version, options);
      return this.transaction(options, body);
    }
  }

  private async transact<T>(options: WriteOptions, body: (sql: Sql) => Promise<T>): Promise<T> {
    const { schema } = this;
    const durable = options.durable ?? this.settings.durable;
    let result: T | undefined;
    await this.write(options, ({ connection, lockMs }, token) =>
      connection.transact(
        `${BEGIN}; SELECT ${schema}.begin_write(${declaring(lockMs)}, ${durable}); SELECT version FROM ${schema}.runstore`,
        async (rows) => {
          this.checkVersion(rows[0]?.[0]);
          result = await body(connection.sql);
          token.sent = true;
          await connection.sql(`SELECT ${schema}.sign('${token.writer}', ${token.number}, ''); COMMIT`);
          return "";
        },
      ),
    );
    return result as T;
  }

  /** Calls one of the schema's routines as a transaction of its own, in one round trip, and gives its answer. */
  call(options: WaitOptions, routine: string, values: readonly unknown[]): Promise<string> {
    // The routines count on seeing what was committed while they waited for a lock.
    if (!this.found?.readsCommitted) return this.transaction(options, (sql) => this.callIn(sql, routine, values));
    const { schema } = this;
    const work = `${schema}.sign($1, $2, ${this.callOf(routine, values, 5)})`;
    const text = `SELECT CASE WHEN version <= ${MIGRATIONS.length} THEN ${work} END, version
      FROM ${schema}.begin_write(${declaring("$3")}, $4), ${schema}.runstore`;
    return this.write(options, async ({ connection, lockMs }, token) => {
      token.sent = true;
      const rows = await connection.sql(text, [token.writer, token.number, lockMs, this.settings.durable, ...values]);
      this.checkVersion(rows[0]?.[1]);
      return rows[0]?.[0] as string;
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
    const { version } = this;
    if (version <= MIGRATIONS.length) return undefined;
    const message = `the schema ${quote(this.schemaName)} has version ${version}, and this runstore writes version ${MIGRATIONS.length}; upgrade runstore`;
    return new RunStoreError("FORMAT_TOO_NEW", message);
  }

  private callOf(routine: string, values: readonly unknown[], first: number): string {
    return `${this.schema}.${routine}(${values.map((_, slot) => `$${first + slot}`).join(", ")})`;
  }

  private write(
    options: WaitOptions,
    send: (attempt: Attempt, token: CommitToken) => Promise<string>,
  ): Promise<string> {
    this.checkWritable();
    const { tokens } = this;
    return this.withRetries(options, async (attempt) => {
      const token = tokens.take();
      try {
        const answer = await attempt.connection.use(this.source.pool, async (sql) => {
          await tokens.settleUnknown(sql);
          return send(attempt, token);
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

  private async withRetries<T>(options: WaitOptions, work: (attempt: Attempt) => Promise<T>): Promise<T> {
    const { signal, timeoutMs = this.settings.timeoutMs } = options;
    const deadline = monotonic() + timeoutMs;
    for (let tries = 1; ; tries++) {
      // Even a call without a limit must leave a connection that has gone silent.
      const leftMs = timeoutMs > MAX_TIMER_MS ? LOCK_TIMEOUT_MS * tries : Math.max(0, deadline - monotonic());
      const connection = new Connection(this.source, { answerMs: leftMs + GRACE_MS, signal });
      try {
        return await work({ connection, deadline, lockMs: Math.min(MAX_TIMER_MS, Math.ceil(leftMs) || 1) });
      } catch (error) {
        if (!(error instanceof RetryableError)) throw error;
        // A server that has never answered is more likely mistyped than restarting.
        if (monotonic() >= deadline || (error.kind === "unreachable" && !this.found)) throw error.error;
      }
      const pauseMs = Math.min(MAX_PAUSE_MS, 2 ** tries, deadline - monotonic()) * (0.5 + Math.random() / 2);
      await sleep(Math.max(0, pauseMs), signal);
    }
  }
}
