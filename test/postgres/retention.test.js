import pg from "pg";
import { expect, onTestFinished, test, vi } from "vitest";
import { aRun } from "../support/kit.js";
import { PG_URL, postgresStore } from "../support/postgres.js";

test.skipIf(!PG_URL)("a policy that is set during a pass is followed by the next save", async () => {
  const store = await postgresStore();
  const blocker = new pg.Client(PG_URL);
  await blocker.connect();
  onTestFinished(() => blocker.end());
  // A pass trims this table, and a save leaves it alone.
  await blocker.query(`BEGIN; LOCK ${store.schema}.removals`);
  await store.saveRun(aRun("first"));
  await store.setRetention({ maxKeep: 1 });
  await store.saveRun(aRun("second"));
  await blocker.query("COMMIT");
  await vi.waitFor(async () => expect(await store.loadRun("first")).toBeUndefined(), 10_000);
});
