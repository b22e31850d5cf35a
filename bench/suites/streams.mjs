// What small pieces cost from each kind of stream, beyond reading that stream.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { Readable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import { openStore } from "../../dist/index.js";
import { summarise } from "../lib/measure.mjs";

const [PIECES, ROUNDS] = [20_000, 7];
const LINE = `${"x".repeat(39)}\n`;

async function* lines(pause) {
  for (let n = 0; n < PIECES; n++) {
    if (pause) await pause();
    yield LINE;
  }
}

const SOURCES = {
  "an async generator": () => lines(),
  "a Node stream": () => Readable.from(lines()),
  "a web stream": () => ReadableStream.from(lines()),
  "a source with one piece for each turn of the event loop, as a pipe is": () => lines(nextTurn),
};

async function cpuMs(work) {
  const before = process.cpuUsage();
  await work();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000;
}

export async function run({ root, report }) {
  const store = await openStore(fs.mkdtempSync(path.join(root, "store-")));
  await store.saveRun({ runId: "run", flowName: "flow", status: "running" });
  for (const [name, source] of Object.entries(SOURCES)) {
    const extra = [];
    for (let round = 0; round < ROUNDS; round++) {
      const reading = await cpuMs(async () => {
        for await (const piece of source()) assert(piece);
      });
      const storing = await cpuMs(async () => {
        assert.equal((await store.appendOutput("run", "log", source())).bytes, PIECES * LINE.length);
      });
      extra.push(storing - reading);
      await store.deleteOutput("run", "log");
    }
    report.figure(`CPU for a piece of 40 bytes from ${name}`, (summarise(extra).median * 1000) / PIECES, "µs");
  }
  await store.close();
}
