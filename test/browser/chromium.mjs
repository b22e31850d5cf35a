// Starts the machine's own Chromium, for the tests, the benchmark and the screenshot. CHROMIUM names another.
import fs from "node:fs";
import path from "node:path";
import { chromium } from "playwright-core";

const OFFLINE = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-quic",
  "--disable-sync",
  "--no-first-run",
];

export function launchChromium() {
  const onPath = process.env.PATH.split(path.delimiter).map((dir) => path.join(dir, "chromium"));
  const executablePath = process.env.CHROMIUM || onPath.find((file) => fs.existsSync(file));
  if (!executablePath) throw new Error("there is no chromium on PATH; install it, or set CHROMIUM to its path");
  return chromium.launch({ executablePath, args: ["--disable-gpu", ...OFFLINE] });
}
