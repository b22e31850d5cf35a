// Anyone may have written the index. Whatever it holds, the store works, and stays inside its own folder.

import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { stampOf } from "../../src/file/fs/read.ts";
import { encodeRecord } from "../../src/file/fs/records.ts";
import { listWholeRuns } from "../../src/taskflow/list.ts";
import { simulate, worlds } from "../sim/index.js";
import { closeStore, countRuns, listRuns, loadRun, recoverRuns, saveRun } from "../sim/operations.js";
import { cases } from "../support/kit.js";
import { client, compact, fill, pick, ROOT, several } from "./store-kit.js";

vi.mock("../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

const OWN = `${ROOT}/.runstore`;
const FILES = [
  `${ROOT}/index.json`,
  `${OWN}/seal`,
  ...["", "", ".closing", ".closed"].map((end) => `${OWN}/journal${end}`),
];
const run = (runId, flowName = "f") => ({ runId, flowName, status: "running", createdAt: 5, updatedAt: 5 });

const id = pick("a", "a", "b", "ghost", "secret", "../secret", "..", "index", "", "x".repeat(300), "a\0");
const dir = pick(
  "f",
  "f",
  "g",
  "",
  "out",
  "..",
  "../../outside",
  "/outside",
  ".runstore",
  "f/..",
  "a\\b",
  "index.json",
);
const oddValue = fc.oneof(pick(null, -1, 1e308, "", "5", [], {}, true), fc.jsonValue({ maxDepth: 1 }));
const FIELDS = ["runId", "relPath", "updatedAt", "createdAt", "flowName", "status", "labels", "pinned", "check", "cwd"];
const entry = fc
  .tuple(id, dir, fc.dictionary(pick(...FIELDS, "__proto__"), oddValue, { maxKeys: 1 }))
  .map(([runId, at, odd]) =>
    JSON.stringify({ runId, updatedAt: 9, ...run(runId), relPath: `${at && `${at}/`}${runId}.json`, ...odd }),
  );
const nonce = pick("n1", "n2");
const record = fc.oneof(
  fc.tuple(nonce, id, dir).map((parts) => [`A ${parts.join(" ")}`]),
  fc
    .tuple(pick("a", "ghost", "secret"), dir, pick("-", "7", "NaN", "-1"), entry)
    .map(([runId, at, log, text]) => [`A n1 ${runId} ${at}`, `S n1 ${log} ${text}`]),
  fc.tuple(nonce, id).map(([once, runId]) => [`A n1 ${runId} f`, `D ${once} ${runId}`]),
  fc.tuple(pick("A", "S", "D", "M", "?"), fc.string()).map((parts) => [parts.join(" ")]),
);
const records = several(record, 1, 4).map((texts) => Buffer.concat(texts.flat().map(encodeRecord)));
const sealFields = fc.oneof(
  fc.dictionary(pick("index", "count", "mark", "boot", "reconciledAt", "folders", "open"), oddValue, { maxKeys: 2 }),
  several(fc.tuple(id, dir), 1, 3).map((open) => ({ open })),
);

const forgery = fc.oneof(
  fc.record({ file: pick(...FILES), content: fc.oneof(fc.uint8Array(), fc.json(), records) }),
  fc.record({ file: pick(...FILES), keep: fc.nat(600), append: fc.oneof(fc.uint8Array({ maxLength: 3 }), records) }),
  fc.record({ file: pick(...FILES), become: pick("nothing", "folder", "fifo", "link", "dangling link", "hard link") }),
  fc.record({ file: pick(`${OWN}/journal`), append: records }),
  fc.record({ file: pick(FILES[0]), content: several(entry, 0, 6).map((lines) => `[\n${lines.join(",\n")}\n]\n`) }),
  fc.record({ seal: sealFields }),
);

function forge({ disk }, { file, content, keep, append, become, seal }, resealed) {
  const old = disk.find(file ?? `${OWN}/seal`)?.data ?? Buffer.alloc(0);
  if (seal) disk.put(`${OWN}/seal`, { ...resealed(), ...seal });
  else if (content !== undefined) disk.put(file, content);
  else if (append) disk.put(file, Buffer.concat([old.subarray(0, keep), append]));
  else disk.remove(file);
  if (become === "folder") disk.put(`${file}/inner`, "");
  if (become === "fifo") disk.fifo(file);
  if (become === "link") disk.symlink("/outside/secret.json", file);
  if (become === "dangling link") disk.symlink("/outside/new", file);
  if (become === "hard link") disk.bind([disk.locate(file), disk.find("/outside/secret.json")]);
}

/** Fails the case at a call whose path leads out of the store, through a link or otherwise. */
function confine(world) {
  world.intercept((call, task, perform) => {
    const follows = ["readdir", "subfolders", "syncFolder"].includes(call.name);
    for (const path of call.args.flat().filter((arg) => typeof arg === "string" && arg.includes("/"))) {
      const isInside = !path.includes("\0") && !path.includes("/..") && path.startsWith(ROOT);
      if (!isInside || (path.startsWith(`${ROOT}/out`) && (follows || path !== `${ROOT}/out`))) {
        throw new Error(`${task.name} left the store: ${call.name} ${path}`);
      }
    }
    return perform();
  });
}

test("no content of the index or the journal makes the store throw, hang or touch a path outside", () => {
  const forgeries = several(forgery, 1, 3);
  const facts = fc.record({ large: pick(false, true), sealed: pick(false, true), kind: pick("async", "drop-in") });
  const property = fc.property(worlds(), facts, forgeries, (options, { large, sealed, kind }, changes) =>
    simulate({ ...options, maxSteps: 20_000 }, (world) => {
      const { disk } = world;
      const secret = disk.put("/outside/secret.json", run("secret")).data;
      disk.symlink("/outside", `${ROOT}/out`);
      if (large) fill(world);
      const veteran = client(world, kind, { durable: false });
      veteran.process.run(saveRun(veteran.store, run("a")));
      veteran.process.run(compact(veteran.store));
      const seal = JSON.parse(disk.text(`${OWN}/seal`));
      const resealed = () => ({ ...seal, index: stampOf(disk.find(FILES[0]) && disk.statOf(disk.find(FILES[0]))) });
      for (const change of changes) forge(world, change, resealed);
      // A forger who can read the seal's format can make the forgery pass for ours.
      if (sealed && !changes.some((change) => change.seal)) disk.put(`${OWN}/seal`, resealed());

      confine(world);
      for (const { process, store } of [client(world, kind, { durable: false }), veteran]) {
        process.run(listRuns(store, { limit: 2 }));
        process.run(countRuns(store, { labels: { any: "one" } }));
        for (const whole of process.run(listWholeRuns(store, 20))) {
          expect(process.run(loadRun(store, whole.runId))).toEqual(whole);
        }
        process.run(recoverRuns(store));
        process.run(saveRun(store, run("b", "g")));
        expect(process.run(listRuns(store, { limit: 0 })).runs.map(({ runId }) => runId)).toContain("b");
        expect(process.run(loadRun(store, "a")).runId).toBe("a");
        process.run(closeStore(store));
      }
      expect([disk.tree("/outside"), disk.find("/outside/secret.json").data]).toEqual([
        ["/outside/secret.json"],
        secret,
      ]);
      expect(world.openDescriptors()).toEqual([]);
    }),
  );
  fc.assert(property, cases(100));
});
