import { FLAT, type FlowDir, type RunId } from "../../core/index.js";
import { flowDirOf } from "../../core/runs/run.js";
import { type Context, listRoot } from "../context.js";
import { tracePath } from "../layout.js";
import type { Copy } from "../runs/locate.js";
import { readBest } from "../runs/read.js";
import { type Op, sys } from "../sys/index.js";

/** The folder that has the run's trace, or is to have it. A move that crashed leaves it beside the older copy. */
export function* traceFolder(store: Context, id: RunId, copies: readonly Copy[]): Op<FlowDir> {
  const dirs = copies.map((copy) => copy.dir);
  const first = dirs[0] as FlowDir;
  if (dirs.length === 1 && first !== FLAT) return first;
  const best = yield* readBest(store, id, copies, undefined);
  if (best.state !== "found") return first;
  // Taskflow puts even a flat run's trace in the folder of its flow.
  const named = best.dir === FLAT && typeof best.run.flowName === "string" ? flowDirOf(best.run.flowName) : undefined;
  if (named !== undefined && (yield* listRoot(store)).flowDirs.includes(named)) dirs.push(named);
  for (const dir of [best.dir, ...dirs]) if (yield* sys.lstat(tracePath(store, dir, id))) return dir;
  return best.dir;
}
