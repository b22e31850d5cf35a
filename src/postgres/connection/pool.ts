// Where connections come from: a pool of our own for a URL, or the caller's, which is left as it was found.

import { isRecord } from "../../core/data/json.js";
import { invalid, RunStoreError } from "../../core/index.js";
import { checkUrl, secretsOf } from "./url.js";

/** A `Pool` of the `pg` package. Only its outline is spelt out, so that these types need no `@types/pg`. */
export interface PostgresPool {
  connect(): Promise<unknown>;
  readonly totalCount: number;
}

export interface Client {
  /** The session's pid, as it was given at login. A pooler makes one up. */
  readonly processID?: number;
  binary?: boolean;
  query(config: object): Promise<{ rows: unknown[] } | { rows: unknown[] }[]>;
  /** With `true`, the connection is closed instead of being used again. */
  release(destroy: boolean): void;
  on(event: "error", listener: (error: unknown) => void): void;
  on(event: "notification", listener: (message: { payload?: string }) => void): void;
  off(event: "error", listener: (error: unknown) => void): void;
}

export interface Pool {
  readonly options: Record<string, unknown>;
  readonly Client: unknown;
  readonly ending: boolean;
  connect(): Promise<Client>;
  end(): Promise<void>;
  on(event: string, listener: () => void): void;
  off(event: string, listener: () => void): void;
  listeners(event: string): (() => void)[];
}

type PoolClass = new (options: object) => Pool;

/** An idle connection keeps no process alive, and a server that vanishes without a word is noticed. */
const OWN_OPTIONS = {
  allowExitOnIdle: true,
  keepAlive: true,
  keepAliveInitialDelayMillis: 10_000,
  connectionTimeoutMillis: 10_000,
  fallback_application_name: "runstore",
};

async function loadDriver(): Promise<PoolClass> {
  try {
    // @ts-expect-error: `pg` has no types of its own.
    return (await import("pg")).default.Pool as unknown as PoolClass;
  } catch (cause) {
    if (!/^(ERR_)?MODULE_NOT_FOUND$/.test((cause as { code?: string }).code ?? "")) throw cause;
    const message = 'runstore/postgres needs the package "pg", which is not installed; run `npm install pg`';
    throw new RunStoreError("DRIVER_MISSING", message, { cause });
  }
}

/** One listener serves all the stores on a pool, since Node prints a warning at the eleventh. */
const users = new WeakMap<Pool, Set<Source>>();
function onIdleError(this: Pool): void {
  for (const source of users.get(this) ?? []) source.losses++;
}

function checkTarget(what: string, urlOrPool: unknown): Pool | string {
  if (typeof urlOrPool === "string") return checkUrl(urlOrPool);
  const isPool = isRecord(urlOrPool) && typeof urlOrPool.totalCount === "number" && isRecord(urlOrPool.options);
  if (isPool) return urlOrPool as unknown as Pool;
  throw invalid(what, "a postgres:// URL as a string, or a pg.Pool", urlOrPool);
}

export class Source {
  /** How many connections have broken. After each, the server may be one that has restarted or taken over. */
  losses = 0;
  readonly secrets: readonly string[];
  private spare?: Pool;

  private constructor(
    readonly pool: Pool,
    private readonly owned: boolean,
    private readonly PoolClass: PoolClass,
    /** Has the settings for `side`, if they are not the pool's. The caller vouches that its sessions are not shared. */
    readonly listenOn?: Pool,
  ) {
    this.secrets = [pool, listenOn].flatMap((each) => (each ? secretsOf(each.options) : []));
    // Without a listener, an idle connection that breaks ends the process.
    if (!users.get(pool)?.size) pool.on("error", onIdleError);
    users.set(pool, (users.get(pool) ?? new Set<Source>()).add(this));
  }

  static async open(urlOrPool: unknown, listenOn?: unknown): Promise<Source> {
    const main = checkTarget("the first argument", urlOrPool);
    const other = listenOn === undefined ? undefined : checkTarget("listenOn", listenOn);
    const PoolClass = await loadDriver();
    // A pool holds nothing until it is first asked for a connection.
    const poolOf = (target: Pool | string): Pool =>
      typeof target === "string" ? new PoolClass({ ...OWN_OPTIONS, connectionString: target }) : target;
    return new Source(poolOf(main), typeof main === "string", PoolClass, other === undefined ? other : poolOf(other));
  }

  /** One more connection with the pool's settings. A busy pool cannot starve it, and its LISTEN reaches no one else. */
  get side(): Pool {
    if (this.spare) return this.spare;
    const model = this.listenOn ?? this.pool;
    const { options, Client } = model;
    // The pool hides its password from a spread.
    const hidden = "password" in options ? { password: options.password } : {};
    const single = { max: 1, min: 0, idleTimeoutMillis: 10_000 };
    this.spare = new this.PoolClass({ ...options, ...hidden, ...OWN_OPTIONS, ...single, Client });
    this.spare.on("error", () => this.losses++);
    for (const prepare of model.listeners("connect")) this.spare.on("connect", prepare);
    return this.spare;
  }

  async close(): Promise<void> {
    await Promise.all([this.spare?.end(), this.owned && this.pool.end()]);
    if (this.owned) return;
    users.get(this.pool)?.delete(this);
    if (!users.get(this.pool)?.size) this.pool.off("error", onIdleError);
  }
}
