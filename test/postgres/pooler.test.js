// Through a real PgBouncer, in transaction mode unless a test says otherwise.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { inspect } from "node:util";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { openPostgresStore } from "../../src/postgres/index.js";
import { aRun, tempDir } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore, sql } from "../support/postgres.js";
import { collect, failureOf } from "../support/stores.js";
import { startPooler } from "./pooler.mjs";
import { startProxy } from "./proxy.js";
import { startServer } from "./server.mjs";

const CREATE = { create: { flowName: "flow" } };
const urlWith = (base, parts) => Object.assign(new URL(base), parts).href;

async function newPooler(target = PG_URL, settings = {}, files = {}) {
  const pooler = await startPooler(target, settings, files);
  onTestFinished(pooler.remove);
  return pooler;
}

async function newServer(settings) {
  const server = await startServer(settings);
  onTestFinished(server.remove);
  return server;
}

describe.skipIf(!PG_URL)("behind a pooler", () => {
  test("a write whose answer the pooler lost takes effect once, and is reported as done", async () => {
    const [schema, proxy] = [newSchema(), await startProxy()];
    const store = await postgresStore(schema, {}, (await newPooler(proxy.url)).url);
    const despiteLoss = async (write) => (await Promise.all([proxy.loseAnswerTo(".sign("), write()]))[1];
    await despiteLoss(() => store.saveRun(aRun("job", { status: "paused", n: 0 }), { ifAbsent: true }));
    await despiteLoss(() => store.updateRun("job", (run) => ({ ...run, n: run.n + 1 })));
    await despiteLoss(() => store.appendEvents("job", [{}]));
    const live = await despiteLoss(() => store.claimRun("job"));
    await despiteLoss(() => live.checkpoint({ phases: { a: 1 } }));
    await despiteLoss(() => live.finish("completed"));
    expect(await store.loadRun("job")).toMatchObject({ status: "completed", n: 1, phases: { a: 1 } });
    expect(await collect(store.readEvents("job"))).toHaveLength(1);
  });

  test("a crash of the server or of the pooler only delays calls, and costs no claim", async () => {
    const server = await newServer();
    const pooler = await newPooler(server.url, { default_pool_size: 3 });
    const store = await postgresStore("runstore", {}, pooler.url);
    const live = await store.claimRun("job", CREATE);
    const ended = store.waitForRun("job");
    let [done, stopping] = [0, false];
    const writers = ["a", "b", "c", "d"].map(async (id) => {
      await store.saveRun(aRun(id, { n: 0 }));
      for (let n = 1; !stopping; n++, done++) {
        expect((await store.updateRun(id, (run) => ({ ...run, n: run.n + 1 }))).n).toBe(n);
      }
    });
    const progress = (from = done) => vi.waitFor(() => expect(done).toBeGreaterThan(from + 20), 60_000);
    async function disturb() {
      for (const victim of [server, pooler]) await progress().then(victim.crash).then(victim.start);
      await progress();
    }
    await Promise.all([...writers, disturb().finally(() => (stopping = true))]);
    await live.finish("completed");
    expect((await ended).status).toBe("completed");
  });

  test("a watch misses nothing when a server that crashed unseen uses transaction numbers again", async () => {
    const server = await newServer({ wal_writer_delay: "10s" });
    const pooler = await newPooler(server.url);
    // This pool keeps its connection, so nothing that the watcher holds breaks.
    const pool = new pg.Pool({ connectionString: pooler.url, idleTimeoutMillis: 0 });
    onTestFinished(() => pool.end());
    const store = await postgresStore("runstore", {}, pool);
    await store.saveRun(aRun("before"));
    await sql("BEGIN; SELECT pg_current_xact_id(); ROLLBACK;".repeat(50), undefined, server.url);
    const changes = store.watchRuns();
    await changes.next();
    await server.crash().then(server.start);
    await (await postgresStore("runstore", {}, server.url)).saveRun(aRun("after"));
    await vi.waitFor(() => sql("SELECT", undefined, pooler.url), 60_000);
    expect((await changes.next()).value.run.runId).toBe("after");
  });

  test("watches, followers and cancels arrive, and no LISTEN is left on the pooled session", async () => {
    const [schema, pooler] = [newSchema(), await newPooler(PG_URL, { default_pool_size: 1 })];
    const [store, other] = [await postgresStore(schema, {}, pooler.url), await postgresStore(schema, {}, pooler.url)];
    const session = () => sql("SELECT pg_backend_pid(), ARRAY(SELECT pg_listening_channels())", [], pooler.url);
    const before = await session();
    const live = await store.claimRun("job", CREATE);
    const heard = [store.watchRuns({ status: "failed" }).next(), store.readEvents("job", { follow: true }).next()];
    await Promise.all([once(live.signal, "abort"), other.requestCancel("job")]);
    await other.appendEvents("job", [{ n: 1 }]);
    await other.saveRun(aRun("next", { status: "failed" }));
    expect(await Promise.all(heard)).toMatchObject([{ value: { type: "saved" } }, { value: { event: { n: 1 } } }]);
    await store.close();
    expect(await session()).toEqual(before);
  });

  test.each([
    ["the server", async () => PG_URL],
    ["a pooler in session mode", async () => (await newPooler(PG_URL, { pool_mode: "session" })).url],
  ])("with `listenOn` naming %s, notifications arrive", async (_, sessionUrl) => {
    const [schema, proxy] = [newSchema(), await startProxy(await sessionUrl())];
    const store = await postgresStore(schema, { listenOn: proxy.url }, (await newPooler()).url);
    const watching = store.watchRuns().next();
    await vi.waitFor(async () => {
      await store.saveRun(aRun("job"));
      expect(proxy.heard).toContain("run:job");
    }, 30_000);
    await watching;
  });

  test("what the pooler refuses for good fails the opening at once, and shows no password", async () => {
    const { url } = await newPooler();
    const wrong = { password: "hunter2" };
    for (const [code, target, listenOn] of [
      ["PERMISSION_DENIED", urlWith(url, wrong)],
      ["PERMISSION_DENIED", urlWith(url, { ...wrong, username: "hunter2" })],
      ["PERMISSION_DENIED", url, urlWith(PG_URL, { ...wrong, username: "hunter2" })],
      ["INVALID_ARGUMENT", url, "hunter2"],
      ["INVALID_ARGUMENT", urlWith(url, { pathname: "elsewhere" })],
      ["CONFIG_INVALID", urlWith(url, { search: "options=-c%20work_mem%3D1MB" })],
    ]) {
      const error = await failureOf(() => openPostgresStore(target, { readOnly: true, listenOn, timeoutMs: Infinity }));
      expect(error.code, error.message).toBe(code);
      expect(inspect(error, { depth: null, showHidden: true })).not.toContain("hunter2");
    }
  });

  test("a call that the pooler has no session for waits its turn", async () => {
    const [schema, pooler] = [newSchema(), await newPooler(PG_URL, { default_pool_size: 1, query_wait_timeout: 0.1 })];
    const store = await postgresStore(schema, {}, pooler.url);
    const hog = new pg.Client(pooler.url);
    await hog.connect();
    await hog.query("BEGIN");
    const saving = store.saveRun(aRun("job"), { ifAbsent: true });
    const impatient = await failureOf(() => store.countRuns({ timeoutMs: 500 }));
    await hog.end();
    expect([impatient.code, (await saving).runId]).toEqual([expect.stringMatching(/UNAVAILABLE|TIMEOUT/), "job"]);
  });
});

