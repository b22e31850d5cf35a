// Sorting every name in the store by what it should be, and reporting those that have no place.

import { sep } from "node:path";
import { FLAT, type FlowDir, isFlowDir, isRunId, quote, type RunId, runIdOfKey } from "../../core/index.js";
import { listRoot } from "../context.js";
import { namesIn } from "../fs/index.js";
import { CONTEXTS } from "../interop/index.js";
import { flowPath, INDEX_NAME, META_FOLDER, metaPath, runIdOfFile, SPARE_BIN } from "../layout.js";
import { metaNames, visitAll, visitNames } from "../names.js";
import { outputNameOf, outputsAmong } from "../outputs/folder.js";
import { RATES } from "../queue/groups.js";
import { SCHEDULES } from "../queue/schedules.js";
import { parseResource, RESOURCE_FOLDERS, RESOURCES } from "../resources.js";
import {
  FOLDERS_WITH_TEMPS,
  isRunBin,
  isTransient,
  isTransientBesideRuns,
  uploadsAmong,
} from "../retention/leftovers.js";
import { runIdOfTombstone } from "../retention/tombstone.js";
import { SETTINGS_FOLDER } from "../settings.js";
import { EXCLUSIVE } from "../state/exclusive.js";
import { isKeyHash, KEYS, KEYS_COMPLETE } from "../state/keys.js";
import { ABSENT, type Op, sys, tolerate } from "../sys/index.js";
import { WORKSPACES } from "../workspaces/names.js";
import type { Audit } from "./audit.js";

/** What file managers and version control put into any folder. */
const LITTER = /^(\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.git(ignore|keep|attributes)?|lost\+found)$/;
const TRACE = ".trace.jsonl";
/** Other checks read these, and say what is wrong with them. */
const READ_FILES = ["config.jsonc", "format", "journal", "journal.closing", "journal.closed", "seal"];
const OWN_FILES = ["moves", "sizes", "swept"];
const OWN_FOLDERS = [
  ...RESOURCE_FOLDERS,
  KEYS,
  EXCLUSIVE,
  RATES,
  SCHEDULES,
  SETTINGS_FOLDER,
  SPARE_BIN,
  "holders",
  "trash",
  "damaged",
];

export function* reportStray(audit: Audit, path: string, runId?: RunId): Op<void> {
  const kind = (yield* sys.lstat(path))?.kind;
  // A name that is not UTF-8 cannot be looked up by its string.
  if (!kind && !path.includes("\ufffd")) return;
  const what = kind === "link" ? "is a link, which the store never follows" : "is not what the store keeps there";
  audit.report({ code: "STRAY_FILE", message: `${quote(path)} ${what}; move it out of the store`, path, runId });
}

function* subfoldersOf(audit: Audit, dir: string): Op<Set<string>> {
  const isReal = (yield* listRoot(audit.store)).flowDirs.includes(dir as FlowDir);
  const listing = sys.subfolders(flowPath(audit.store, dir as FlowDir));
  return new Set(isReal ? yield* tolerate([...ABSENT, "EACCES"], listing) : []);
}

export function* checkLayout(audit: Audit): Op<void> {
  const { store, runs, traces, folders } = audit;
  const contexts = yield* subfoldersOf(audit, CONTEXTS);
  const workspaces = yield* subfoldersOf(audit, WORKSPACES);
  const others: (readonly [FlowDir, string])[] = [];
  const denied = yield* visitNames(store, (name, dir) => {
    const isFolder = dir === CONTEXTS ? contexts.has(name) : dir === WORKSPACES && workspaces.has(name);
    const id = runIdOfFile(dir, name);
    const traced = name.endsWith(TRACE) && name.slice(0, -TRACE.length);
    if (isFolder && isRunId(name)) folders.push([dir, name]);
    else if (id !== undefined) runs.set(id, [...(runs.get(id) ?? []), dir]);
    else if (isRunId(traced)) traces.push([dir, traced]);
    else if (!isTransientBesideRuns(name) && !isRunBin(dir) && !LITTER.test(name)) others.push([dir, name]);
  });
  for (const error of denied) audit.reportUnreadable(error);
  const { flowDirs, hasMeta } = yield* listRoot(store);
  const inRoot = new Set<string>([...flowDirs, INDEX_NAME, ...(hasMeta ? [META_FOLDER] : [])]);
  for (const [dir, name] of others) {
    const path = flowPath(store, dir) + sep + name;
    if (dir === FLAT ? inRoot.has(name) : yield* isNewFolderOfRun(dir, name, path)) continue;
    // An empty flow folder may have been removed, and made again, around the listing above.
    if (dir === FLAT && isFlowDir(name) && (yield* sys.lstat(path))?.kind === "folder") continue;
    yield* audit.check(reportStray(audit, path));
  }
}

