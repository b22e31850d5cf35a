// Runs any command against a throwaway server:
//
//     node test/postgres/with-server.mjs npx vitest run test/conformance
import { withServer } from "./server.mjs";

const [command, ...args] = process.argv.slice(2);
if (!command) {
  console.error("usage: node test/postgres/with-server.mjs COMMAND [ARGUMENT...]");
  process.exit(2);
}
process.exitCode = await withServer(command, args);
