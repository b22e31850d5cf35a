import type { RunStore } from "../api/types.js";
import { isStoreError, type WaitOptions } from "../core/index.js";
import type { OutputInfo } from "../core/outputs/rules.js";
import type { Part, Route } from "./route.js";

async function hashOf(store: RunStore, runId: string, name: string, wait: WaitOptions): Promise<string> {
  const hash = process.getBuiltinModule("node:crypto").createHash("sha256");
  for await (const piece of await store.openOutput(runId, name, wait)) hash.update(piece);
  return hash.digest("hex");
}

/** Returns whether it wrote. `theirBytes` is the size of the target's output of that name. */
async function copyOutput({ from, to, wait }: Route, runId: string, { name, bytes }: OutputInfo, theirBytes?: number) {
  try {
    // An output can be replaced by one of the same size, and its run shows nothing of it.
    const isThere =
      theirBytes === bytes && (await hashOf(from, runId, name, wait)) === (await hashOf(to, runId, name, wait));
    if (isThere) return false;
    const stream = await from.openOutput(runId, name, wait);
    await to.writeOutput(runId, name, stream, wait).finally(() => stream.destroy());
    return true;
  } catch (error) {
    // Retention can remove an output between the listing and the reading.
    const isGone =
      isStoreError(error, "OUTPUT_NOT_FOUND") &&
      !(await from.listOutputs(runId, wait)).some((each) => each.name === name);
    if (isGone) return false;
    throw error;
  }
}

export const outputsPart: Part = async (route, id) => {
  const { from, to, wait, overwrite } = route;
  const outputs = await from.listOutputs(id, wait);
  if (outputs.length === 0 && !overwrite) return undefined;
  return async (faults) => {
    const theirs = new Map((await to.listOutputs(id, wait)).map(({ name, bytes }) => [name, bytes]));
    const names = new Set(outputs.map(({ name }) => name));
    const extra = overwrite ? [...theirs.keys()].filter((name) => !names.has(name)) : [];
    for (const name of extra) await to.deleteOutput(id, name, wait);
    let wrote = extra.length > 0;
    for (const output of outputs) {
      if (await faults.attempt(copyOutput(route, id, output, theirs.get(output.name)))) wrote = true;
    }
    return wrote;
  };
};
