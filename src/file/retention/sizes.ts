// How much room runs take. Walking a workspace is slow, so the size of an ended run's folders is remembered.

import { sep } from "node:path";
import { digest } from "../../core/data/hash.js";
import { checkNotAborted, MIB, quote, type RunId } from "../../core/index.js";
import { DAY_MS } from "../../core/retention/policy.js";
import { type Context, listRoot } from "../context.js";
import {
  decodeRecord,
  encodeRecord,
  namesIn,
  readLines,
  replaceFile,
  stampOf,
  unlessUnmeasurable,
  withFile,
} from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { CONTEXTS } from "../interop/index.js";
import { metaPath, type PathSegments, pathOf, runPath, tracePath } from "../layout.js";
import { visitAll } from "../names.js";
import { foldersOf, RESOURCES, resourcePath, resourcesWhere } from "../resources.js";
import { all, faultOf, type Op, type Stat, type SysError, sys, tolerate } from "../sys/index.js";
import { sizeUnder } from "../trash.js";
import { WORKSPACES } from "../workspaces/names.js";
import { folderSegments } from "./remove-resources.js";

export const SIZED_FILES = resourcesWhere(({ kind, sized }) => kind === "file" && sized);
const BATCH = 64;
const MAX_SIZES_BYTES = 64 * MIB;
const DENIED = ["EACCES", "EPERM", "ELOOP"];

/** From a fingerprint of a run and its folders to their bytes, and when they were measured. */
type Memory = Map<string, readonly [bytes: number, at: number]>;

const sizesPath = (store: Context): string => metaPath(store, "sizes");

/** A change deep inside a folder does not show in its fingerprint, so a size is good for a day. */
function* recall(store: Context, now: number): Op<Memory> {
  const memory: Memory = new Map();
  if (!(yield* listRoot(store)).hasMeta) return memory;
  const reading = withFile(sizesPath(store), function* (file, { size }) {
    for (let offset = 0; size <= MAX_SIZES_BYTES; ) {
      const { lines, next, rest } = yield* readLines(file, offset, size);
      for (const line of [...lines, rest ?? ""]) {
        const [print = "", bytes, at] = decodeRecord(line)?.split(" ") ?? [];
        if (Number(bytes) >= 0 && Math.abs(now - Number(at)) < DAY_MS) memory.set(print, [Number(bytes), Number(at)]);
      }
      if (rest !== undefined) return;
      offset = next;
    }
  });
  yield* tolerate(DENIED, reading);
  return memory;
}

export const bytesOf = (stat: Stat | undefined): number => (stat?.kind === "file" && stat.nlink <= 1 ? stat.size : 0);

/** From this many runs on, listing a folder costs less than asking for each run's name in it. */
const MANY_RUNS = 1024;

/** Most runs have few of the things that a run can have. This rules out the paths that a listing does not show. */
function* presenceTest(store: Context, runs: number): Op<(path: string) => boolean> {
  const listed = new Map<string, Set<string>>();
  const resources = foldersOf(resourcesWhere(({ sized }) => sized)).map((folder) => metaPath(store, folder));
  const folders = [...resources, pathOf(store, [CONTEXTS]), pathOf(store, [WORKSPACES])];
  for (const folder of runs >= MANY_RUNS ? folders : []) {
    const names = yield* tolerate(DENIED, namesIn(folder));
    const lowered = new Set<string>();
    if (!names) continue;
    // A disk may ignore letter case.
    yield* visitAll(names, (name) => lowered.add(name.toLowerCase()));
    listed.set(folder, lowered);
  }
  return (path) => {
    const cut = path.lastIndexOf(sep);
    return listed.get(path.slice(0, cut))?.has(path.slice(cut + 1).toLowerCase()) ?? true;
  };
}

/**
 * The bytes of each run with all that belongs to it. A folder that runs share counts for the first of them. `withWork`
 * collects the runs that have a folder in which someone may work. The size of an `unmeasured` run is too small.
 */
export function* measureRuns(
  store: Context,
  runs: readonly Entry[],
  remember: boolean,
  signal?: AbortSignal,
  withWork?: Set<RunId>,
): Op<{ sizes: number[]; unmeasured: ReadonlyMap<RunId, SysError> }> {
  const now = yield* sys.now();
  const known = yield* recall(store, now);
  const mayExist = yield* presenceTest(store, runs.length);
  const records: Buffer[] = [];
  const counted = new Set<string>();
  const unmeasured = new Map<RunId, SysError>();

  let learnt = false;

  function* measure({ runId, dir, status, updatedAt }: Entry): Op<number> {
    const own = folderSegments(runId).filter(
      (segments) => mayExist(pathOf(store, segments)) && !counted.has(segments.join("/")),
    );
    const files = [runPath(store, dir, runId), tracePath(store, dir, runId)];
    files.push(...SIZED_FILES.map((name) => resourcePath(store, name, runId)).filter(mayExist));
    for (const segments of own) if (segments.length === 2 && segments[1] !== runId) counted.add(segments.join("/"));
    const paths = [...files, ...own.map((segments) => pathOf(store, segments))];
    const note = (fault: SysError): unknown => unmeasured.set(runId, fault);
    const stats =
      (yield* tolerate(DENIED, sys.lstatAll(paths))) ??
      (yield* all(paths.map((path) => unlessUnmeasurable(sys.lstat(path), note))));
    const fileBytes = stats.splice(0, files.length).reduce((sum, stat) => sum + bytesOf(stat), 0);
    const folders: PathSegments[] = own.filter((_, slot) => stats[slot]?.kind === "folder");
    if (folders.length === 0) return fileBytes;
    if (folders.some((segments) => segments[1] !== RESOURCES.outputs.folder)) withWork?.add(runId);
    const print = digest(runId, updatedAt, ...stats.filter(Boolean).map(stampOf)).slice(0, 24);
    const remembered = status === "running" ? undefined : known.get(print);
    let [bytes, at] = remembered ?? [0, now];
    for (const segments of remembered ? [] : folders) bytes += yield* sizeUnder(store, segments, note, signal);
    if (unmeasured.has(runId)) return fileBytes + bytes;
    if (status !== "running") records.push(encodeRecord(`${print} ${bytes} ${at}`));
    learnt ||= status !== "running" && !remembered;
    return fileBytes + bytes;
  }

  const sizes: number[] = [];
  for (let start = 0; start < runs.length; start += BATCH) {
    checkNotAborted(signal);
    sizes.push(...(yield* all(runs.slice(start, start + BATCH).map(measure))));
  }
  // A size that is not remembered is only measured again.
  if (remember && learnt) yield* faultOf(replaceFile(sizesPath(store), Buffer.concat(records)));
  for (const [runId, { message, path }] of [...unmeasured].slice(0, 1)) {
    const others = unmeasured.size > 1 ? ` and ${unmeasured.size - 1} more` : "";
    store.warn({
      code: "UNREADABLE",
      message: `the run ${quote(runId)}${others} could be measured only in part: ${message}`,
      path,
      runId,
    });
  }
  return { sizes, unmeasured };
}