/** Signed by itself, for a name other than 127.0.0.1. */
function newCertificate() {
  const [key, cert] = ["key", "cert"].map((name) => path.join(tempDir(), name));
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=db.invalid";
  execFileSync("openssl", [...request.split(" "), "-keyout", key, "-out", cert], { stdio: "pipe" });
  return { path: cert, files: { key: fs.readFileSync(key), cert: fs.readFileSync(cert) } };
}

test.skipIf(!PG_URL)("`sslmode` means what it means to psql", async () => {
  const [own, foreign] = [newCertificate(), newCertificate()];
  const tls = { client_tls_sslmode: "allow", client_tls_key_file: "key", client_tls_cert_file: "cert" };
  const { url } = await newPooler(PG_URL, tls, own.files);
  const warned = vi.spyOn(process, "emitWarning");
  onTestFinished(() => vi.unstubAllEnvs() && warned.mockRestore());
  const outcome = (search, base = url) =>
    openPostgresStore(urlWith(base, { search }), { readOnly: true }).then(
      (store) => store.close().then(() => "opens"),
      (error) => error.message,
    );

  for (const mode of ["disable", "allow", "prefer", "require", "no-verify", `verify-ca&sslrootcert=${own.path}`]) {
    expect(await outcome(`sslmode=${mode}`), mode).toBe("opens");
  }
  for (const mode of ["verify-full", `require&sslrootcert=${foreign.path}`, `verify-full&sslrootcert=${own.path}`]) {
    expect(await outcome(`sslmode=${mode}`), mode).toMatch(/cert.*sslrootcert/);
  }
  expect(await outcome("sslmode=require", PG_URL)).toMatch(/does not support SSL.*sslmode=disable/);
  vi.stubEnv("PGSSLMODE", "require");
  expect([await outcome(""), await outcome("", PG_URL)]).toEqual(["opens", expect.stringContaining("SSL")]);
  for (const search of ["sslmode=verify-full", "ssl=true"]) expect(await outcome(search)).toMatch(/cert/);
  expect(warned).not.toHaveBeenCalled();
});
