// `npm run test:postgres`: runs every test file that has a use for a server, against one, and then the conformance
// suite through PgBouncer. Arguments go to Vitest.
import fs from "node:fs";
import path from "node:path";
import { withServer } from "./server.mjs";

const USES_SERVER = /RUNSTORE_TEST_PG_URL|support\/postgres\.js|backends\.js/;

/** Leaves out the tests whose names show that they use only files, since `npm test` and `test:slow` run those. */
const NOT_ONLY_FILES = "openPostgresStore|^(?!.*(openStore|onFiles))";
/** The tests that crash a server start their own. */
const SETTINGS = { fsync: "off" };

const files = fs
  .readdirSync("test", { recursive: true })
  .map((name) => path.join("test", name))
  .filter((file) => file.endsWith(".test.js") && USES_SERVER.test(fs.readFileSync(file, "utf8")));
const vitest = path.join("node_modules", "vitest", "vitest.mjs");
const pooler = path.join("test", "postgres", "with-pooler.mjs");
const args = process.argv.slice(2);
const only = (names) => (args.includes("-t") ? args : ["-t", names, ...args]);

process.exitCode = await withServer(process.execPath, [vitest, "run", ...files, ...only(NOT_ONLY_FILES)], SETTINGS);
process.exitCode ||= await withServer(
  process.execPath,
  [pooler, process.execPath, vitest, "run", "test/conformance", ...only("openPostgresStore|every store")],
  SETTINGS,
);
