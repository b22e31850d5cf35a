// Finding definitions by the name inside them. Of two files with one name, the one that a save would write wins.

import { join } from "node:path";
import { quote } from "../../core/index.js";
import { namesIn } from "../../file/fs/index.js";
import type { Op } from "../../file/sys/index.js";
import { type FlowFolder, flowPaths, isFlowFile, isFlowName, type Scope } from "./names.js";
import { diagnosed, type Loaded, type LoadFailure, missing, readObject, unparseable } from "./read.js";

export interface Flow {
  name: string;
  scope: Scope;
  filePath: string;
  def: Record<string, unknown>;
}

/** Told of each file or folder that was passed over because it is broken. */
export type Skipped = (failure: LoadFailure) => void;

function* readFlow(filePath: string, scope: Scope): Op<Loaded<Flow>> {
  const read = yield* diagnosed(filePath, readObject(filePath));
  if (!read.ok) return read;
  const def = read.value;
  if (!isFlowName(def.name))
    return unparseable(filePath, 'the required field "name" is missing, blank or not a string');
  return { ok: true, value: { name: def.name, scope, filePath, def } };
}

function* flowsIn(folder: FlowFolder, skipped: Skipped): Op<Loaded<Map<string, Flow>>> {
  const flows = new Map<string, Flow>();
  const rank = ({ name, filePath }: Flow): number => flowPaths(folder, name).reverse().indexOf(filePath);
  for (const file of (yield* namesIn(folder.path)).filter(isFlowFile).sort()) {
    const read = yield* readFlow(join(folder.path, file), folder.scope);
    if (read.ok) {
      const { name } = read.value;
      const rival = flows.get(name);
      if (!rival || rank(read.value) >= rank(rival)) flows.set(name, read.value);
    } else if (read.reason === "unparseable") skipped(read);
  }
  return { ok: true, value: flows };
}

/** `folders` come in order of precedence. */
export function* listFlows(folders: readonly FlowFolder[], skipped: Skipped): Op<Flow[]> {
  const flows = new Map<string, Flow>();
  for (const folder of folders.toReversed()) {
    const found = yield* diagnosed(folder.path, flowsIn(folder, skipped));
    if (found.ok) for (const [name, flow] of found.value) flows.set(name, flow);
    else skipped(found);
  }
  return [...flows.values()].sort((a, b) => a.name.localeCompare(b.name));
}

/** What is in the files that a save of `name` may write. They may hold other flows. */
function* readHomes(folder: FlowFolder, name: string): Op<Loaded<Flow>[]> {
  const homes: Loaded<Flow>[] = [];
  for (const path of flowPaths(folder, name)) {
    const home = yield* readFlow(path, folder.scope);
    if (home.ok && home.value.name === name) return [home];
    homes.push(home);
  }
  return homes;
}

/** Stops at a broken file where the flow should be, so that a namesake is not run in its place. */
export function* diagnoseFlow(folders: readonly FlowFolder[], name: string, skipped: Skipped): Op<Loaded<Flow>> {
  let detail = "no saved flow has that name";
  for (const folder of folders) {
    const homes = yield* readHomes(folder, name);
    const own = homes.findLast((home) => (home.ok ? home.value.name === name : home.reason === "unparseable"));
    if (own) return own;
    const all = yield* diagnosed(folder.path, flowsIn(folder, skipped));
    if (!all.ok) return all;
    const flow = all.value.get(name);
    if (flow) return { ok: true, value: flow };
    const [home] = homes;
    if (home?.ok) detail += `; the name inside ${quote(home.value.filePath)} is ${quote(home.value.name)}`;
  }
  return missing(name, detail);
}

/** The flow that a listing shows under `name`. */
export function* findFlow(folders: readonly FlowFolder[], name: string, skipped: Skipped): Op<Flow | undefined> {
  const found = yield* diagnoseFlow(folders, name, skipped);
  if (found.ok) return found.value;
  if (found.reason === "missing") return undefined;
  return (yield* listFlows(folders, skipped)).find((flow) => flow.name === name);
}
