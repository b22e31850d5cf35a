// The one decision behind every removal of a workspace or a scratch folder. Pure.
import { sep } from "node:path";
import { quote } from "../model/errors.js";
import { type Refusal, refusal } from "../model/retention.js";
import type { Listing } from "../process/census.js";
import type { Listed } from "../sys/calls.js";

export interface Place {
  readonly path: string;
  readonly realPath: string;
}

export interface Candidate extends Place {
  /** Scratch is for the run's processes wherever they work, so it waits for all of them. */
  readonly needsQuiet?: boolean;
  /** Another run that exists and has this workspace too. */
  readonly sharedWith?: string;
  /** What git says would be lost with it, or why git could not be asked. */
  readonly work?: { readonly reason: "uncommitted" | "unknown"; readonly detail: string };
}

/** What is left of a run's tracked processes. */
export interface Remains {
  readonly alive: readonly number[];
  /** Those that may be alive, or whose working directory could not be read. */
  readonly unreadable: readonly number[];
  /** Set if the run has processes that cannot be looked for at all. */
  readonly lost?: string;
}

export const NO_REMAINS: Remains = { alive: [], unreadable: [] };

const isWithin = (path: string, folder: string): boolean => path === folder || path.startsWith(folder + sep);

export function uses({ places = [] }: Listed, folder: Place): boolean {
  return places.some((place) => isWithin(place, folder.realPath) || isWithin(place, folder.path));
}

/** Undefined means that the folder may go. `force` gives up work and lost records, but never overrules a process. */
export function gate(folder: Candidate, listing: Listing, remains: Remains, force = false): Refusal | undefined {
  const name = quote(folder.path);
  const user = listing.state === "listed" ? listing.processes.find((each) => uses(each, folder)) : undefined;
  if (user) return refusal("in-use", `pid ${user.pid} has its working directory or its executable in ${name}`);
  if (folder.needsQuiet && remains.alive.length > 0) {
    return refusal("in-use", `pid ${remains.alive[0]}, a process of the run, is still alive and may need ${name}`);
  }
  if (folder.sharedWith !== undefined) {
    return refusal("shared", `${name} is shared with the run ${quote(folder.sharedWith)}`);
  }
  if (folder.work && !force) return refusal(folder.work.reason, folder.work.detail);
  const doubt = `it cannot be told whether ${name} is in use`;
  if (listing.state === "failed") return refusal("unknown", `${doubt}: ${listing.cause}`);
  if (remains.unreadable.length > 0) {
    return refusal("unknown", `${doubt}: pid ${remains.unreadable[0]}, a process of the run, cannot be inspected`);
  }
  return remains.lost !== undefined && !force ? refusal("unknown", `${doubt}: ${remains.lost}`) : undefined;
}
