// All the files of a run, as a move sees them. What is in the table of resources is covered without being named here.

import { dirname, sep } from "node:path";
import { digest } from "../../core/data/hash.js";
import { checkNotAborted, type RunId, type WaitOptions } from "../../core/index.js";
import { syncRoot } from "../context.js";
import { traceFolder } from "../events/folder.js";
import { closing, namesIn, openRegular, stampOf, syncFolder, tickMs } from "../fs/index.js";
import { metaPath, tracePath } from "../layout.js";
import { RESOURCES, resourcePath, resourcesWhere } from "../resources.js";
import { withExistingRun } from "../run-locks/existing.js";
import { locate } from "../runs/locate.js";
import type { Store } from "../store.js";
import { type Op, type Stat, sys } from "../sys/index.js";

type Version = readonly [path: string, stat: Stat];

/** No copy carries scratch, and any pass may release it. */
const CARRIED = resourcesWhere((resource) => resource !== RESOURCES.scratch && resource !== RESOURCES.absence);

function* versionsOf(paths: readonly string[]): Op<Version[]> {
  return (yield* sys.lstatAll(paths)).flatMap((stat, slot): Version[] => (stat ? [[paths[slot] as string, stat]] : []));
}

/** The run's files and folders, and what lies directly in those folders. */
function* listVersions(store: Store, id: RunId): Op<Version[]> {
  const { copies } = yield* locate(store, id);
  if (copies.length === 0) return [];
  const own = yield* versionsOf([
    ...copies.map(({ path }) => path),
    tracePath(store, yield* traceFolder(store, id, copies), id),
    ...CARRIED.map((name) => resourcePath(store, name, id)),
  ]);
  const inside: string[] = [];
  for (const [path, { kind }] of own) {
    for (const name of kind === "folder" ? (yield* namesIn(path)).sort() : []) inside.push(path + sep + name);
  }
  return own.concat(yield* versionsOf(inside));
}

const stampOfAll = (versions: readonly Version[]): string =>
  digest(versions.map(([path, stat]) => `${path} ${stampOf(stat)}`).join("\n"));

export function* currentStamp(store: Store, id: RunId): Op<string> {
  return stampOfAll(yield* listVersions(store, id));
}

/** Two writes within one tick of the file system's clock can leave one stamp, so this returns after the tick. */
export function* settledStamp(store: Store, id: RunId, { signal }: WaitOptions): Op<string> {
  const versions = yield* listVersions(store, id);
  const now = yield* sys.realNow();
  const recent = versions.find(([, stat]) => Math.abs(now - stat.ctimeMs) < tickMs(stat));
  if (recent) yield* sys.sleep(tickMs(recent[1]), signal);
  checkNotAborted(signal);
  return stampOfAll(versions);
}

export function flushRun(store: Store, id: RunId, wait: WaitOptions): Op<void> {
  return withExistingRun(store, id, wait, function* () {
    // Windows syncs only what is open for writing.
    const mode = (yield* sys.self()).platform === "win32" ? "update" : "read";
    const folders = new Set<string>();
    for (const [path, { kind }] of yield* listVersions(store, id)) {
      folders.add(dirname(path));
      const opened = kind === "file" ? yield* openRegular(path, mode) : undefined;
      if (opened) yield* closing(opened.file, sys.fsync(opened.file));
    }
    for (const folder of folders.add(metaPath(store))) yield* syncFolder(folder);
    yield* syncRoot(store);
  });
}
