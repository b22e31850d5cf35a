import fs from "node:fs";
import { PG_URL, postgresStore, restoreFixture } from "../support/postgres.js";
import { asyncStore, newRunsDir } from "../support/stores.js";

/** The frozen stores of one version, each as its name and a function that opens a copy of it. */
export function fixturesOf(version) {
  function openFiles() {
    const dir = newRunsDir();
    fs.cpSync(new URL(`../fixtures/format-${version}`, import.meta.url), dir, { recursive: true });
    // Git keeps no times, and the time of a claim is its owner's last heartbeat.
    for (const id of ["killed", "doomed"]) fs.utimesSync(`${dir}/.runstore/live/${id}.claim`, 0, 0);
    return asyncStore(dir);
  }
  const openSchema = async () => postgresStore(await restoreFixture(`schema-${version}`));
  return [[`format ${version}`, openFiles], ...(PG_URL ? [[`schema ${version}`, openSchema]] : [])];
}