function* isNewFolderOfRun(dir: FlowDir, name: string, path: string): Op<boolean> {
  return (dir === CONTEXTS || dir === WORKSPACES) && isRunId(name) && (yield* sys.lstat(path))?.kind === "folder";
}

function* expectKind(audit: Audit, path: string, wanted: "file" | "folder" | undefined, runId?: RunId): Op<void> {
  const kind = (yield* sys.lstat(path))?.kind;
  if (wanted === undefined || (kind && kind !== wanted)) yield* reportStray(audit, path, runId);
}

export function* checkOwnLayout(audit: Audit): Op<void> {
  const { store } = audit;
  for (const name of yield* metaNames(store)) {
    if (READ_FILES.includes(name) || isTransient(name) || LITTER.test(name)) continue;
    const isFile = OWN_FILES.includes(name) || runIdOfTombstone(name) !== undefined;
    yield* expectKind(
      audit,
      metaPath(store, name),
      isFile ? "file" : OWN_FOLDERS.includes(name) ? "folder" : undefined,
    );
  }
  for (const folder of RESOURCE_FOLDERS) yield* audit.check(checkKeyed(audit, folder));
  yield* audit.each(yield* metaNames(store, KEYS), function* (name) {
    const isKnown = isKeyHash(name) || name === KEYS_COMPLETE;
    if (isTransient(name) || LITTER.test(name)) return;
    yield* expectKind(audit, metaPath(store, KEYS, name), isKnown ? "file" : undefined);
  });
  yield* audit.check(checkOutputs(audit));
  yield* visitAll(yield* metaNames(store, "damaged"), (name) => {
    const path = metaPath(store, "damaged", name);
    const message = `${quote(path)} was set aside because it could not be used; delete it once you have what you need`;
    if (!LITTER.test(name)) audit.report({ code: "SET_ASIDE", message, path });
  });
}

function* checkKeyed(audit: Audit, folder: string): Op<void> {
  function* check(name: string): Op<void> {
    const { resource, id } = parseResource(folder, name) ?? {};
    if (!resource && (LITTER.test(name) || (isTransient(name) && FOLDERS_WITH_TEMPS.includes(folder)))) return;
    const kind = resource?.kind === "folder" ? "folder" : "file";
    yield* expectKind(audit, metaPath(audit.store, folder, name), id && kind, id);
  }
  yield* audit.each(yield* metaNames(audit.store, folder), check, (name) => parseResource(folder, name)?.id);
}

function* checkOutputs(audit: Audit): Op<void> {
  function* check(key: string): Op<void> {
    const folder = metaPath(audit.store, RESOURCES.outputs.folder, key);
    if (!runIdOfKey(key) || (yield* sys.lstat(folder))?.kind !== "folder") return;
    const names = yield* namesIn(folder);
    const sound = new Set((yield* outputsAmong(folder, names)).map(({ name }) => name));
    audit.uploads.push(...uploadsAmong(key, names));
    for (const name of names) {
      const output = outputNameOf(name);
      if (output === undefined ? isTransient(name) || LITTER.test(name) : sound.has(output)) continue;
      yield* expectKind(audit, folder + sep + name, output === undefined ? undefined : "file", runIdOfKey(key));
    }
  }
  const keys = yield* metaNames(audit.store, RESOURCES.outputs.folder);
  yield* audit.each(keys, check, runIdOfKey);
}
