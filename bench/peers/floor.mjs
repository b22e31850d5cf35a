// The least that a store of JSON files can do: no lock, no index, no check, and it is told where each run lies.
import fs from "node:fs";
import { FLOWS } from "../lib/data.mjs";

export function openFloor(dir) {
  for (const flowName of FLOWS) fs.mkdirSync(`${dir}/${flowName}`, { recursive: true });
  const pathOf = ({ flowName, runId }) => `${dir}/${flowName}/${runId}.json`;
  return {
    save(run) {
      const [path, stamped] = [pathOf(run), { ...run, updatedAt: Date.now() }];
      fs.writeFileSync(`${path}.tmp`, JSON.stringify(stamped, null, 2));
      fs.renameSync(`${path}.tmp`, path);
      return stamped;
    },
    load: (run) => JSON.parse(fs.readFileSync(pathOf(run), "utf8")),
  };
}
