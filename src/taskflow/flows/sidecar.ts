// A flow's sidecar, `<file>.meta.json`, which holds what taskflow's library knows about it.

import { quote } from "../../core/index.js";
import { rename } from "../../file/fs/index.js";
import { underLock } from "../../file/lock/index.js";
import { isFault, type Op, sys } from "../../file/sys/index.js";
import type { LoadResult, SavedFlow } from "../types.js";
import { encodeObject } from "./encode.js";
import { damaged, findFlow, type Skipped } from "./find.js";
import { type FlowFolder, flowPaths, sidecarNextTo } from "./names.js";
import { diagnosed, missing, readObject } from "./read.js";
import { chooseFile, statReplaceable, type Writing, writeSidecar } from "./save.js";

type Sidecar = Record<string, unknown>;

export function readSidecarNextTo(flowFile: string): Op<LoadResult<Sidecar>> {
  const path = sidecarNextTo(flowFile);
  return diagnosed(path, readObject(path));
}

/** Beside the top-level file that a save of a new flow would write. If that cannot be told, beside the one that no other name leads to. */
export function* sidecarFor(folder: FlowFolder, name: string): Op<string> {
  try {
    return sidecarNextTo(yield* chooseFile(folder, name));
  } catch (error) {
    if (!isFault(error)) throw error;
    return sidecarNextTo(flowPaths(folder, name).at(-1) as string);
  }
}

/** Looks beside the file that holds the flow, and then where a save would put it. */
export function* readSidecar(folders: readonly FlowFolder[], name: string, skipped: Skipped): Op<LoadResult<Sidecar>> {
  for (const folder of folders) {
    const flow = yield* findFlow([folder], name, skipped);
    const beside = flow && (yield* readSidecarNextTo(flow.filePath));
    if (beside && isThere(beside)) return beside;
    const path = yield* sidecarFor(folder, name);
    const byName = yield* diagnosed(path, readObject(path));
    if (isThere(byName)) return byName;
  }
  return missing(name, "the flow has no sidecar");
}

const isThere = (read: LoadResult<unknown>): boolean => read.ok || read.reason !== "missing";

/** Returns the new count. A damaged sidecar is kept under another name, and counting starts again. */
export function countReuse({ filePath }: SavedFlow, writing: Writing, skipped: Skipped): Op<number> {
  const path = sidecarNextTo(filePath);
  return underLock(`${filePath}.lock`, writing.wait, function* (lock) {
    yield* statReplaceable(path);
    const read = yield* readObject(path);
    if (!read.ok && read.reason === "unparseable") {
      const keptAs = `${path}.${(yield* sys.random()).slice(0, 8)}.bad`;
      yield* rename(path, keptAs);
      skipped(damaged("A sidecar", { ...read, detail: `${read.detail}; it is kept as ${quote(keptAs)}` }));
    }
    const now = yield* sys.now();
    const before = read.ok ? read.value : newSidecar(now);
    const counted = Number(before.reuseCount);
    const reuseCount = (Number.isFinite(counted) ? counted : 0) + 1;
    const bytes = encodeObject("the sidecar", { ...before, reuseCount, lastUsedAt: now }, path);
    yield* writeSidecar(lock, path, bytes, writing.durable);
    return reuseCount;
  });
}

function newSidecar(now: number): Sidecar {
  return {
    schemaVersion: 1,
    phaseSignature: "",
    phaseCount: 0,
    agentUsage: [],
    generality: 0,
    reuseCount: 0,
    lastUsedAt: now,
    createdAt: now,
    version: 1,
    embedding: null,
  };
}
