// LangGraph's own conformance suite. It opens savers outside tests, so the stores are not those of backends.js.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { deltaChannelHistoryTests, validate } from "@langchain/langgraph-checkpoint-validation";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { openStore } from "../../src/index.js";
import { RunStoreSaver } from "../../src/langgraph/index.js";
import { openPostgresStore } from "../../src/postgres/index.js";
import { PG_URL, sql, uniqueName } from "../support/postgres.js";

Object.assign(globalThis, { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it });

async function onFiles() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-"));
  return [await openStore(dir, { durability: "process" }), () => fs.rmSync(dir, { recursive: true })];
}

async function onPostgres() {
  const schema = uniqueName();
  return [await openPostgresStore(PG_URL, { schema }), () => sql(`DROP SCHEMA ${schema} CASCADE`)];
}

for (const open of PG_URL ? [onFiles, onPostgres] : [onFiles]) {
  const opened = new Map();
  const initializer = {
    checkpointerName: `runstore ${open.name}`,
    async createCheckpointer() {
      const [store, remove] = await open();
      const saver = new RunStoreSaver(store);
      opened.set(saver, () => store.close().then(remove));
      return saver;
    },
    destroyCheckpointer: (saver) => opened.get(saver)(),
  };
  validate(initializer);
  deltaChannelHistoryTests(initializer);
}
