// `npm run bench:queue -- [files|postgres] [runs] [suites] [--docs]`: the queue beside `claimRun`, itself at another
// size, and its peers. PostgreSQL is a throwaway server, or the one at RUNSTORE_TEST_PG_URL.
import { fileURLToPath } from "node:url";
import { withServer } from "../test/postgres/server.mjs";

const [backend = "files"] = process.argv.slice(2);
if (backend === "files") await import("./queue/measure.mjs");
else if (backend === "postgres") {
  const script = fileURLToPath(new URL("queue/measure.mjs", import.meta.url));
  process.exitCode = await withServer(process.execPath, [script, ...process.argv.slice(2)], { shared_buffers: "1GB" });
} else throw new Error(`there is no back end "${backend}"; give files or postgres`);
