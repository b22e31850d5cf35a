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
  const each = `generate_series(0, ${count - 1}) n WHERE run_id = '${runId}'`;
  await onServer(`
    INSERT INTO ${place}.runs SELECT run_id || '-' || n, flow, status, parent, labels, created_at, updated_at, changed,
      summary, replace(body, '"${runId}"', '"${runId}-' || n || '"') FROM ${place}.runs, ${each};
    INSERT INTO ${place}.queue SELECT run_id || '-' || n, flow, grp, state, turn, waits_for_children
      FROM ${place}.queue, ${each};
    ANALYZE ${place}.runs, ${place}.queue`);
}
