// What is known of each mutant, as a file that only grows, so that a run that is cut short can be resumed.
import fs from "node:fs";

export const RESULTS = ".mutants/results.jsonl";

/** A map from a mutant's key to `{ state, by }`. The state is "unreached", "survived", "killed" or "hung". */
export function readResults() {
  const lines = fs.readFileSync(RESULTS, "utf8").split("\n").filter(Boolean);
  return new Map(lines.map((line) => JSON.parse(line)));
}

export function noteResult(key, state, by) {
  fs.appendFileSync(RESULTS, `${JSON.stringify([key, { state, by }])}\n`);
}

export const isCaught = (result) => result?.state === "killed" || result?.state === "hung";
