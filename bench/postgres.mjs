// `npm run bench:postgres [runs]`: the store against bare SQL, on a throwaway server or at RUNSTORE_TEST_PG_URL.
import { fileURLToPath } from "node:url";
import { withServer } from "../test/postgres/server.mjs";

const script = fileURLToPath(new URL("postgres/measure.mjs", import.meta.url));
const settings = { shared_buffers: "2GB", max_wal_size: "8GB" };
process.exitCode = await withServer(process.execPath, [script, ...process.argv.slice(2)], settings);
