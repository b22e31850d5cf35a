import { randomUUID } from "node:crypto";
import path from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { aRun } from "../support/kit.js";
import { asyncStore, collect } from "../support/stores.js";
import { aProject } from "./kit.js";

const url = process.env.RUNSTORE_TEST_PG_URL;

function newSchema() {
  const schema = `cli_${randomUUID().slice(0, 8)}`;
  onTestFinished(async () => {
    const client = new (await import("pg")).default.Client(url);
    await client.connect();
    await client.query(`DROP SCHEMA IF EXISTS ${schema} CASCADE`).finally(() => client.end());
  });
  return schema;
}

describe.runIf(url)("with a PostgreSQL server", () => {
  test("a store goes to the database and back with nothing changed or doubled", async () => {
    const original = aRun("job", { updatedAt: 5, extra: "\0\ud800" });
    const [{ top, store, run, json }, schema, other] = [await aProject(original), newSchema(), newSchema()];
    const bytes = Buffer.alloc(3_000_000, Buffer.from([0, 255, 10]));
    await store.writeOutput("job", "data", bytes);
    await store.appendEvents("job", [{ n: 1 }]);
    expect(await json(`copy ${url} --schema ${schema}`)).toMatchObject({ copied: 1, failed: [] });
    await store.appendEvents("job", [{ n: 1 }]);
    expect(await json(`copy .. ${url} --schema ${schema}`)).toMatchObject({ copied: 1, failed: [] });
    expect(await json(`copy ${url} ${url} --schema ${schema} --to-schema ${other}`)).toMatchObject({ copied: 1 });

    const env = { RUNSTORE_URL: url, RUNSTORE_SCHEMA: other };
    expect((await run("copy ../back", { env })).code).toBe(0);
    const back = await asyncStore(path.join(top, "back"));
    expect(await back.loadRun("job")).toEqual(original);
    expect(await collect(back.readEvents("job"))).toHaveLength(2);
    expect((await run("cat job data --dir ../back")).bytes.equals(bytes)).toBe(true);
  });

  test("the commands work on the database that the environment names", async () => {
    const { run, ids } = await aProject(...["a", "b", "c"].map((id, n) => aRun(id, { updatedAt: n + 1 })));
    const env = { RUNSTORE_URL: url, RUNSTORE_SCHEMA: newSchema() };
    const there = async (line) => JSON.parse((await run(`${line} --json`, { env })).stdout);
    expect((await run("ls", { env })).code).toBe(5);
    await there(`copy .. ${url}`);
    await there("policy --max-keep 1 --yes");
    await there("pin a");
    expect(await there("show a")).toMatchObject({ run: { pinned: true, updatedAt: 1 }, owner: null });
    expect(await there("stats")).toMatchObject({ runs: 3 });
    expect(await there("doctor")).toEqual({ problems: [] });
    expect(await there("prune --yes")).toMatchObject({ removed: ["b"] });
    expect(await there("rm c --dry-run")).toMatchObject({ removed: ["c"] });
    expect((await there("ls")).map(({ runId }) => runId)).toEqual(["c", "a"]);
    expect(await ids()).toEqual(["a", "b", "c"]);
  });

  test("a pool's runs are found, woken, retried, cancelled and archived there", async () => {
    const { store, run, ids } = await aProject();
    await store.enqueue({ runId: "job", flowName: "flow", note: "Needle" });
    await (await store.claimNext()).suspend({ message: "go", add: { usd: 0.5 } });
    const env = { RUNSTORE_URL: url, RUNSTORE_SCHEMA: newSchema() };
    const there = async (line) => JSON.parse((await run(`${line} --json`, { env })).stdout);
    expect(await there(`copy .. ${url} --move`)).toMatchObject({ moved: ["job"] });
    expect(await there("search needle --status waiting")).toMatchObject([{ path: "note" }]);
    expect(await there("send job go 1")).toMatchObject({ substatus: "queued" });
    expect(await there("show job")).toMatchObject({ messages: [{ payload: 1 }], workspaces: [] });
    expect(await there("cancel job")).toMatchObject({ cancelled: ["job"] });
    expect(await there("retry job")).toMatchObject({ queued: ["job"] });
    expect(await there("stats")).toMatchObject({ metrics: { usd: 0.5 } });
    expect(await there("stats --by run")).toMatchObject({ groups: [{ parts: [{ kind: "state" }] }] });
    await there("cancel job");
    expect(await there("prune --max-age 1ms --min-keep 0 --archive .. --yes")).toMatchObject({ removed: ["job"] });
    expect([await ids(), await store.listMessages("job")]).toMatchObject([["job"], [{ payload: 1 }]]);
  });

  test("no password is shown, right or wrong", async () => {
    const { run } = await aProject("job");
    const right = await run(`copy ${url} --schema ${newSchema()}`);
    const wrong = await run([
      "ls",
      "--url",
      Object.assign(new URL(url), { username: "nobody", password: "s3cret" }).href,
    ]);
    expect([right.code, wrong.code]).toEqual([0, 6]);
    expect(right.stdout).not.toContain(`:${new URL(url).password || "s3cret"}@`);
    expect(wrong.stderr).not.toContain("s3cret");
  });
});
