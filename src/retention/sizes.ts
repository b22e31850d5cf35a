// How much room runs take. Walking a workspace is slow, so the size of an ended run's folders is remembered.
import { sep } from "node:path";
import { sizeUnder } from "../artifacts/trash.js";
import type { Entry } from "../catalog/entry.js";
import { namesIn } from "../disk/folders.js";
import { readLines } from "../disk/lines.js";
import { stampOf, withFile } from "../disk/read.js";
import { decodeRecord, encodeRecord } from "../disk/records.js";
import { replaceFile } from "../disk/replace.js";
import { checkNotAborted } from "../model/errors.js";
import { digest } from "../model/hash.js";
import { logPath, ownPath, runPath, tracePath } from "../model/layout.js";
import { MIB, SMALL_STORE_RUNS } from "../model/limits.js";
import { DAY_MS } from "../model/retention.js";
import { listRoot, type Site } from "../runs/site.js";
import type { Stat } from "../sys/calls.js";
import { faultOf, tolerate } from "../sys/failure.js";
import { all, type Op, sys } from "../sys/op.js";
import { folderWays, pathOf, type Way } from "./belongings.js";

const BATCH = 64;
const MAX_SIZES_BYTES = 64 * MIB;
const DENIED = ["EACCES", "EPERM", "ELOOP"];

/** From a fingerprint of a run and its folders to their bytes, and when they were measured. */
type Memory = Map<string, readonly [bytes: number, at: number]>;

const sizesPath = (site: Site): string => ownPath(site, "sizes");

/** A change deep inside a folder does not show in its fingerprint, so a size is good for a day. */
function* recall(site: Site, now: number): Op<Memory> {
  const memory: Memory = new Map();
  if (!(yield* listRoot(site)).hasOwn) return memory;
  const reading = withFile(sizesPath(site), function* (file, { size }) {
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

const bytesOf = (stat: Stat | undefined): number => (stat?.kind === "file" && stat.nlink <= 1 ? stat.size : 0);

/**
 * Most runs have no trace, log or folders, and asking for a file that is not there costs more than for one that is. For
 * many runs it pays to list each folder once.
 */
class Listings {
  /** In lower case, for disks that are blind to it. Undefined for a folder that may not be listed. */
  private readonly names = new Map<string, Set<string> | undefined>();

  *lstatAll(paths: readonly string[]): Op<(Stat | undefined)[]> {
    const present: string[] = [];
    for (const path of paths) {
      const cut = path.lastIndexOf(sep);
      const folder = path.slice(0, cut);
      if (!this.names.has(folder)) {
        // Until the listing is in, others ask for each file.
        this.names.set(folder, undefined);
        const names = yield* tolerate(DENIED, namesIn(folder));
        this.names.set(folder, names && new Set(names.map((name) => name.toLowerCase())));
      }
      if (this.names.get(folder)?.has(path.slice(cut + 1).toLowerCase()) !== false) present.push(path);
    }
    const stats = yield* sys.lstatAll(present);
    return paths.map((path) => stats[present.indexOf(path)]);
  }
}

/** The bytes of each run with all that belongs to it. A folder that runs share counts for the first of them. */
export function* measureRuns(
  site: Site,
  runs: readonly Entry[],
  remember: boolean,
  signal?: AbortSignal,
): Op<number[]> {
  const now = yield* sys.now();
  const known = yield* recall(site, now);
  const records: Buffer[] = [];
  const counted = new Set<string>();
  const looker = runs.length > SMALL_STORE_RUNS ? new Listings() : sys;
  let learnt = false;

  function* measure({ runId, dir, status, updatedAt }: Entry): Op<number> {
    const ways = folderWays(runId).filter((way) => !counted.has(way.join("/")));
    const files = [runPath(site, dir, runId), tracePath(site, dir, runId), logPath(site, runId)];
    for (const way of ways) if (way.length === 2 && way[1] !== runId) counted.add(way.join("/"));
    const paths = [...files, ...ways.map((way) => pathOf(site, way))];
    const stats = (yield* tolerate(DENIED, looker.lstatAll(paths))) ?? [];
    const fileBytes = stats.splice(0, files.length).reduce((sum, stat) => sum + bytesOf(stat), 0);
    const folders: Way[] = ways.filter((_, slot) => stats[slot]?.kind === "folder");
    if (folders.length === 0) return fileBytes;
    const print = digest(runId, updatedAt, ...stats.map(stampOf)).slice(0, 24);
    const remembered = status === "running" ? undefined : known.get(print);
    let [bytes, at] = remembered ?? [0, now];
    for (const way of remembered ? [] : folders) bytes += (yield* tolerate(DENIED, sizeUnder(site, way, signal))) ?? 0;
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
  if (remember && learnt) yield* faultOf(replaceFile(sizesPath(site), Buffer.concat(records)));
  return sizes;
}
