// Stores on either back end, and a quick way to fill them.
import fs from "node:fs";
import path from "node:path";
import pg from "pg";
import { openStore } from "../../dist/index.js";
import { openPostgresStore } from "../../dist/postgres.js";
import { settle } from "../lib/measure.mjs";

export const serverUrl = () => process.env.RUNSTORE_TEST_PG_URL;

/** `place` is a folder, or the name of a schema. */
export function open(place, durability = "process") {
  if (path.isAbsolute(place)) return openStore(place, { durability });
  return openPostgresStore(serverUrl(), { schema: place, durability });
}

export async function onServer(text) {
  const client = new pg.Client(serverUrl());
  await client.connect();
  await client.query(text).finally(() => client.end());
}

/** Copies a stored run `count` times under other ids, behind the store's back. */
export async function multiply(place, { runId, flowName }, count) {
  if (path.isAbsolute(place)) {
    const text = fs.readFileSync(path.join(place, flowName, `${runId}.json`), "utf8");
    for (let n = 0; n < count; n++) {
      fs.writeFileSync(path.join(place, flowName, `${runId}-${n}.json`), text.replace(`"${runId}"`, `"${runId}-${n}"`));
    }
    const store = await open(place);
    await store.verify({ repair: true });
    await store.close();
    return settle(place);
  }
  const id = `'${runId}-' || n`;
  const body = `(SELECT replace(body, '"${runId}"', '"' || ${id} || '"') FROM ${place}.runs WHERE run_id = '${runId}')`;
  const copies = (table, changes) => `INSERT INTO ${place}.${table}
    SELECT copy.* FROM ${place}.${table} AS model, generate_series(0, ${count - 1}) n,
      jsonb_populate_record(model, jsonb_build_object('run_id', ${id} ${changes})) copy WHERE model.run_id = '${runId}'`;
  await onServer(`${copies("runs", `, 'body', ${body}`)}; ${copies("lines", "")};
    ${copies("queue", `, 'plain_hash', CASE WHEN model.plain_hash IS NOT NULL THEN hashtextextended(${body}, 0) END`)};
    ANALYZE ${place}.runs, ${place}.queue, ${place}.lines`);
}
