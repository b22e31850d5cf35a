import { asyncStore } from "../api/async-store.js";
import { Lifetime } from "../api/lifetime.js";
import type { AnyMessages } from "../api/payloads.js";
import type { StoreOptions } from "../api/types.js";
import { nodeCrypto } from "../core/data/hash.js";
import { checkOptions, checkSettings, invalid, MAX_TIMER_MS, SETTINGS, type WaitOptions } from "../core/index.js";
import type { Run } from "../core/runs/run.js";
import { postgresBackend } from "./backend.js";
import { type PostgresPool, Source } from "./connection/pool.js";
import { checkSchemaName } from "./connection/sql-text.js";
import { doFollowUps } from "./queue/follow-ups.js";
import { Sweeper } from "./retention/sweeper.js";
import { Database } from "./store/database.js";
import { LeaseKeeper } from "./store/lease-keeper.js";
import { Notifications } from "./store/notifications.js";
import type { Store } from "./store/store.js";
import type { PostgresRunStore } from "./types.js";

/** `signal` and `timeoutMs` are for the opening alone. */
export interface PostgresStoreOptions extends StoreOptions, WaitOptions {
  /** The schema that holds the store, taken letter for letter. It is made if it is missing. The default is `runstore`. */
  schema?: string;
  /** Behind a pooler: a way to the same database on which LISTEN works, being direct or pooled by session. */
  listenOn?: string | PostgresPool;
}

async function open(urlOrPool: unknown, options: PostgresStoreOptions): Promise<Store> {
  checkOptions(options, [...SETTINGS, "schema", "listenOn"]);
  const settings = checkSettings(options);
  if (settings.leaseMs === 0 || settings.leaseMs > MAX_TIMER_MS) {
    throw invalid(
      "locks.leaseMs",
      `1 to ${MAX_TIMER_MS}, since only a lease shows that an owner has died`,
      settings.leaseMs,
    );
  }
  const { schema = "runstore" } = options;
  const name = checkSchemaName(schema);
  const db = new Database(await Source.open(urlOrPool, options.listenOn), name, settings);
  try {
    await db.open(options);
  } catch (error) {
    await db.source.close();
    throw error;
  }
  const notifications = new Notifications(db);
  const store: Store = {
    key: nodeCrypto().randomUUID(),
    db,
    notifications,
    leases: new LeaseKeeper(db, notifications),
    followUp: (followUps) => doFollowUps(store, followUps),
    sweeper: new Sweeper(),
  };
  return store;
}

/** Opens a store that many machines can share. Closing it ends the connections that it made, but not a caller's pool. */
export async function openPostgresStore<R extends Run = Run, E extends object = object, M extends object = AnyMessages>(
  urlOrPool: string | PostgresPool,
  options: PostgresStoreOptions = {},
): Promise<PostgresRunStore<R, E, M>> {
  const lifetime = new Lifetime();
  const store = await lifetime.call("openPostgresStore", undefined, () => open(urlOrPool, options));
  // The store does not check the fields that a caller's type adds.
  return asyncStore(postgresBackend(store), lifetime) as unknown as PostgresRunStore<R, E, M>;
}
