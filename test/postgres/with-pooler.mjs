// Puts PgBouncer, in transaction mode, between a command and the server that RUNSTORE_TEST_PG_URL names:
//
//     node test/postgres/with-server.mjs node test/postgres/with-pooler.mjs npx vitest run test/conformance
import { startPooler } from "./pooler.mjs";
import { withServer } from "./server.mjs";

const [command, ...args] = process.argv.slice(2);
const pooler = await startPooler(process.env.RUNSTORE_TEST_PG_URL);
process.env.RUNSTORE_TEST_PG_URL = pooler.url;
process.exitCode = await withServer(command, args).finally(pooler.remove);
