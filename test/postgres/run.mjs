// `npm run test:postgres`: runs every test file that has a use for a server, against one. Arguments go to Vitest.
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
