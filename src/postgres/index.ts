export type { PostgresPool } from "./connection/pool.js";
export { openPostgresStore, type PostgresStoreOptions } from "./open.js";
