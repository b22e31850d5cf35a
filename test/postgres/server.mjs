// A throwaway PostgreSQL server on loopback, with its data in a temporary folder.
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const DEBIAN_RELEASES = "/usr/lib/postgresql";

export function findPrograms() {
  const releases = fs.existsSync(DEBIAN_RELEASES) ? fs.readdirSync(DEBIAN_RELEASES).sort((a, b) => b - a) : [];
  const folders = [
    ...process.env.PATH.split(path.delimiter),
    ...releases.map((release) => path.join(DEBIAN_RELEASES, release, "bin")),
  ];
  const found = folders.find((folder) =>
    ["initdb", "postgres"].every((name) => fs.existsSync(path.join(folder, name))),
  );
  if (found) return found;
  throw new Error(
    "no PostgreSQL server is installed: put initdb and postgres on PATH (Debian: apt install postgresql)",
  );
}

/** PostgreSQL and PgBouncer refuse to run as root. */
export function serverUser() {
  if (process.getuid?.() !== 0) return {};
  const id = (flag) => Number(execFileSync("id", [flag, "nobody"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

export async function freePort() {
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

export async function answers(url) {
  const client = new pg.Client(url);
  try {
    await client.connect();
    return true;
  } catch {
    return false;
  } finally {
    await client.end();
  }
}

/** `settings` are the server's own, such as `{ shared_buffers: "1GB" }`. */
export async function startServer(settings = {}) {
  const programs = findPrograms();
  const user = serverUser();
  const [port, password] = [await freePort(), randomUUID()];
  const url = `postgres://runstore:${password}@127.0.0.1:${port}/postgres`;
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-pg-"));
  const [data, log, passwordFile] = ["data", "log", "password"].map((name) => path.join(dir, name));
  let server;

  async function start() {
    const all = { listen_addresses: "127.0.0.1", port, unix_socket_directories: "", max_connections: 200, ...settings };
    const flags = Object.entries(all).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
    const output = fs.openSync(log, "a");
    const options = { ...user, cwd: dir, stdio: ["ignore", output, output] };
    server = spawn(path.join(programs, "postgres"), ["-D", data, ...flags], options);
    fs.closeSync(output);
    while (!(await answers(url))) {
      if (server.exitCode !== null) throw new Error(`PostgreSQL did not start:\n${fs.readFileSync(log, "utf8")}`);
      await sleep(50);
    }
  }

  /** With no shutdown checkpoint, so the next start recovers as after a crash. */
  async function crash() {
    if (!server || server.exitCode !== null || server.signalCode !== null) return;
    server.kill("SIGQUIT");
    await once(server, "exit");
  }

  async function remove() {
    await crash();
    fs.rmSync(dir, { recursive: true, force: true });
  }

  try {
    fs.writeFileSync(passwordFile, password);
    if (user.uid !== undefined) fs.chownSync(dir, user.uid, user.gid);
    const flags = ["--username=runstore", `--pwfile=${passwordFile}`, "--auth=scram-sha-256", "--no-sync"];
    const options = { ...user, cwd: dir, stdio: "pipe" };
    execFileSync(path.join(programs, "initdb"), [...flags, "--encoding=UTF8", "--locale=C", data], options);
    await start();
  } catch (error) {
    await remove();
    throw error;
  }
  return { url, port, data, start, crash, remove };
}

/**
 * Runs a command with RUNSTORE_TEST_PG_URL set, and gives its exit code. Unless the variable is set already, it names a
 * server that lasts as long as the command does.
 */
export async function withServer(command, args, settings) {
  let child;
  let interrupted = false;
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.on(signal, () => {
      interrupted = true;
      child?.kill(signal);
    });
  }
  const server = process.env.RUNSTORE_TEST_PG_URL ? undefined : await startServer(settings);
  try {
    if (interrupted) return 1;
    const env = { ...process.env, RUNSTORE_TEST_PG_URL: server?.url ?? process.env.RUNSTORE_TEST_PG_URL };
    child = spawn(command, args, { env, stdio: "inherit" });
    return (await once(child, "exit"))[0] ?? 1;
  } finally {
    await server?.remove();
  }
}
