// Where connections come from: a pool of our own for a URL, or the caller's, which is left as it was found.

import { isRecord } from "../../core/data/json.js";
import { invalid } from "../../core/index.js";
import { type Driver, type DriverPool, loadDriver, type Pool } from "./driver.js";
import { type Keywords, readKeywords } from "./keywords.js";
import { CONNECT_TIMEOUT_MS, KEEPALIVE_IDLE_MS } from "./login.js";
import { RoutedPool } from "./routed-pool.js";
import { secretsOf } from "./url.js";

export type { Client, Pool } from "./driver.js";

/** A `Pool` of the `pg` package. Only its outline is spelt out, so that these types need no `@types/pg`. */
export interface PostgresPool {
  connect(): Promise<unknown>;
  readonly totalCount: number;
}

type Target = { readonly secrets: string[] } & ({ readonly keywords: Keywords } | { readonly pool: DriverPool });

const MAX_CONNECTIONS = 10;

function checkTarget(what: string, urlOrPool: unknown): Target {
  if (typeof urlOrPool === "string") {
    return { keywords: readKeywords(urlOrPool), secrets: secretsOf({ connectionString: urlOrPool }) };
  }
  if (isRecord(urlOrPool) && typeof urlOrPool.totalCount === "number" && isRecord(urlOrPool.options)) {
    return { pool: urlOrPool as unknown as DriverPool, secrets: secretsOf(urlOrPool.options) };
  }
  throw invalid(what, "a postgres:// URL as a string, or a pg.Pool", urlOrPool);
}

/** A pool of one connection with the target's settings. It keeps no process alive, and notices a server that vanishes. */
function singlePool(driver: Driver, target: Target): Pool {
  if ("keywords" in target) return new RoutedPool(driver, target.keywords, 1);
  const { options, Client } = target.pool;
  const single = new driver.Pool({
    fallback_application_name: "runstore",
    ...options,
    // The pool hides its password from a spread.
    ...("password" in options ? { password: options.password } : {}),
    Client,
    max: 1,
    min: 0,
    idleTimeoutMillis: 10_000,
    allowExitOnIdle: true,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEPALIVE_IDLE_MS,
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
  });
  for (const prepare of target.pool.listeners("connect")) single.on("connect", prepare);
  return single;
}

/** One listener serves all the stores on a caller's pool, since Node prints a warning at the eleventh. */
const users = new WeakMap<DriverPool, Set<Source>>();
function onIdleError(this: DriverPool): void {
  for (const source of users.get(this) ?? []) source.losses++;
}

export class Source {
  /** How many connections have broken. After each, the server may be one that has restarted or taken over. */
  losses = 0;
  readonly secrets: readonly string[];
  readonly pool: Pool;
  private spare?: Pool;

  private constructor(
    private readonly driver: Driver,
    private readonly main: Target,
    /** Has the settings for `side`, if they are not the pool's. The caller vouches that its sessions are not shared. */
    readonly listenOn?: Target,
  ) {
    this.secrets = [...main.secrets, ...(listenOn?.secrets ?? [])];
    // Without a listener, an idle connection that breaks ends the process.
    if ("keywords" in main) {
      this.pool = new RoutedPool(driver, main.keywords, MAX_CONNECTIONS);
      this.pool.on("error", () => this.losses++);
    } else {
      this.pool = main.pool;
      if (!users.get(main.pool)?.size) main.pool.on("error", onIdleError);
      users.set(main.pool, (users.get(main.pool) ?? new Set<Source>()).add(this));
    }
  }

  static async open(urlOrPool: unknown, listenOn?: unknown): Promise<Source> {
    const main = checkTarget("the first argument", urlOrPool);
    const other = listenOn === undefined ? undefined : checkTarget("listenOn", listenOn);
    return new Source(await loadDriver(), main, other);
  }

  /** One more connection with the pool's settings. A busy pool cannot starve it, and its LISTEN reaches no one else. */
  get side(): Pool {
    if (this.spare) return this.spare;
    this.spare = singlePool(this.driver, this.listenOn ?? this.main);
    this.spare.on("error", () => this.losses++);
    return this.spare;
  }

  /** A session of this pool has refused a write as read-only, so another server may be the primary now. */
  noteReadOnly(pool: Pool): void {
    this.losses++;
    if (pool instanceof RoutedPool) pool.forgetRoute();
  }

  async close(): Promise<void> {
    const { main } = this;
    await Promise.all([this.spare?.end(), "keywords" in main && this.pool.end()]);
    if ("keywords" in main) return;
    users.get(main.pool)?.delete(this);
    if (!users.get(main.pool)?.size) main.pool.off("error", onIdleError);
  }
}
