// A store that an earlier release has made, and in which one of its processes stays connected.
import { describe, expect, onTestFinished, test } from "vitest";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore } from "../support/postgres.js";
import { buildRelease, hasCommit, VERSION_1, VERSION_2 } from "../support/released.js";
import { failureOf } from "../support/stores.js";

describe.skipIf(!PG_URL || !hasCommit(VERSION_1)).each([VERSION_1, VERSION_2])("the release %s", (commit) => {
  test("holds the migration up while it owns a run, and can only read afterwards", async () => {
    const schema = newSchema();
    const old = await (await import(buildRelease(commit))).openPostgresStore(PG_URL, { schema });
    onTestFinished(() => old.close());
    await old.enqueue?.({ runId: "queued", flowName: "flow" });
    const live = await old.claimRun("job", { create: { flowName: "flow" } });

    const store = await postgresStore(schema);
    expect((await failureOf(() => store.saveRun(aRun("new")))).code).toBe("UPGRADE_BLOCKED");
    await live.checkpoint({ step: 2 });
    expect(await store.loadRun("job")).toEqual(live.run);
    await live.finish("paused");
    await store.saveRun(aRun("new"));

    const before = await store.listRuns();
    const writes = [
      () => old.saveRun(aRun("job")),
      () => old.updateRun("job", (run) => ({ ...run, pinned: true })),
      () => old.claimRun("job"),
      () => old.deleteRun("job"),
      () => old.writeOutput("job", "log", "text"),
      () => old.prune({ policy: { maxKeep: 1 } }),
      ...(old.enqueue ? [() => old.enqueue({ flowName: "flow" }), () => old.claimNext()] : []),
    ];
    for (const write of writes) expect((await failureOf(write)).message).toContain("upgrade runstore");
    expect([await store.listRuns(), await store.verify()]).toEqual([before, { problems: [] }]);
    expect(await old.loadRun("job")).toEqual(await store.loadRun("job"));
  });
});
