// Runs a few lines against the built package in a process of their own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";

const ENTRY = new URL("../../dist/index.js", import.meta.url).href;

/** `body` sees the package as `runstore`, `fs`, the given `input`, and `say(value)`, which reaches `heard`. */
export function startWorker(body, input = {}, options = {}) {
  const source = `
    import fs from "node:fs";
    import * as runstore from ${JSON.stringify(ENTRY)};
    const input = JSON.parse(process.argv[1]);
    const say = (value) => fs.writeSync(1, JSON.stringify(value) + "\\n");
    ${body}`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", source, JSON.stringify(input)], {
    stdio: ["ignore", "pipe", "inherit"],
    ...options,
  });
  const heard = [];
  const lines = createInterface({ input: child.stdout }).on("line", (line) => heard.push(JSON.parse(line)));
  const ended = once(child, "close").then(([code, signal]) => signal ?? code);
  const kill = () => {
    child.kill("SIGKILL");
    return ended;
  };
  onTestFinished(kill);
  return {
    pid: child.pid,
    heard,
    ended,
    kill,
    /** Resolves once the worker has said `count` things. */
    async said(count = 1) {
      const gone = ended.then((how) => new Error(`the worker ended (${how}) after saying ${heard.length} things`));
      while (heard.length < count) {
        const outcome = await Promise.race([once(lines, "line"), gone]);
        if (outcome instanceof Error && heard.length < count) throw outcome;
      }
      return heard[count - 1];
    },
  };
}
