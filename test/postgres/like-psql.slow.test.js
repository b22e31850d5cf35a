// Each URL and environment is given to the store and to psql, against servers of this file's own.
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { Source } from "../../src/postgres/connection/pool.js";
import { openPostgresStore } from "../../src/postgres/index.js";
import { PG_URL, sql } from "../support/postgres.js";
import { failureOf } from "../support/stores.js";
import { findPrograms, freePort, serverUser, startServer } from "./server.mjs";

const SESSION = `SELECT concat_ws(' ', current_user, current_database(), CASE WHEN ssl THEN 'tls' ELSE 'plain' END)
  FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;
const ROLES = ["app", "clear", "trusted", "tls_only", "plain_only", "certified", "kerberos", "me@server"];
const HBA = `
  local all all scram-sha-256
  host all clear 127.0.0.1/32 password
  host all trusted 127.0.0.1/32 trust
  hostnossl all tls_only,certified 127.0.0.1/32 reject
  hostssl all plain_only 127.0.0.1/32 reject
  hostssl all certified 127.0.0.1/32 cert
  host all kerberos 127.0.0.1/32 gss
  host all all 127.0.0.1/32 scram-sha-256
`;

let dir;
let home;
let secure;
let plain;
let closedPort;
let release;

function makeCertificates() {
  const openssl = (line) => execFileSync("openssl", line.split(" "), { cwd: dir, stdio: "pipe" });
  const certify = (name, more = "") =>
    openssl(
      `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=${name} -keyout ${name}.key -out ${name}.crt${more}`,
    );
  const signed = " -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
  for (const name of ["ca", "other"]) certify(name);
  certify("server", `${signed} -addext subjectAltName=DNS:db.invalid`);
  certify("certified", signed);
  openssl("pkey -in certified.key -aes128 -passout pass:phrase -out locked.key");
  fs.writeFileSync(path.join(dir, "index"), "");
  fs.writeFileSync(path.join(dir, "ca.cnf"), "[ca]\ndefault_ca=a\n[a]\ndatabase=index\ndefault_md=sha256\n");
  const asAuthority = "ca -config ca.cnf -cert ca.crt -keyfile ca.key";
  openssl(`${asAuthority} -gencrl -crldays 2 -out empty.crl`);
  openssl(`${asAuthority} -revoke server.crt`);
  openssl(`${asAuthority} -gencrl -crldays 2 -out revoked.crl`);
}

/** `@` before a slash stands for the folder of the certificates, and a word in braces for a server's address. */
const expand = (text) =>
  text
    .replaceAll("@/", `${dir}/`)
    .replace(
      /\{(\w+)\}/g,
      (_, name) => `127.0.0.1:${{ secure: secure.port, plain: plain.port, closed: closedPort }[name]}`,
    );

async function viaPsql(url, query) {
  const psql = path.join(fs.realpathSync(path.join(findPrograms(), "initdb")), "../psql");
  return promisify(execFile)(psql, ["-XwAt", "-c", query, url]).then(
    ({ stdout }) => stdout.trim(),
    ({ stderr }) => `refused: ${stderr}`,
  );
}

async function viaStore(url, query) {
  const source = await Source.open(url);
  try {
    const client = await source.pool.connect();
    const { rows } = await client.query({ text: query, rowMode: "array" }).finally(() => client.release());
    return rows[0][0];
  } finally {
    await source.close();
  }
}

function setEnvironment(variables = {}) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, expand(value));
}

async function expectBoth(url, answer, query = SESSION) {
  expect({ store: await viaStore(url, query), psql: await viaPsql(url, query) }).toEqual({
    store: answer,
    psql: answer,
  });
}

const refusalOf = async (url) => (await failureOf(() => openPostgresStore(url, { readOnly: true }))).message;
const urlOf = (rest) => expand(`postgres://${rest.replace(/^(\w+)@/, "$1:a+b@")}`);

function putInHome(name, content, mode = 0o600) {
  fs.mkdirSync(path.dirname(path.join(home, name)), { recursive: true });
  fs.writeFileSync(path.join(home, name), content, { mode });
}
const fileOf = (name) => fs.readFileSync(path.join(dir, name));

