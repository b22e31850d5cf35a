// One listing of the machine's processes, shared by the decisions of a sweep for as long as it is fresh.

import { type Op, OUT_OF_RESOURCES, type ProcessInfo, SysError, sys, tolerate } from "../sys/index.js";

/** Bounds what the stamp cannot tell: another process that changed its working directory. */
const FRESH_MS = 100;

export type ProcessListing =
  | { readonly state: "listed"; readonly processes: readonly ProcessInfo[] }
  | { readonly state: "failed"; readonly cause: string; readonly mayPass: boolean }
  /** Windows, which instead refuses to rename a folder that is in use. */
  | { readonly state: "unsupported" };

/** Whether trying again is no use, as on Windows or in a sandbox that refuses `ps`. */
export const cannotList = (listing: ProcessListing): boolean =>
  listing.state === "unsupported" || (listing.state === "failed" && !listing.mayPass);

export function* listProcesses(withPaths: boolean): Op<ProcessListing> {
  if ((yield* sys.self()).platform === "win32") return { state: "unsupported" };
  try {
    return { state: "listed", processes: yield* sys.processes(withPaths) };
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    return { state: "failed", cause: error.message, mayPass: OUT_OF_RESOURCES.includes(error.code) };
  }
}

/** Make one for each sweep. It lists nothing until it is asked. */
export class ProcessCache {
  private last?: { listing: ProcessListing; stamp: string; at: number; withPaths: boolean };

  *take(withPaths: boolean): Op<ProcessListing> {
    const { last } = this;
    const stamp = yield* tolerate(["ENOENT", "EACCES", "EMFILE", "ENFILE", "ENAMETOOLONG"], sys.processStamp());
    const fits = last && last.stamp === stamp && (last.withPaths || !withPaths);
    if (fits && (yield* sys.monotonic()) - last.at < FRESH_MS) return last.listing;
    const listing = yield* listProcesses(withPaths);
    this.last = stamp === undefined ? undefined : { listing, stamp, withPaths, at: yield* sys.monotonic() };
    return listing;
  }
}
