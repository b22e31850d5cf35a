// The system calls that each operation makes on the store's files. It needs Linux and `strace`.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { childPath } from "../lib/measure.mjs";

const REPEATS = 100;

export function run({ root, report }) {
  const dir = fs.realpathSync(fs.mkdtempSync(path.join(root, "stores-")));
  const trace = path.join(root, "trace");
  const command = [process.execPath, childPath("calls"), dir, REPEATS];
  execFileSync("strace", ["-f", "-y", "-s", "0", "-e", "trace=%file,%desc", "-o", trace, ...command], {
    stdio: "inherit",
  });
  for (const part of fs.readFileSync(trace, "utf8").split('"/begin/').slice(1)) {
    const lines = part.split('"/end/')[0].split("\n");
    const calls = lines.filter((line) => line.includes(dir) && !line.includes("resumed>"));
    const syncs = calls.filter((line) => /\bf(data)?sync\(/.test(line));
    const work = lines[0].slice(0, lines[0].lastIndexOf('"')).replaceAll("\\", "");
    report.figure(`${work} (${syncs.length / REPEATS} syncs)`, calls.length / REPEATS, "calls");
  }
}
