import { execFile, execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export function summarise(samples) {
  const sorted = [...samples].sort((a, b) => a - b);
  const at = (share) => sorted[Math.min(sorted.length - 1, Math.floor(share * sorted.length))];
  return { median: at(0.5), p99: at(0.99), mean: sorted.reduce((a, b) => a + b) / sorted.length };
}

/**
 * Times each contender `rounds` times, in milliseconds. They take turns in short bursts and in a rotating order, so
 * that a slow moment of the machine falls on all alike. `prepare` comes before each step and `check` sees each result,
 * both outside the timing.
 */
export async function race(contenders, { rounds, burst = 10, warmUp = Math.ceil(rounds / 5), prepare, check }) {
  const names = Object.keys(contenders);
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let first = 0, turn = 0; first < warmUp + rounds; first += burst, turn++) {
    for (const slot of names.keys()) {
      const name = names[(slot + turn) % names.length];
      for (let step = first; step < Math.min(first + burst, warmUp + rounds); step++) {
        if (prepare) await prepare(step, name);
        const began = performance.now();
        let result = contenders[name](step);
        if (result instanceof Promise) result = await result;
        const tookMs = performance.now() - began;
        if (step >= warmUp) samples[name].push(tookMs);
        await check?.(result, step, name);
      }
    }
  }
  return Object.fromEntries(names.map((name) => [name, summarise(samples[name])]));
}

export const childPath = (name) => fileURLToPath(new URL(`../children/${name}.mjs`, import.meta.url));

/** Runs a script from `children/` and returns the JSON that it prints. */
export async function runChild(name, args, nodeOptions = []) {
  const { stdout } = await promisify(execFile)(process.execPath, [
    ...nodeOptions,
    childPath(name),
    ...args.map(String),
  ]);
  return JSON.parse(stdout);
}

/** Writes out what is waiting in the page cache, so that it does not disturb what is measured next. */
export function settle(dir) {
  if (process.platform === "linux") execFileSync("sync", ["-f", dir]);
}
