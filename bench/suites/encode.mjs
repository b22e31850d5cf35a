// What checking a value costs beside `JSON.stringify` alone.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { aPhase, aRun } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";

// The package does not export these steps.
const contents = `export * from "./encode.ts"; export * from "./patch.ts";`;
const resolveDir = fileURLToPath(new URL("../../src/core/runs", import.meta.url));
const options = { stdin: { contents, resolveDir }, bundle: true, write: false, format: "esm", platform: "node" };
const [{ text }] = (await build(options)).outputFiles;
const { encodePatch, encodeRun, GIVEN_RUN } = await import(`data:text/javascript,${encodeURIComponent(text)}`);

export async function run({ report }) {
  const rows = Array.from({ length: 2000 }, (_, n) => ({ n, ok: true, [`key${n % 50}`]: "v", at: [n, n + 0.5] }));
  const runs = { "9 KB": aRun(1), "1 MB": aRun(1, 720), "2,000 small objects": { ...aRun(1, 0), rows } };
  for (const [name, run] of Object.entries(runs)) {
    const contenders = {
      runstore: () => encodeRun(run, GIVEN_RUN),
      "JSON alone": () => Buffer.from(JSON.stringify(run, null, 2)),
    };
    report.timed(`Encode a run of ${name}`, await race(contenders, { rounds: name === "9 KB" ? 20_000 : 300 }));
  }
  const patches = {
    "one phase": (n) => ({ phases: { [`phase-${n % 500}`]: aPhase(n) } }),
    "one number": (n) => ({ n }),
  };
  for (const [name, make] of Object.entries(patches)) {
    const made = Array.from({ length: 500 }, (_, n) => make(n));
    const contenders = {
      runstore: (step) => encodePatch(made[step % 500], runs["9 KB"]),
      "JSON alone": (step) => JSON.stringify(made[step % 500]),
    };
    report.timed(`Check, copy and encode a patch of ${name}`, await race(contenders, { rounds: 50_000 }));
  }
}
