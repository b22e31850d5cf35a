// Runs a command with RUNSTORE_TEST_PG_URL set. Unless it is set already, it names a server that lasts as long as the
// command does:
//
//     node test/postgres/with-server.mjs npx vitest run test/conformance
import { spawn } from "node:child_process";
import { once } from "node:events";
import { startServer } from "./server.mjs";

const [command, ...args] = process.argv.slice(2);
if (!command) {
  console.error("usage: node test/postgres/with-server.mjs COMMAND [ARGUMENT...]");
  process.exit(2);
}

let child;
let interrupted = false;
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  process.on(signal, () => {
    interrupted = true;
    child?.kill(signal);
  });
}

const server = process.env.RUNSTORE_TEST_PG_URL ? undefined : await startServer();
process.exitCode = 1;
try {
  if (!interrupted) {
    const env = { ...process.env, RUNSTORE_TEST_PG_URL: server?.url ?? process.env.RUNSTORE_TEST_PG_URL };
    child = spawn(command, args, { env, stdio: "inherit" });
    process.exitCode = (await once(child, "exit"))[0] ?? 1;
  }
} finally {
  await server?.remove();
}
