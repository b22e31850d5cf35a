// One job of bench/search.mjs. Prints its time, its peak memory, how much it read and its result.
import fs from "node:fs";
import { openStore } from "../../dist/index.js";
import { FLOWS } from "../lib/data.mjs";

const [job, dir] = process.argv.slice(2);

function read() {
  let count = 0;
  for (const flow of FLOWS) {
    for (const name of fs.readdirSync(`${dir}/${flow}`)) if (fs.readFileSync(`${dir}/${flow}/${name}`).length) count++;
  }
  return count;
}

async function search(text, query) {
  let count = 0;
  for await (const _ of (await openStore(dir, { readOnly: true })).searchRuns(text, query)) count++;
  return count;
}

async function sum(select) {
  let tokens = 0;
  for await (const { metrics } of await select(await openStore(dir, { readOnly: true }))) tokens += metrics.tokens;
  return tokens;
}

const JOBS = {
  read,
  rare: () => search("timeout"),
  filtered: () => search("timeout", { since: 0 }),
  first: () => search("project", { limit: 50 }),
  every: () => search("project"),
  scan: () => sum((store) => store.scanRuns()),
  usage: () => sum((store) => store.getUsage()),
};
const [began, cpuBefore] = [performance.now(), process.cpuUsage()];
const count = await JOBS[job]();
const [ms, { user, system }] = [performance.now() - began, process.cpuUsage(cpuBefore)];
// On Linux `maxRSS` starts from the parent's size.
const status = process.platform === "linux" ? fs.readFileSync("/proc/self/status", "utf8") : "";
const peakKib = Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS);
const io = process.platform === "linux" ? fs.readFileSync("/proc/self/io", "utf8") : "";
const readMb = Number(/rchar: (\d+)/.exec(io)?.[1] ?? 0) / 1e6;
console.log(JSON.stringify({ ms, cpuMs: (user + system) / 1000, peakMb: (peakKib * 1024) / 1e6, readMb, count }));
