// A throwaway PgBouncer on loopback, in front of a test's server.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { answers, freePort, serverUser } from "./server.mjs";

function findProgram() {
  const folders = [...process.env.PATH.split(path.delimiter), "/usr/sbin"];
  const found = folders.map((folder) => path.join(folder, "pgbouncer")).find((file) => fs.existsSync(file));
  if (found) return found;
  throw new Error("PgBouncer is not installed: put pgbouncer on PATH (Debian: apt install pgbouncer)");
}

/** `settings` are PgBouncer's own. `files` are put into its working directory, by name. */
export async function startPooler(target, settings = {}, files = {}) {
  const [program, user, server, port] = [findProgram(), serverUser(), new URL(target), await freePort()];
  const url = Object.assign(new URL(target), { host: `127.0.0.1:${port}` }).href;
  const [name, password] = [server.username, server.password].map(decodeURIComponent);
  const all = {
    listen_addr: "127.0.0.1",
    listen_port: port,
    unix_socket_dir: "",
    auth_type: "scram-sha-256",
    auth_file: "users",
    pool_mode: "transaction",
    max_client_conn: 500,
    // The default is 15 s, which a test would spend waiting.
    server_login_retry: 0.2,
    ...settings,
  };
  const config = [
    "[databases]",
    `${server.pathname.slice(1)} = host=${server.hostname} port=${server.port || 5432}`,
    "[pgbouncer]",
    ...Object.entries(all).map(([key, value]) => `${key} = ${value}`),
  ];
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-pooler-"));
  const texts = { ...files, config: `${config.join("\n")}\n`, users: `"${name}" "${password}"\n` };
  for (const [file, text] of Object.entries(texts)) fs.writeFileSync(path.join(dir, file), text);
  if (user.uid !== undefined) fs.chownSync(dir, user.uid, user.gid);
  const log = path.join(dir, "log");
  let pooler;

  async function start() {
    const output = fs.openSync(log, "a");
    pooler = spawn(program, ["config"], { ...user, cwd: dir, stdio: ["ignore", output, output] });
    fs.closeSync(output);
    while (!(await answers(url))) {
      if (pooler.exitCode !== null) throw new Error(`PgBouncer did not start:\n${fs.readFileSync(log, "utf8")}`);
      await sleep(20);
    }
  }

  async function crash() {
    if (pooler.kill("SIGKILL")) await once(pooler, "exit");
  }

  async function remove() {
    await crash();
    fs.rmSync(dir, { recursive: true, force: true });
  }

  await start().catch((error) => remove().then(() => Promise.reject(error)));
  return { url, start, crash, remove };
}
