// The one decision behind every removal of a workspace or a scratch folder. Pure.

import { sep } from "node:path";
import { quote } from "../../core/index.js";
import { type Refusal, refusal } from "../../core/retention/refusals.js";
import { cannotList, type ProcessListing } from "../process/listing.js";
import type { ProcessInfo } from "../sys/index.js";

export interface FolderPaths {
  readonly path: string;
  readonly realPath: string;
}

export interface Candidate extends FolderPaths {
  /** Scratch is for the run's processes wherever they work, so it waits for all of them. */
  readonly needsQuiet?: boolean;
  /** It holds nobody's work, so it may go even where processes cannot be listed. */
  readonly needsNoListing?: boolean;
  /** Whether a living process is checking it out. */
  readonly isBeingMade?: boolean;
  /** Another run that exists and has this workspace too. */
  readonly sharedWith?: string;
  /** What git says would be lost with it, or why git could not be asked. */
  readonly work?: { readonly reason: "uncommitted" | "unknown"; readonly detail: string };
}

/** What is left of a run's tracked processes. */
export interface LiveProcesses {
  readonly alive: readonly number[];
  /** Those that may be alive, or whose working directory could not be read. */
  readonly unreadable: readonly number[];
  /** Set if the run has processes that cannot be looked for at all. */
  readonly lost?: string;
}

export const NO_PROCESSES: LiveProcesses = { alive: [], unreadable: [] };

const isWithin = (path: string, folder: string): boolean => path === folder || path.startsWith(folder + sep);

export function uses({ paths = [] }: ProcessInfo, folder: FolderPaths): boolean {
  return paths.some((place) => isWithin(place, folder.realPath) || isWithin(place, folder.path));
}

/** Undefined means that the folder may go. `force` gives up work and lost records, but overrules no listed process. */
export function canRemove(
  folder: Candidate,
  listing: ProcessListing,
  processes: LiveProcesses,
  force = false,
): Refusal | undefined {
  const name = quote(folder.path);
  const user = listing.state === "listed" ? listing.processes.find((each) => uses(each, folder)) : undefined;
  if (user) return refusal("in-use", `pid ${user.pid} has its working directory or its executable in ${name}`);
  if (folder.isBeingMade) return refusal("in-use", `${name} is being checked out`);
  const stillAlive = (pid?: number) =>
    refusal("in-use", `pid ${pid}, a process of the run, is still alive and may need ${name}`);
  if (folder.needsQuiet && processes.alive.length > 0) return stillAlive(processes.alive[0]);
  if (folder.sharedWith !== undefined) {
    return refusal("shared", `${name} is shared with the run ${quote(folder.sharedWith)}`);
  }
  if (folder.work && !force) return refusal(folder.work.reason, folder.work.detail);
  const doubt = `it cannot be told whether ${name} is in use`;
  // Where processes can never be listed, waiting would not help.
  if (force && cannotList(listing)) return undefined;
  if (listing.state === "failed" && (listing.mayPass || !folder.needsNoListing)) {
    return refusal("unknown", `${doubt}: ${listing.cause}`);
  }
  if (listing.state === "unsupported" && processes.unreadable.length > 0) {
    return stillAlive(processes.unreadable[0]);
  }
  if (processes.unreadable.length > 0) {
    return refusal("unknown", `${doubt}: pid ${processes.unreadable[0]}, a process of the run, cannot be inspected`);
  }
  return processes.lost !== undefined && !force ? refusal("unknown", `${doubt}: ${processes.lost}`) : undefined;
}
