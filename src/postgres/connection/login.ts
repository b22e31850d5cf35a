// One attempt to connect by one route: a client of `pg` that also makes libpq's checks.

import { isRecord } from "../../core/data/json.js";
import { MAX_TIMER_MS, messageOf } from "../../core/index.js";
import { accountName } from "../../os/account.js";
import { Authentication, denied } from "./authentication.js";
import type { Driver, DriverClient } from "./driver.js";
import { type Keywords, refused } from "./keywords.js";
import type { Route } from "./routes.js";
import { tlsOptions } from "./tls.js";
import { storedPassword } from "./user-files.js";

export const CONNECT_TIMEOUT_MS = 10_000;
export const KEEPALIVE_IDLE_MS = 10_000;
/** With several hosts, a silent one must leave time for the others within a call's default limit. */
const SHARED_CONNECT_TIMEOUT_MS = 3000;
/** libpq takes 1 s for 2. */
const MIN_CONNECT_TIMEOUT_MS = 2000;

/** Tells a failed attempt from a failure of its pool, such as a wait for a free connection that ran out. */
export class LoginFailure extends Error {
  constructor(
    readonly route: Route,
    readonly error: unknown,
    readonly isCertificateRejected: boolean,
  ) {
    super("a login failed");
  }
}

function connectTimeoutMs({ connect_timeout, host, hostaddr }: Keywords): number {
  const ms = Number(connect_timeout ?? 0) * 1000;
  if (ms > 0) return Math.min(Math.max(ms, MIN_CONNECT_TIMEOUT_MS), MAX_TIMER_MS - CONNECT_TIMEOUT_MS);
  return (hostaddr ?? host)?.includes(",") ? SHARED_CONNECT_TIMEOUT_MS : CONNECT_TIMEOUT_MS;
}

function clientOptions(keywords: Keywords, route: Route) {
  const user = keywords.user ?? accountName();
  if (user === undefined) throw refused("the URL names no user, and this process's account has no name");
  return {
    host: route.address,
    port: route.port,
    user,
    database: keywords.dbname ?? user,
    options: keywords.options,
    application_name: keywords.application_name,
    fallback_application_name: keywords.fallback_application_name ?? "runstore",
    sslnegotiation: (route.tls && keywords.sslnegotiation) || "postgres",
    enableChannelBinding: route.tls && keywords.channel_binding !== "disable",
    keepAlive: Number(keywords.keepalives ?? 1) !== 0,
    keepAliveInitialDelayMillis: Number(keywords.keepalives_idle ?? 0) * 1000 || KEEPALIVE_IDLE_MS,
    connectionTimeoutMillis: connectTimeoutMs(keywords),
    statement_timeout: keywords.statement_timeout,
    lock_timeout: keywords.lock_timeout,
    idle_in_transaction_session_timeout: keywords.idle_in_transaction_session_timeout,
  };
}

async function checkSession(client: DriverClient, wanted: string, timeoutMs: number): Promise<void> {
  if (wanted === "any") return;
  const text = `SELECT CASE WHEN pg_catalog.pg_is_in_recovery() THEN 'standby' ELSE 'primary' END,
    CASE pg_catalog.current_setting('transaction_read_only') WHEN 'on' THEN 'read-only' ELSE 'read-write' END`;
  const { rows } = (await client.query({ text, rowMode: "array", query_timeout: timeoutMs })) as { rows: string[][] };
  const found = rows.flat();
  if (!found.includes(wanted))
    throw new Error(`target_session_attrs wants ${wanted}, and this is a ${found.join(", ")} server`);
}

/** When a server asks for a login method that `pg` lacks, its parser throws in a listener, which would end the process. */
function catchParserErrors({ stream }: DriverClient["connection"]): void {
  const parsers = stream.listeners("data");
  stream.removeAllListeners("data").on("data", (bytes) => {
    try {
      for (const parse of parsers) parse(bytes);
    } catch (error) {
      const isUnknownMethod = isRecord(error) && /^Unknown authentication/.test(String(error.message));
      const refusal = denied("the server asks for a GSSAPI or SSPI login (Kerberos), which is not supported");
      stream.destroy(isUnknownMethod ? refusal : (error as Error));
    }
  });
}

/** A login cannot be bound to a certificate that names no hash, such as one of Ed25519. The server says so obscurely. */
function explained(error: unknown): unknown {
  if (!/could not find digest/.test(messageOf(error))) return error;
  return denied("the server's kind of certificate allows no channel binding; set channel_binding=disable");
}

/** The options of a `pg.Pool` whose connections all go by this route. Its `connect` may reject with a `LoginFailure`. */
export function poolOptions(driver: Driver, keywords: Keywords, route: Route): object {
  const options = clientOptions(keywords, route);
  const { database, user, connectionTimeoutMillis } = options;

  function password(): string {
    const found = keywords.password ?? storedPassword(keywords, [route.name, `${route.port}`, database, user]);
    if (found) return found;
    throw denied(
      "the server wants a password; put it into the URL, PGPASSWORD, or a passfile (~/.pgpass) of mode 0600",
    );
  }

  class Client extends driver.Client {
    readonly #tls: object;

    constructor() {
      // Filled in by `connect`, because a constructor that throws inside the pool can end the process.
      const tls = {};
      super({ ...options, ssl: route.tls && tls, password });
      this.#tls = tls;
    }

    override connect(done: (error?: unknown) => void): undefined {
      const { connection } = this;
      // The login reports its own failure, and an event without a listener would end the process.
      this.on("error", () => undefined);
      this.#logIn().then(done, (error) => {
        const { authorizationError } = connection.stream;
        connection.stream.destroy();
        done(
          new LoginFailure(route, explained(error), Boolean(authorizationError) && error?.code === authorizationError),
        );
      });
    }

    async #logIn(): Promise<void> {
      const { connection } = this;
      if (route.tls) Object.assign(this.#tls, tlsOptions(keywords, route.name));
      const authentication = new Authentication(keywords, options.enableChannelBinding);
      authentication.watch(connection);
      connection.once(route.tls ? "sslconnect" : "connect", () => catchParserErrors(connection));
      await super.connect();
      authentication.checkOutcome();
      await checkSession(this, route.wanted, connectionTimeoutMillis);
    }
  }
  // The pool's limit is for the wait for a free connection, so it must not cut a login short.
  return { Client, connectionTimeoutMillis: connectionTimeoutMillis + CONNECT_TIMEOUT_MS };
}
