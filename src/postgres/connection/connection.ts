// Borrowing one connection. No call borrows a second while it has one, so a pool of any size cannot deadlock.

import { whenAborted } from "../../core/async/abort.js";
import { after, nextTurn } from "../../core/async/clock.js";
import { aborted, checkNotAborted, isStoreError, RunStoreError } from "../../core/index.js";
import { RetryableError, translate } from "./failure.js";
import type { Client, Pool, Source } from "./pool.js";

/** Columns as the server spells them, whatever parsers the pool's owner has set. */
export type Row = readonly (string | null)[];

/** Without values, `text` may hold several statements, and the rows are those of the last. */
export type Sql = <T extends Row = Row>(text: string, values?: readonly unknown[]) => Promise<T[]>;

export interface ConnectionOptions {
  /** For a connection, and for each answer. */
  readonly answerMs: number;
  readonly signal?: AbortSignal;
}

const asItIs = (text: string): string => text;
const RAW = { getTypeParser: () => asItIs };
const ignore = (): void => undefined;

/** The server's refusal has its SQLSTATE in the cause. That of a store opened with `readOnly` has no cause. */
const isReadOnlySession = (error: unknown): error is RunStoreError =>
  isStoreError(error, "READ_ONLY") && error.cause !== undefined;

export class Connection {
  client?: Client;
  /** Set once the server's state is unknown to us, which rules out using the connection again. */
  broken = false;

  constructor(
    private readonly source: Source,
    private readonly options: ConnectionOptions,
  ) {}

  async use<T>(pool: Pool, body: (sql: Sql) => Promise<T>): Promise<T> {
    checkNotAborted(this.options.signal);
    if (pool.ending) throw new RunStoreError("CLOSED", "the pool that this store uses has been ended");
    // The pool throws, instead of rejecting, if it cannot parse its URL or read a certificate.
    const coming = new Promise<Client>((resolve) => resolve(pool.connect()));
    try {
      this.client = await this.within(coming, "a connection: the pool is exhausted, or the server does not answer");
    } catch (error) {
      coming.then((late) => late.release(false), ignore);
      throw error;
    }
    const { client } = this;
    // The statement under way fails too, but an event without a listener would end the process.
    client.on("error", ignore);
    // A query cannot ask for text if its client is set to binary.
    const { binary } = client;
    client.binary = false;
    let isReadOnly = false;
    try {
      return await body(this.sql);
    } catch (error) {
      if (!isReadOnlySession(error)) throw error;
      // After a failover this session may stay read-only for good, while a new one reaches the primary.
      isReadOnly = true;
      this.source.noteReadOnly(pool);
      throw new RetryableError("busy", error);
    } finally {
      client.binary = binary;
      client.release(this.broken || isReadOnly);
      client.off("error", ignore);
    }
  }

  /** The same on a connection that the caller has, and keeps. */
  async borrow<T>(client: Client, body: (sql: Sql) => Promise<T>): Promise<T> {
    const { binary } = client;
    this.client = Object.assign(client, { binary: false });
    try {
      return await body(this.sql);
    } finally {
      client.binary = binary;
    }
  }

  /** Runs `body` after `begin`. `body` commits; if it throws, the transaction is rolled back. */
  async transact<T>(begin: string, body: (rows: Row[]) => Promise<T>): Promise<T> {
    try {
      return await body(await this.sql(begin));
    } catch (error) {
      if (!this.broken) await this.sql("ROLLBACK").catch(() => (this.broken = true));
      throw error;
    }
  }

  readonly sql: Sql = async <T>(text: string, values?: readonly unknown[]) => {
    checkNotAborted(this.options.signal);
    const answer = (this.client as Client).query({ text, values, rowMode: "array", types: RAW });
    const result = await this.within(answer, "an answer from PostgreSQL");
    return (Array.isArray(result) ? result.at(-1) : result)?.rows as T[];
  };

  private within<T>(work: Promise<T>, what: string): Promise<T> {
    const { answerMs, signal } = this.options;
    return new Promise((resolve, reject) => {
      let waiting = true;
      const stop = (): void => {
        waiting = false;
        cancel();
        unlisten();
      };
      const fail = (error: unknown, broken: boolean): void => {
        if (!waiting) return;
        stop();
        this.broken ||= broken;
        reject(error);
      };
      const giveUp = (): void => {
        const message = `waited ${Math.round(answerMs)} ms for ${what}`;
        fail(new RetryableError("broken", new RunStoreError("TIMEOUT", message)), true);
      };
      // If the event loop was blocked, the answer may be there and not yet read.
      const cancel = after(answerMs, () => nextTurn().then(giveUp));
      const unlisten = whenAborted(signal, () => fail(aborted(signal as AbortSignal), true));
      work.then(
        (value) => {
          stop();
          resolve(value);
        },
        (thrown) => {
          // A login that our own checks refuse.
          if (thrown instanceof RunStoreError) return fail(thrown, false);
          const error = translate(thrown, this.source.secrets, this.client !== undefined);
          const broken = error instanceof RetryableError && error.kind !== "busy";
          if (broken && waiting) this.source.losses++;
          fail(error, broken);
        },
      );
    });
  }
}
