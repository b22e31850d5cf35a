// The pool for a URL. A `pg.Pool` knows one way to one server, so this keeps one for each route, and uses one at a time.

import { isRecord } from "../../core/data/json.js";
import { messageOf, RunStoreError } from "../../core/index.js";
import type { Client, Driver, DriverPool, Pool } from "./driver.js";
import type { Keywords } from "./keywords.js";
import { LoginFailure, poolOptions } from "./login.js";
import { routesOf } from "./routes.js";

const NO_TLS = /does not support SSL/;
/** SQLSTATEs: no line of pg_hba.conf lets this connection in, and the server is starting or stopping. */
const NOT_AUTHORIZED = "28000";
const NOT_READY = "57P03";

function factsOf({ error }: LoginFailure) {
  const { code, severity } = isRecord(error) ? error : ({} as Record<string, unknown>);
  // A refusal from each of a host's addresses comes as one error without a message.
  return { code, severity, message: messageOf(error) || String(code) };
}

/** Whether the same server may accept with TLS what it refused without, or the reverse. */
function dependsOnTls(failure: LoginFailure, keywords: Keywords): boolean {
  // ~/.postgresql/root.crt may be meant for another server. An authority that was named is meant for this one.
  if (failure.isCertificateRejected) return keywords.sslrootcert === undefined;
  const { code, message } = factsOf(failure);
  const isHandshake = /^(ERR_SSL_|EPROTO$)/.test(String(code));
  return code === NOT_AUTHORIZED || isHandshake || NO_TLS.test(message) || /(SSL|TLS .*) required/.test(message);
}

/** As in libpq, a server that refuses the login ends the search. */
function endsSearch(failure: LoginFailure): boolean {
  const { code, severity } = factsOf(failure);
  return failure.error instanceof RunStoreError || (severity !== undefined && code !== NOT_READY);
}

/** One error that tells of every attempt, with the code of the last. */
function combine(failures: readonly LoginFailure[]): unknown {
  const last = failures.at(-1) as LoginFailure;
  if (failures.length === 1 || last.error instanceof RunStoreError) return last.error;
  const lines = failures.map((each) => `${each.route.address}:${each.route.port}: ${factsOf(each).message}`);
  return Object.assign(new Error(), factsOf(last), { message: [...new Set(lines)].join("; ") });
}

export class RoutedPool implements Pool {
  ending = false;
  /** For each server, the pools of its attempts with and without TLS. */
  private readonly servers: DriverPool[][];
  private current?: DriverPool;

  constructor(
    driver: Driver,
    private readonly keywords: Keywords,
    max: number,
  ) {
    this.servers = routesOf(keywords).map((routes) =>
      routes.map((route) => new driver.Pool({ ...poolOptions(driver, keywords, route), max, allowExitOnIdle: true })),
    );
  }

  /** Keeps to the route that worked last, for as long as it has connections and can make more. */
  async connect(): Promise<Client> {
    const { current } = this;
    if (!current?.totalCount) return this.search();
    try {
      return await current.connect();
    } catch (error) {
      if (!(error instanceof LoginFailure)) throw error;
      return this.search();
    }
  }

  /** Makes the next call start again at the first host. */
  forgetRoute(): void {
    this.current = undefined;
  }

  private async search(): Promise<Client> {
    this.forgetRoute();
    const failures: LoginFailure[] = [];
    for (const attempts of this.servers) {
      for (const pool of attempts) {
        try {
          const client = await pool.connect();
          this.current = pool;
          return client;
        } catch (error) {
          if (!(error instanceof LoginFailure)) throw error;
          // That a server offers no TLS is worth telling only if TLS is required.
          if (attempts.length === 1 || !NO_TLS.test(factsOf(error).message)) failures.push(error);
          if (!dependsOnTls(error, this.keywords)) break;
        }
      }
      if (failures.some(endsSearch)) break;
    }
    throw combine(failures);
  }

  on(event: string, listener: () => void): void {
    for (const pool of this.servers.flat()) pool.on(event, listener);
  }

  async end(): Promise<void> {
    this.ending = true;
    await Promise.all(this.servers.flat().map((pool) => pool.end()));
  }
}
