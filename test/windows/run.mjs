// `npm run test:windows`: the tests that meet the operating system, on Windows Node. Anywhere else, the same npm script
// is run again under Wine. Arguments go to Vitest, and paths among them replace the list below.
import { spawnSync } from "node:child_process";
import { underWine } from "./wine.mjs";

const SUITES = [
  "test/conformance/",
  "test/cli/",
  "test/windows/",
  ...["lock", "claims", "queue", "outputs", "events", "workspaces"].map((name) => `test/file/${name}/`),
];

const args = process.argv.slice(2);
if (process.platform === "win32") {
  const suites = args.some((arg) => arg.startsWith("test/")) ? [] : SUITES;
  const reporters = args.includes("-t") ? [] : ["--reporter=default", "--reporter=./test/windows/skips.js"];
  const vitest = [
    "node_modules/vitest/vitest.mjs",
    "run",
    // The command against PostgreSQL, which has no server here.
    "--exclude=test/cli/database.slow.test.js",
    ...reporters,
    ...suites,
    ...args,
  ];
  process.exitCode = spawnSync(process.execPath, vitest, { stdio: "inherit" }).status ?? 1;
} else {
  process.exitCode = await underWine(["run", "test:windows", "--", ...args]);
}
