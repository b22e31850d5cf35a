// One job of bench/artifacts.mjs, in a process with a small heap. Prints its time, its peak memory and its result.
import fs from "node:fs";
import { Readable } from "node:stream";
import { openStore } from "../../dist/index.js";

const [job, dir] = process.argv.slice(2);
const store = await openStore(dir, { outputs: { maxRunBytes: 0 } });

async function* gibibyte() {
  const piece = Buffer.alloc(64 * 1024, "a line of a build's log, as a pipe delivers it\n");
  for (let sent = 0; sent < 2 ** 30; sent += piece.length) yield Buffer.from(piece);
}

async function read(options) {
  let [count, last] = [0];
  for await (const { event } of store.readEvents("run", options)) [count, last] = [count + 1, event.n];
  return { count, last };
}

const JOBS = {
  idle: () => ({}),
  write: () => store.writeOutput("run", "written", gibibyte()),
  append: () => store.appendOutput("run", "appended", Readable.from(gibibyte())),
  tail: () => read({ tail: 100 }),
  all: () => read({}),
};
const began = performance.now();
const result = await JOBS[job]();
const ms = performance.now() - began;
// On Linux `maxRSS` starts from the parent's size.
const status = process.platform === "linux" ? fs.readFileSync("/proc/self/status", "utf8") : "";
const peakKib = Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS);
console.log(JSON.stringify({ ms, peakMib: peakKib / 1024, result }));
