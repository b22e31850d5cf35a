// Reads and writes that ride out broken connections. A write takes effect once, or says that it cannot tell.

import { pause } from "../drivers/pause.js";
import { quote, RunStoreError } from "../model/errors.js";
import { LEASE_MS, LOCK_TIMEOUT_MS, MAX_TIMER_MS } from "../model/limits.js";
import type { WaitOptions } from "../model/options.js";
import type { Settings } from "../model/settings.js";
import { Connection, type Sql } from "./connection.js";
import { Setback } from "./failure.js";
import type { Source } from "./pool.js";
import { Receipts, type Ticket } from "./receipts.js";
import { FORMAT_VERSION, identifier } from "./schema.js";
import { type Findings, inspect, install } from "./setup.js";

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

export class Database {
  /** Quoted for use in a statement. */
  readonly schema: string;
  private readonly receipts: Receipts;
  private found?: Findings;

  constructor(
    readonly source: Source,
    readonly schemaName: string,
    readonly settings: Settings,
  ) {
    this.schema = identifier(schemaName);
    this.receipts = new Receipts(this.schema);
  }

  async open(options: WaitOptions): Promise<void> {
    this.found = await this.persist(options, ({ connection, lockMs }) =>
      connection.use(this.source.pool, async (sql) => {
        const found = await inspect(sql, this.schemaName);
        if (found.version === undefined && this.settings.mustExist) {
          throw new RunStoreError(
            "STORE_NOT_FOUND",
            `the database has no store in the schema ${quote(this.schemaName)}`,
          );
        }
        if (found.version !== undefined || this.settings.readOnly) return found;
        await connection.transact(`${BEGIN}; SET LOCAL lock_timeout = ${lockMs}`, () => install(sql, this.schemaName));
        return inspect(sql, this.schemaName);
      }),
    );
  }

  /** `body` may be run again. Each of its statements sees the store as it then is. */
  read<T>(options: WaitOptions, body: (sql: Sql, connection?: Connection) => Promise<T>): Promise<T> {
    return this.persist(options, ({ connection }) =>
      connection.use(this.source.pool, async (sql) => {
        await this.receipts.settleDoubts(sql);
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
    const { schema } = this;
    const durable = options.durable ?? this.settings.durable;
    let result: T | undefined;
    await this.write(options, ({ connection, lockMs }, ticket) =>
      connection.transact(`${BEGIN}; SELECT ${schema}.begin_write(${lockMs}, ${durable})`, async () => {
        result = await body(connection.sql);
        ticket.sent = true;
        await connection.sql(`SELECT ${schema}.sign('${ticket.writer}', ${ticket.number}, ''); COMMIT`);
        return "";
      }),
    );
    return result as T;
  }

  /** Calls one of the schema's routines as a transaction of its own, in one round trip, and gives its answer. */
  call(options: WaitOptions, routine: string, values: readonly unknown[]): Promise<string> {
    // The routines count on seeing what was committed while they waited for a lock.
    if (!this.found?.readsCommitted) return this.transaction(options, (sql) => this.callIn(sql, routine, values));
    const { schema } = this;
    const text = `SELECT ${schema}.sign($1, $2, ${this.callOf(routine, values, 5)}) FROM ${schema}.begin_write($3, $4)`;
    return this.write(options, async ({ connection, lockMs }, ticket) => {
      ticket.sent = true;
      const rows = await connection.sql(text, [ticket.writer, ticket.number, lockMs, this.settings.durable, ...values]);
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
    const { version = FORMAT_VERSION } = this.found ?? {};
    if (version <= FORMAT_VERSION) return undefined;
    const message = `the schema ${quote(this.schemaName)} has version ${version}, and this runstore writes version ${FORMAT_VERSION}; upgrade runstore`;
    return new RunStoreError("FORMAT_TOO_NEW", message);
  }

  private callOf(routine: string, values: readonly unknown[], first: number): string {
    return `${this.schema}.${routine}(${values.map((_, slot) => `$${first + slot}`).join(", ")})`;
  }

  private write(options: WaitOptions, send: (attempt: Attempt, ticket: Ticket) => Promise<string>): Promise<string> {
    this.checkWritable();
    const { receipts } = this;
    return this.persist(options, async (attempt) => {
      const ticket = receipts.take();
      try {
        const answer = await attempt.connection.use(this.source.pool, async (sql) => {
          await receipts.settleDoubts(sql);
          return send(attempt, ticket);
        });
        receipts.giveBack(ticket);
        return answer;
      } catch (error) {
        if (ticket.sent && attempt.connection.broken) {
          const answer = await this.settle(ticket, attempt.deadline, options.signal);
          if (answer !== undefined) return answer;
        } else receipts.giveBack(ticket);
        throw error;
      }
    });
  }

  private async settle(ticket: Ticket, deadline: number, signal?: AbortSignal): Promise<string | undefined> {
    // A call that was aborted still gets a moment to learn its outcome.
    const leftMs = Math.max(GRACE_MS, deadline - performance.now());
    const options = signal?.aborted ? { timeoutMs: 0 } : { signal, timeoutMs: leftMs };
    try {
      return await this.read(options, (sql) => this.receipts.settle(sql, ticket));
    } catch (cause) {
      this.receipts.doubts.add(ticket);
      const message = "the write was sent, but PostgreSQL could not be asked whether it took effect; read to find out";
      throw new RunStoreError("OUTCOME_UNKNOWN", message, { cause });
    }
  }

  private async persist<T>(options: WaitOptions, work: (attempt: Attempt) => Promise<T>): Promise<T> {
    const { signal, timeoutMs = this.settings.timeoutMs } = options;
    const deadline = performance.now() + timeoutMs;
    for (let tries = 1; ; tries++) {
      // Even a call without a limit must leave a connection that has gone silent.
      const leftMs = timeoutMs > MAX_TIMER_MS ? LOCK_TIMEOUT_MS * tries : Math.max(0, deadline - performance.now());
      const connection = new Connection(this.source, { answerMs: leftMs + GRACE_MS, signal });
      try {
        return await work({ connection, deadline, lockMs: Math.min(MAX_TIMER_MS, Math.ceil(leftMs) || 1) });
      } catch (error) {
        if (!(error instanceof Setback)) throw error;
        // A server that has never answered is more likely mistyped than restarting.
        if (performance.now() >= deadline || (error.kind === "unreachable" && !this.found)) throw error.error;
      }
      const pauseMs = Math.min(MAX_PAUSE_MS, 2 ** tries, deadline - performance.now()) * (0.5 + Math.random() / 2);
      await pause(Math.max(0, pauseMs), signal);
    }
  }
}
