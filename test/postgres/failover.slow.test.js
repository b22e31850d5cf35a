// A store that stays open while the primary changes.
import fs from "node:fs";
import path from "node:path";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { openPostgresStore } from "../../src/postgres/index.js";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore, sql, uniqueName } from "../support/postgres.js";
import { failureOf } from "../support/stores.js";
import { startServer } from "./server.mjs";

async function newRole() {
  const role = uniqueName();
  await sql(`CREATE ROLE ${role} LOGIN SUPERUSER PASSWORD 'secret'`);
  onTestFinished(() => sql(`DROP ROLE ${role}`));
  return { role, url: Object.assign(new URL(PG_URL), { username: role, password: "secret" }).href };
}

function newPool(connectionString) {
  const pool = new pg.Pool({ connectionString });
  onTestFinished(() => pool.end());
  return pool;
}

describe.skipIf(!PG_URL)("after a failover", () => {
  test.each([
    ["a URL", (url) => url],
    ["a caller's pool", newPool],
  ])("read-only sessions of %s are replaced, and no write takes effect twice", async (_, targetOf) => {
    const { role, url } = await newRole();
    const store = await postgresStore(newSchema(), {}, targetOf(url));
    await store.saveRun(aRun("job", { count: 0 }));
    await sql(`ALTER ROLE ${role} SET default_transaction_read_only = on`);
    await sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = $1", [role]);
    await Promise.all(Array.from({ length: 10 }, () => store.countRuns()));
    expect((await failureOf(() => store.saveRun(aRun("other"), { timeoutMs: 100 }))).code).toBe("READ_ONLY");

    const update = store.updateRun("job", (run) => ({ ...run, count: run.count + 1 }));
    await sql(`ALTER ROLE ${role} RESET default_transaction_read_only`);
    await update;
    expect([(await store.loadRun("job")).count, await store.countRuns()]).toEqual([1, 1]);
  });

  test("an owner goes on with its run on the host that was promoted", async () => {
    const servers = [await startServer(), await startServer()];
    for (const server of servers) onTestFinished(server.remove);
    const [first, second] = servers;
    const urlOf = ({ port }) => Object.assign(new URL(first.url), { port }).href;
    const both = `${first.url.replace(/:\d+\//, `:${first.port},127.0.0.1:${second.port}/`)}?target_session_attrs=primary`;
    const store = await openPostgresStore(both, { locks: { timeoutMs: 30_000 } });
    onTestFinished(() => store.close());
    const live = await store.claimRun("job", { create: { flowName: "flow" } });
    await live.checkpoint({ before: true });

    // The second server becomes a copy of the first, and both come back as standbys.
    await Promise.all(servers.map((server) => server.crash()));
    const { uid, gid } = fs.statSync(first.data);
    fs.writeFileSync(path.join(first.data, "standby.signal"), "");
    fs.writeFileSync(path.join(first.data, "pg_hba.conf"), "host all all 127.0.0.1/32 trust\n");
    fs.rmSync(second.data, { recursive: true });
    fs.cpSync(first.data, second.data, { recursive: true });
    for (const name of ["", ...fs.readdirSync(second.data, { recursive: true })]) {
      fs.chownSync(path.join(second.data, name), uid, gid);
    }
    fs.chmodSync(second.data, 0o700);
    await Promise.all(servers.map((server) => server.start()));

    const checkpoint = live.checkpoint({ after: true });
    await sql("SELECT pg_promote()", undefined, urlOf(second));
    await checkpoint;
    expect(await live.finish("completed")).toMatchObject({ before: true, after: true });
    expect(await sql("SELECT status FROM runstore.runs", undefined, urlOf(second))).toEqual([{ status: "completed" }]);
  }, 120_000);
});
