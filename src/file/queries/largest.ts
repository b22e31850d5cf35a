// The runs that take the most room, and what takes it.

import { isStoreError, type WaitOptions } from "../../core/index.js";
import type { Selection } from "../../core/runs/query.js";
import { largestFirst, type RunPart, type RunSize } from "../../core/runs/size.js";
import { summaryOf } from "../../core/runs/summary.js";
import { namesIn, withFolder } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { contextSegments } from "../interop/index.js";
import { type PathSegments, runPath, tracePath } from "../layout.js";
import { listOutputs } from "../outputs/outputs.js";
import { resourcePath, resourceSegments } from "../resources.js";
import { bytesOf, measureRuns, SIZED_FILES } from "../retention/sizes.js";
import type { Store } from "../store.js";
import { DENIED, type Op, sys, tolerate } from "../sys/index.js";
import { sizeUnder } from "../trash.js";
import { WORKSPACES, workspaceFolderOf } from "../workspaces/names.js";

export function* getLargestRuns(store: Store, selection: Selection, wait: WaitOptions): Op<RunSize[]> {
  const runs = yield* store.index.select(selection, Infinity, wait);
  const { sizes } = yield* measureRuns(store, runs, false, wait.signal);
  const ranked = runs.map((entry, slot) => ({ entry, bytes: sizes[slot] ?? 0 })).sort((a, b) => b.bytes - a.bytes);
  const largest: RunSize[] = [];
  for (const { entry, bytes } of ranked.slice(0, selection.limit)) {
    try {
      const parts = (yield* tolerate(DENIED, partsOf(store, entry, wait))) ?? [];
      largest.push({ run: summaryOf(entry), bytes, parts: largestFirst(parts) });
    } catch (error) {
      if (!isStoreError(error, "RUN_NOT_FOUND")) throw error;
    }
  }
  return largest;
}

function* partsOf(store: Store, { runId, dir }: Entry, { signal }: WaitOptions): Op<RunPart[]> {
  // `measureRuns` has warned of what cannot be read.
  const sizeOf = (segments: PathSegments) => sizeUnder(store, segments, () => undefined, signal);
  const files = [
    tracePath(store, dir, runId),
    runPath(store, dir, runId),
    ...SIZED_FILES.map((name) => resourcePath(store, name, runId)),
  ];
  const [events = 0, ...state] = (yield* sys.lstatAll(files)).map(bytesOf);
  const parts: RunPart[] = [
    { kind: "state", bytes: state.reduce((a, b) => a + b) },
    { kind: "events", bytes: events },
    { kind: "scratch", bytes: yield* sizeOf(resourceSegments("scratch", runId)) },
  ];
  for (const output of yield* listOutputs(store, runId)) parts.push({ kind: "output", ...output });
  for (const segments of contextSegments(runId)) parts.push({ kind: "context", bytes: yield* sizeOf(segments) });
  const workspaces = [WORKSPACES, workspaceFolderOf(runId)] as const;
  for (const name of (yield* withFolder(store.root, workspaces, (folder) => namesIn(folder.path))) ?? []) {
    parts.push({ kind: "workspace", name, bytes: yield* sizeOf([...workspaces, name]) });
  }
  return parts;
}