describe.skipIf(!PG_URL)("a URL and an environment", () => {
  beforeAll(async () => {
    dir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-tls-"));
    makeCertificates();
    fs.writeFileSync(path.join(dir, "hba"), HBA);
    const { uid, gid } = serverUser();
    if (uid !== undefined) for (const name of [".", "server.key"]) fs.chownSync(path.join(dir, name), uid, gid);
    secure = await startServer({
      hba_file: `${dir}/hba`,
      unix_socket_directories: dir,
      ssl: "on",
      ssl_cert_file: `${dir}/server.crt`,
      ssl_key_file: `${dir}/server.key`,
      ssl_ca_file: `${dir}/ca.crt`,
    });
    plain = await startServer();
    closedPort = await freePort();
    for (const { url } of [secure, plain]) {
      await sql(ROLES.map((role) => `CREATE ROLE "${role}" LOGIN PASSWORD 'a+b';`).join(""), undefined, url);
      await sql("CREATE DATABASE app", undefined, url);
    }
    await sql("ALTER ROLE app SET default_transaction_read_only = on", undefined, plain.url);
    release = Number((await sql("SHOW server_version_num", undefined, plain.url))[0].server_version_num) / 10_000;
  }, 120_000);

  afterAll(async () => {
    await Promise.all([secure?.remove(), plain?.remove()]);
    fs.rmSync(dir, { recursive: true, force: true });
  });

  beforeEach(() => {
    for (const name of Object.keys(process.env)) if (name.startsWith("PG")) vi.stubEnv(name, undefined);
    home = fs.mkdtempSync(path.join(dir, "home-"));
    vi.stubEnv("HOME", home);
    // Node warns of NODE_TLS_REJECT_UNAUTHORIZED, although it has no effect here.
    vi.spyOn(process, "emitWarning").mockImplementation(() => undefined);
  });
  afterEach(() => vi.unstubAllEnvs());

  test.for([
    ["app@{secure}", "app app tls"],
    ["app@{plain}", "app app plain"],
    ["app@{secure}?sslmode=disable", "app app plain"],
    ["app@{secure}?sslmode=allow", "app app plain"],
    ["app@{plain}?sslmode=prefer", "app app plain"],
    ["tls_only@{secure}/app?sslmode=allow", "tls_only app tls"],
    ["plain_only@{secure}/app", "plain_only app plain"],
    ["app@{secure}?sslmode=require", "app app tls", { PGSSLMODE: "disable" }],
    ["app@{secure}?sslmode=verify-ca", "app app tls", { PGSSLROOTCERT: "@/ca.crt", PGSSLCRL: "@/empty.crl" }],
    ["app@{secure}?host=db.invalid&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=@/ca.crt", "app app tls"],
    ["certified@{secure}/app", "certified app tls", { PGSSLCERT: "@/certified.crt", PGSSLKEY: "@/certified.key" }],
    ["certified@{secure}/app?sslcert=@/certified.crt&sslkey=@/locked.key&sslpassword=phrase", "certified app tls"],
    ["app@{secure}?host=@/&sslmode=verify-full", "app app plain"],
    ["{secure}?dbname=postgres&user=app&password=a+b", "app postgres tls"],
    ["{secure}", "app postgres tls", { PGUSER: "app", PGPASSWORD: "a+b", PGDATABASE: "postgres" }],
    ["clear@{secure}/app", "clear app tls"],
    ["app@{secure}?client_encoding=LATIN1&sslcompression=1&gssencmode=disable&keepalives_count=3", "app app tls"],
    ["app@{closed},{plain},{secure}", "app app plain"],
    ["app@{closed},{plain},{secure}?target_session_attrs=read-write", "app app tls"],
    ["app@{secure},{plain}", "app app plain", { PGTARGETSESSIONATTRS: "read-only" }],
    ["app@{plain},{secure}?target_session_attrs=prefer-standby", "app app plain"],
    // As Neon and Azure write them.
    ["app@{secure}/app?sslmode=require&channel_binding=require", "app app tls"],
    ["me%40server:a+b@{secure}/app?sslmode=require&connect_timeout=15", "me@server app tls"],
  ])("%s gives %s, as in psql (%#)", async ([rest, session, variables]) => {
    setEnvironment(variables);
    await expectBoth(urlOf(rest), session);
  });

  test.for([
    ["app@{plain}?sslmode=require", /sslmode/],
    ["app@{plain}", /sslmode/, { PGREQUIRESSL: "1" }],
    ["app@{plain}?requiressl=1", /sslmode/],
    ["app@{plain}?sslmode=disable&ssl=true", /sslmode/],
    ["app@{secure}?sslmode=require", /sslrootcert/, { PGSSLROOTCERT: "@/other.crt" }],
    ["app@{secure}?sslmode=verify-full&sslrootcert=@/ca.crt", /host's name/],
    ["app@{secure}?sslmode=verify-ca", /sslrootcert/, { NODE_TLS_REJECT_UNAUTHORIZED: "0" }],
    ["app@{secure}?sslmode=require&sslrootcert=@/ca.crt&sslcrl=@/revoked.crl", /revoked/],
    ["certified@{secure}/app?sslcert=@/certified.crt&sslkey=@/locked.key&sslpassword=no", /sslpassword/],
    ["certified@{secure}/app", /client certificate/],
    ["app@{plain}?channel_binding=require", /channel_binding/],
    ["clear@{secure}/app", /channel_binding/, { PGCHANNELBINDING: "require" }],
    ["trusted@{secure}/app?channel_binding=require", /channel_binding/],
    ["app@{secure}?password=", /wants a password/],
    ["app@{secure},{plain}?target_session_attrs=standby", /target_session_attrs/],
    ["plain_only@{secure},{plain}/app?sslmode=require", /pg_hba/],
    ["kerberos@{secure}/app", /GSSAPI/],
  ])("%s is refused with %s, and by psql too (%#)", async ([rest, cause, variables]) => {
    setEnvironment(variables);
    expect(await refusalOf(urlOf(rest))).toMatch(cause);
    expect(await viaPsql(urlOf(rest), SESSION)).toMatch(/^refused: psql/);
  });

  test.for([
    ["app@{secure}?sslmode=require&sslrootcert=@/missing.crt", /sslrootcert/],
    ["app@{secure}?sslmode=require&sslrootcert=@/ca.crt&sslcrl=@/missing.crl", /sslcrl/],
    ["app@{secure}?sslmode=require&sslrootcert=@/ca.crt&sslcrl=@/hba", /sslcrl/],
    ["app@{secure}", /sslrootcert/, { PGSSLROOTCERT: "@/other.crt" }],
    ["app@{plain}?sslrootcert=@/ca.crt", /sslmode/],
  ])("%s is refused with %s, where psql drops the check (%#)", async ([rest, cause, variables]) => {
    setEnvironment(variables);
    expect(await refusalOf(urlOf(rest))).toMatch(cause);
  });

  test.for([
    ["Supabase", "sslmode=require&supa=base-pooler.x&pgbouncer=true"],
    ["Prisma", "schema=public&connection_limit=1&pool_timeout=20"],
    ["Heroku", "sslmode=no-verify"],
  ])("a URL of %s works, though psql does not know it", async ([, query]) => {
    expect(await viaStore(urlOf(`app@{secure}?${query}`), SESSION)).toBe("app app tls");
  });

  test("require_auth admits only the methods that it names", async () => {
    expect(await viaStore(urlOf("app@{secure}?require_auth=md5,scram-sha-256"), SESSION)).toBe("app app tls");
    expect(await viaStore(urlOf("clear@{secure}/app?require_auth=!none"), SESSION)).toBe("clear app tls");
    for (const rest of ["clear@{secure}/app?require_auth=!password", "trusted@{secure}/app?require_auth=password"]) {
      expect(await refusalOf(urlOf(rest))).toMatch(/require_auth/);
    }
  });

  test("the system's authorities and direct TLS work as in psql 17", async ({ skip }) => {
    skip(release < 17, "it needs PostgreSQL 17");
    setEnvironment({ SSL_CERT_FILE: "@/ca.crt" });
    const query = "host=db.invalid&hostaddr=127.0.0.1&sslrootcert=system&sslnegotiation=direct";
    await expectBoth(urlOf(`app@{secure}?${query}`), "app app tls");
  });

  test("the session gets its options, its name and its version of TLS", async () => {
    setEnvironment({ PGOPTIONS: "-c work_mem=7MB", PGSSLMAXPROTOCOLVERSION: "tlsv1.2" });
    const query = `SELECT concat_ws(' ', current_setting('work_mem'), current_setting('application_name'), version)
      FROM pg_stat_ssl WHERE pid = pg_backend_pid()`;
    await expectBoth(urlOf("app@{secure}?application_name=a+b"), "7MB a+b TLSv1.2", query);
  });

  test("the files in ~/.postgresql count", async () => {
    putInHome(".postgresql/postgresql.crt", fileOf("certified.crt"));
    putInHome(".postgresql/postgresql.key", fileOf("certified.key"));
    await expectBoth(urlOf("certified@{secure}/app"), "certified app tls");
    putInHome(".postgresql/root.crt", fileOf("other.crt"));
    await expectBoth(urlOf("app@{secure}"), "app app plain");
    expect(await refusalOf(urlOf("app@{secure}?sslmode=require"))).toMatch(/sslrootcert/);
    putInHome(".postgresql/root.crt", fileOf("ca.crt"));
    putInHome(".postgresql/root.crl", fileOf("revoked.crl"));
    expect(await refusalOf(urlOf("app@{secure}?sslmode=require"))).toMatch(/revoked/);
  });

  test("the password comes from the first line that matches in a private passfile", async () => {
    const lines = ["# *:*:*:*:no", "*:1:*:*:no", `127.0.0.1:${secure.port}:*:app:a\\+b:note`, "*:*:*:*:no"];
    const url = urlOf("{secure}?user=app");
    putInHome("open", lines.join("\n"), 0o644);
    putInHome(".pgpass", lines.join("\r\n"));
    await expectBoth(url, "app app tls");
    putInHome("marked", "\ufeff*:*:*:*:a+b");
    expect(await viaStore(`${url}&passfile=${home}/marked`, SESSION)).toBe("app app tls");
    expect(await refusalOf(`${url}&passfile=${home}/open`)).toMatch(/passfile.*0600/);
  });

  /** A server that answers the client's messages with these, one by one, and notes what it hears. */
  async function scriptedServer(...answers) {
    const heard = [];
    const server = net.createServer((socket) => {
      socket.on("error", () => socket.destroy());
      socket.on("data", (bytes) => socket.write(answers[heard.push(bytes) - 1] ?? "", "latin1"));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close());
    return { heard, address: `127.0.0.1:${server.address().port}` };
  }
  const request = (code, data = "") => `R\0\0\0${String.fromCharCode(8 + data.length)}\0\0\0${code}${data}`;
  const [ASK_PLAIN, ASK_SCRAM] = [request("\x03"), request("\x0a", "SCRAM-SHA-256\0\0")];

  test("a refused login method never gets the password, and an unfinished SCRAM is no login", async () => {
    const query = "sslmode=disable&require_auth=scram-sha-256";
    for (const answers of [[ASK_PLAIN], [ASK_SCRAM, ASK_PLAIN]]) {
      const { address, heard } = await scriptedServer(...answers);
      expect(await refusalOf(`postgres://app:hunter2@${address}?${query}`)).toMatch(/require_auth/);
      expect(heard).toHaveLength(answers.length);
    }
    const { address } = await scriptedServer(ASK_SCRAM, `${request("\0")}Z\0\0\0\x05I`);
    expect(await refusalOf(`postgres://app:hunter2@${address}?${query}`)).toMatch(/without proving/);
  });

  test("a certificate that allows no channel binding is named as the cause", async () => {
    const fields = "SFATAL\0CXX000\0Mcould not find digest for NID UNDEF\0\0";
    const { address } = await scriptedServer(`E\0\0\0${String.fromCharCode(4 + fields.length)}${fields}`);
    expect(await refusalOf(`postgres://app@${address}?sslmode=disable`)).toMatch(/channel_binding=disable/);
  });

  test("a silent host is given up after connect_timeout", async () => {
    const { address } = await scriptedServer();
    expect(await viaStore(urlOf(`app@${address},{secure}?connect_timeout=2`), SESSION)).toBe("app app tls");
  });
});
