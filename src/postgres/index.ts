export { openPostgresStore, type PostgresStoreOptions } from "./open.js";
export type { PostgresPool } from "./pool.js";
