// What a run can have in `.runstore`. This one table drives paths, deletion, orphans, sizes and `verify`.

import { keyOf, type RunId, runIdOfKey } from "../core/index.js";
import { CANCEL_GRACE_MS } from "../core/retention/policy.js";
import type { Context } from "./context.js";
import { META_FOLDER, metaPath, type PathSegments, type Root } from "./layout.js";
import { metaNames, visitAll } from "./names.js";
import type { Op } from "./sys/index.js";

export interface Resource {
  /** The folder in `.runstore` that holds it, under the run's key and `suffix`. */
  readonly folder: string;
  readonly suffix: string;
  /**
   * A `file` goes into the trash with its run, and a `folder` too once no process uses it. A `sidecar` describes the
   * run's folders, and is removed after them.
   */
  readonly kind: "file" | "folder" | "sidecar";
  /** Whether it counts towards the run's size. */
  readonly sized?: true;
  /** How long it may be there without a run. */
  readonly graceMs?: number;
}

/** In the order of their removal. A log without a claim would still count as one, so it goes first. */
const TABLE = {
  cancel: { folder: "cancel", suffix: ".cancel", kind: "file", graceMs: CANCEL_GRACE_MS },
  tree: { folder: "trees", suffix: ".cancel", kind: "file" },
  inbox: { folder: "messages", suffix: ".inbox", kind: "file", sized: true },
  tail: { folder: "live", suffix: ".tail", kind: "file" },
  log: { folder: "live", suffix: ".log", kind: "file", sized: true },
  claim: { folder: "live", suffix: ".claim", kind: "file" },
  outputs: { folder: "outputs", suffix: "", kind: "folder", sized: true },
  scratch: { folder: "scratch", suffix: "", kind: "folder", sized: true },
  tracked: { folder: "tracked", suffix: ".json", kind: "sidecar" },
  spaces: { folder: "spaces", suffix: ".json", kind: "sidecar" },
  absence: { folder: "absent", suffix: "", kind: "file" },
} satisfies Record<string, Resource>;

export type ResourceName = keyof typeof TABLE;
export const RESOURCES: Readonly<Record<ResourceName, Resource>> = TABLE;

/** A sidecar's temp file has a fixed name, so what a crash leaves goes with the next change. */
export const SIDECAR_STAGE = ".new";

export function resourcesWhere(isWanted: (resource: Resource) => unknown): ResourceName[] {
  return (Object.keys(RESOURCES) as ResourceName[]).filter((name) => isWanted(RESOURCES[name]));
}

export const foldersOf = (names: readonly ResourceName[]): string[] => [
  ...new Set(names.map((name) => RESOURCES[name].folder)),
];

export const RESOURCE_FOLDERS = foldersOf(resourcesWhere(() => true));

export function resourceSegments(name: ResourceName, id: RunId): PathSegments {
  const { folder, suffix } = RESOURCES[name];
  return [META_FOLDER, folder, keyOf(id) + suffix];
}

export function resourcePath(at: Root, name: ResourceName, id: RunId): string {
  const { folder, suffix } = RESOURCES[name];
  return metaPath(at, folder, keyOf(id) + suffix);
}

/** What an entry of a folder in `.runstore` is named for. */
export function parseResource(folder: string, entry: string): { resource: Resource; id: RunId } | undefined {
  for (const resource of Object.values(RESOURCES)) {
    const isStage = resource.kind === "sidecar" && entry.endsWith(SIDECAR_STAGE);
    const suffix = resource.suffix + (isStage ? SIDECAR_STAGE : "");
    if (resource.folder !== folder || !entry.endsWith(suffix)) continue;
    const id = runIdOfKey(entry.slice(0, entry.length - suffix.length));
    if (id) return { resource, id };
  }
  return undefined;
}

/** The runs that have any of these resources. */
export function* runsWith(store: Context, ...names: ResourceName[]): Op<RunId[]> {
  const ids = new Set<RunId>();
  for (const folder of foldersOf(names)) {
    yield* visitAll(yield* metaNames(store, folder), (entry) => {
      const found = parseResource(folder, entry);
      if (found && names.some((name) => RESOURCES[name] === found.resource)) ids.add(found.id);
    });
  }
  return [...ids];
}
