// One job of bench/search.mjs. Prints its time, its peak memory and the number of its results.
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

const JOBS = {
  read,
  rare: () => search("timeout"),
  filtered: () => search("timeout", { since: 0 }),
  first: () => search("project", { limit: 50 }),
  every: () => search("project"),
};
const [began, cpuBefore] = [performance.now(), process.cpuUsage()];
const count = await JOBS[job]();
const [ms, { user, system }] = [performance.now() - began, process.cpuUsage(cpuBefore)];
// On Linux `maxRSS` starts from the parent's size.
const status = process.platform === "linux" ? fs.readFileSync("/proc/self/status", "utf8") : "";
const peakKib = Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS);
console.log(JSON.stringify({ ms, cpuMs: (user + system) / 1000, peakMb: (peakKib * 1024) / 1e6, count }));
