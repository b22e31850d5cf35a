// Fills one store of each kind with the same runs. A folder that was filled before is used again.
import fs from "node:fs";
import { openStore, openStoreSync } from "../../dist/index.js";
import { aRun } from "../lib/data.mjs";
import { settle } from "../lib/measure.mjs";
import { openFloor } from "../peers/floor.mjs";
import { openLmdb } from "../peers/lmdb.mjs";
import { openSqlite } from "../peers/sqlite.mjs";
import { openWorld } from "../peers/world.mjs";

/** It reads its whole folder for a listing, so a larger store would only make the benchmark long. */
const WORLD_RUNS = 1000;

export async function storesOf(root, size) {
  const project = `${root}/${size}`;
  const dir = `${project}/.pi/taskflows/runs`;
  fs.mkdirSync(dir, { recursive: true });
  const sqliteFile = `${project}/sqlite.db`;
  const openIn = async (durability) => ({
    store: await openStore(dir, { durability }),
    ours: openStoreSync(dir, { durability }),
    sqlite: openSqlite(sqliteFile, durability),
  });
  const modes = { process: await openIn("process"), power: await openIn("power") };
  const stores = {
    size,
    project,
    dir,
    sqliteFile,
    modes,
    ...modes.process,
    floor: openFloor(`${project}/floor`),
    lmdb: openLmdb(`${project}/lmdb`),
    world: size <= WORLD_RUNS ? openWorld(`${project}/world`) : undefined,
  };
  const filled = `${project}/filled.json`;
  if (!fs.existsSync(filled)) fs.writeFileSync(filled, JSON.stringify(await fill(stores)));
  settle(project);
  return { ...stores, worldIds: JSON.parse(fs.readFileSync(filled, "utf8")) };
}

export async function closeStores({ modes, lmdb }) {
  for (const each of [...Object.values(modes).flatMap(Object.values), lmdb]) await each.close();
}

async function fill({ size, ours, floor, sqlite, lmdb, world }) {
  console.error(`filling the stores of ${size} runs`);
  const worldIds = [];
  for (let first = 0; first < size; first += 1000) {
    const runs = Array.from({ length: Math.min(1000, size - first) }, (_, n) => aRun(first + n));
    sqlite.fill(runs);
    lmdb.fill(runs);
    for (const run of runs) ours.saveRun(run, { keepUpdatedAt: true });
    for (const run of runs) floor.save(run);
    if (world) for (const run of runs) worldIds.push((await world.create(run)).runId);
  }
  return worldIds;
}
