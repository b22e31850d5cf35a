// The plans that the server really runs for each call, those inside the store's routines included.
import pg from "pg";
import { openPostgresStore } from "../../dist/postgres.js";
import { aPhase, FLOWS } from "../lib/data.mjs";
import { idOf, runOf } from "./bare.mjs";

const EXPLAIN = `LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
  SET auto_explain.log_nested_statements = on; SET auto_explain.log_level = notice`;

/** For each kind of call, how many plans it ran and which tables they scanned from end to end. */
export async function checkPlans(url, schema, cursor) {
  const pool = new pg.Pool({ connectionString: url, max: 1, idleTimeoutMillis: 0 });
  const plans = [];
  const client = await pool.connect();
  client.on("notice", ({ message }) => plans.push(message));
  await client.query(EXPLAIN);
  client.release();
  const store = await openPostgresStore(pool, { schema });
  const live = await store.claimRun("planned", { create: { flowName: "live" } });
  const pages = {
    "first page": {},
    "page at a cursor": { cursor },
    "page by createdAt": { orderBy: "createdAt" },
    "page of a flow": { flowName: FLOWS[3], cursor },
    "page of a rare flow": { flowName: "live" },
    "page of two statuses": { status: ["running", "failed"], cursor },
    "page of a flow and a rare status": { flowName: FLOWS[3], status: "blocked" },
    "page of a label": { labels: { team: "t7" } },
    "page of a label and two statuses": { labels: { team: "t7" }, status: ["failed", "paused"] },
    "page of a rare label": { labels: { team: "none" } },
    "page of a parent's runs": { parentRunId: idOf(1) },
  };
  const calls = {
    save: () => store.saveRun(runOf(1)),
    load: () => store.loadRun(idOf(2)),
    checkpoint: () => live.checkpoint({ phases: { one: aPhase(1) } }),
    ...Object.fromEntries(Object.entries(pages).map(([name, query]) => [name, () => store.listRuns(query)])),
  };
  const rows = [];
  for (const [call, make] of Object.entries(calls)) {
    plans.length = 0;
    const began = performance.now();
    // A routine changes to a general plan at its sixth call.
    for (let count = 0; count < 10; count++) await make();
    const scans = plans.flatMap((plan) => [...plan.matchAll(/Seq Scan on (\w+)/g)].map((match) => match[1]));
    rows.push({ call, plans: plans.length, scanned: [...new Set(scans)], meanMs: (performance.now() - began) / 10 });
  }
  await store.close();
  await pool.end();
  return rows;
}
