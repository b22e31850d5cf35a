// Finding definitions by the name inside them. Of several files with one name, the one that is named after the flow
// wins, since taskflow 0.2.4 saves there. Otherwise the first that is discovered does.

import { basename, dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { quote } from "../../core/index.js";
import { folderIdentity } from "../../file/interop/index.js";
import { ABSENT, type Op, tolerate } from "../../file/sys/index.js";
import type { LoadResult, SavedFlow } from "../types.js";
import { describeLoadFailure } from "../utilities.js";
import { byCodePoint, discover } from "./discover.js";
import { type FlowFolder, flowPaths, isFlowName, type Scope } from "./names.js";
import { diagnosed, type LoadFailure, missing, readObject, unparseable } from "./read.js";

/** Told of each file or folder that was passed over. */
export type Skipped = (warning: { code: string; message: string; path: string }) => void;

interface Contents {
  readonly flows: Map<string, SavedFlow>;
  readonly brokenFiles: LoadFailure[];
  readonly unreadableFolders: LoadFailure[];
}

export function damaged(what: string, failure: LoadFailure): Parameters<Skipped>[0] {
  return { code: "DAMAGED_FLOW", message: describeLoadFailure(failure, what), path: failure.path };
}

function* readDefinition(filePath: string, scope: Scope): Op<LoadResult<SavedFlow>> {
  const identify = () => tolerate(ABSENT, folderIdentity(dirname(filePath)));
  const sourceDirIdentity = yield* identify();
  const read = yield* readObject(filePath);
  if (!read.ok) return read;
  if (!sourceDirIdentity || !isDeepStrictEqual(sourceDirIdentity, yield* identify())) {
    return unparseable(filePath, "its folder changed while it was read");
  }
  const def = read.value;
  if (!isFlowName(def.name))
    return unparseable(filePath, 'the required field "name" is missing, blank or not a string');
  return { ok: true, value: { name: def.name, scope, filePath, def, sourceDirIdentity } };
}

export const readFlow = (filePath: string, scope: Scope): Op<LoadResult<SavedFlow>> =>
  diagnosed(filePath, readDefinition(filePath, scope));

function* contentsOf(folder: FlowFolder, skipped: Skipped): Op<Contents> {
  const { files, unreadableFolders } = yield* discover(folder);
  const flows = new Map<string, SavedFlow>();
  const brokenFiles: LoadFailure[] = [];
  const rank = ({ name, filePath }: SavedFlow): number => flowPaths(folder, name).reverse().indexOf(filePath);
  for (const file of files) {
    const read = yield* readFlow(file, folder.scope);
    if (!read.ok) {
      if (read.reason === "unparseable") brokenFiles.push(read);
      continue;
    }
    const flow = read.value;
    const rival = flows.get(flow.name);
    const [winner, loser] = !rival || rank(flow) > rank(rival) ? [flow, rival] : [rival, flow];
    flows.set(flow.name, winner);
    if (!loser) continue;
    const message = `the flow ${quote(flow.name)} in ${quote(loser.filePath)} is hidden by ${quote(winner.filePath)}`;
    skipped({ code: "NAME_CONFLICT", message, path: loser.filePath });
  }
  for (const failure of [...brokenFiles, ...unreadableFolders]) skipped(damaged("A saved flow", failure));
  return { flows, brokenFiles, unreadableFolders };
}

/** `folders` come in order of precedence. */
export function* listFlows(folders: readonly FlowFolder[], skipped: Skipped): Op<SavedFlow[]> {
  const flows = new Map<string, SavedFlow>();
  for (const folder of folders.toReversed()) {
    for (const [name, flow] of (yield* contentsOf(folder, skipped)).flows) flows.set(name, flow);
  }
  return [...flows.values()].sort((a, b) => byCodePoint(a.name, b.name));
}

/** What is in the top-level files that are named after `name`, up to the one that holds it. They may hold other flows. */
function* readHomes(folder: FlowFolder, name: string): Op<LoadResult<SavedFlow>[]> {
  const homes: LoadResult<SavedFlow>[] = [];
  for (const path of flowPaths(folder, name)) {
    const home = yield* readFlow(path, folder.scope);
    if (home.ok && home.value.name === name) return [home];
    homes.push(home);
  }
  return homes;
}

/** The flow that a listing shows under `name`. Most are found without reading the others. */
export function* findFlow(folders: readonly FlowFolder[], name: string, skipped: Skipped): Op<SavedFlow | undefined> {
  for (const folder of folders) {
    const [home] = yield* readHomes(folder, name);
    if (home?.ok && home.value.name === name) return home.value;
    const flow = (yield* contentsOf(folder, skipped)).flows.get(name);
    if (flow) return flow;
  }
  return undefined;
}

/** Stops at a project's broken top-level file of that name, so that the user's namesake is not run in its place. */
export function* diagnoseFlow(
  folders: readonly FlowFolder[],
  name: string,
  skipped: Skipped,
): Op<LoadResult<SavedFlow>> {
  let detail = "no saved flow has that name";
  let suspect: LoadFailure | undefined;
  for (const folder of folders) {
    const homes = yield* readHomes(folder, name);
    const [home] = homes;
    if (home?.ok && home.value.name === name) return home;
    const { flows, brokenFiles, unreadableFolders } = yield* contentsOf(folder, skipped);
    const flow = flows.get(name);
    if (flow) return { ok: true, value: flow };
    const brokenHome = homes.findLast((each) => !each.ok && each.reason === "unparseable");
    const brokenTop = brokenHome ?? unreadableFolders.find(({ path }) => path === folder.path);
    if (brokenTop) return brokenTop;
    const fileNames = [`${name}.json`, ...flowPaths(folder, name).map((path) => basename(path))];
    suspect ??= brokenFiles.find(({ path }) => fileNames.includes(basename(path))) ?? unreadableFolders[0];
    if (home?.ok) detail += `; the name inside ${quote(home.value.filePath)} is ${quote(home.value.name)}`;
  }
  return suspect ?? missing(name, detail);
}
