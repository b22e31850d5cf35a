export type { PostgresClient } from "./connection/borrowed.js";
export type { PostgresPool } from "./connection/pool.js";
export { openPostgresStore, type PostgresStoreOptions } from "./open.js";
export type { ClientOptions, PostgresRunStore } from "./types.js";
