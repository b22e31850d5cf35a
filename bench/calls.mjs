// Counts the system calls that each operation makes on the store's files. It needs Linux and `strace`.
//
//   node bench/calls.mjs [entry point]
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

const FLOWS = 8;
const REPEATS = 20;
const [entry = new URL("../dist/index.js", import.meta.url).href, dir] = process.argv.slice(2);

async function work() {
  const { openStore } = await import(entry);
  const aRun = (runId, flow = 0) => ({
    runId,
    flowName: `flow${flow}`,
    status: "paused",
    createdAt: 1,
    text: "x".repeat(9000),
  });
  for (const durability of ["process", "power"]) {
    const store = await openStore(path.join(dir, durability), { durability });
    for (let flow = 0; flow < FLOWS; flow++) await store.saveRun(aRun(`run${flow}`, flow));
    const stranger = await openStore(store.dir, { durability });
    let made = 0;
    const operations = {
      "Save an existing run": () => store.saveRun(aRun("run0")),
      Load: () => store.loadRun("run0"),
      "Claim and finish": async () => (await store.claimRun("run0")).finish("failed"),
      "Create, claim and finish": async () =>
        (await store.claimRun(`new${made++}`, { create: { flowName: "flow0" } })).finish("completed"),
      "Append an event": () => store.appendEvents("run0", [{ kind: "step" }]),
      "Append to a run that was not read": () => stranger.appendEvents("run0", [{ kind: "step" }]),
    };
    for (const [name, operation] of Object.entries(operations)) {
      // A folder's listing is cached only once its timestamp can no longer hide a change.
      for (let warm = 0; warm < 3; warm++) await operation().then(() => new Promise((done) => setTimeout(done, 30)));
      fs.existsSync(`/begin/${name}, "${durability}"`);
      for (let count = 0; count < REPEATS; count++) await operation();
      fs.existsSync("/end/");
    }
    await Promise.all([store.close(), stranger.close()]);
  }
}

function count() {
  const temp = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "runstore-calls-")));
  const trace = path.join(temp, "trace");
  const command = [process.execPath, import.meta.filename, entry, path.join(temp, "stores")];
  execFileSync("strace", ["-f", "-y", "-s", "0", "-e", "trace=%file,%desc", "-o", trace, ...command], {
    stdio: "inherit",
  });
  const rows = {};
  for (const part of fs.readFileSync(trace, "utf8").split('"/begin/').slice(1)) {
    const lines = part.split('"/end/')[0].split("\n");
    const calls = lines.filter((line) => line.includes(temp) && !line.includes("resumed>"));
    const syncs = calls.filter((line) => /\bf(data)?sync\(/.test(line));
    rows[lines[0].slice(0, lines[0].lastIndexOf('"')).replaceAll("\\", "")] = {
      calls: calls.length / REPEATS,
      syncs: syncs.length / REPEATS,
    };
  }
  console.table(rows);
  fs.rmSync(temp, { recursive: true });
}

if (dir) await work();
else count();
