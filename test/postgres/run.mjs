// `npm run test:postgres`: runs every test file that has a use for a server, against one, and then the conformance
// suite through PgBouncer. Arguments go to Vitest.
import fs from "node:fs";
import path from "node:path";
import { withServer } from "./server.mjs";

const USES_SERVER = /RUNSTORE_TEST_PG_URL|support\/postgres\.js|backends\.js/;

const files = fs
  .readdirSync("test", { recursive: true })
  .map((name) => path.join("test", name))
  .filter((file) => file.endsWith(".test.js") && USES_SERVER.test(fs.readFileSync(file, "utf8")));
const vitest = path.join("node_modules", "vitest", "vitest.mjs");
process.exitCode = await withServer(process.execPath, [vitest, "run", ...files, ...process.argv.slice(2)]);
const pooled = [path.join("test", "postgres", "with-pooler.mjs"), process.execPath, vitest, "run", "test/conformance"];
process.exitCode ||= await withServer(process.execPath, [
  ...pooled,
  "-t",
  "openPostgresStore|every store",
  ...process.argv.slice(2),
]);
