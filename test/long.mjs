// `npm run test:long`: every test, with more generated cases from a new seed. Arguments go to Vitest.
import { spawnSync } from "node:child_process";

const env = { RUNSTORE_TEST_SCALE: "25", RUNSTORE_TEST_SEED: String(Math.floor(Date.now() / 1000)), ...process.env };
const args = ["node_modules/vitest/vitest.mjs", "run", "--testTimeout=0", ...process.argv.slice(2)];
process.exitCode = spawnSync(process.execPath, args, { env, stdio: "inherit" }).status ?? 1;
