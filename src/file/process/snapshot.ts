// One listing of the machine's processes, shared by the decisions of a pass for as long as it is fresh.

import { type Op, OUT_OF_RESOURCES, type ProcessInfo, SysError, sys, tolerate } from "../sys/index.js";

/** Bounds what the mark cannot tell: another process that changed its working directory. */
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

/** Make one for each pass. It lists nothing until it is asked. */
export class ProcessSnapshot {
  private last?: { listing: ProcessListing; mark: string; at: number; withPaths: boolean };

  *take(withPaths: boolean): Op<ProcessListing> {
    const { last } = this;
    const mark = yield* tolerate(["ENOENT", "EACCES", "EMFILE", "ENFILE", "ENAMETOOLONG"], sys.processMark());
    const fits = last && last.mark === mark && (last.withPaths || !withPaths);
    if (fits && (yield* sys.monotonic()) - last.at < FRESH_MS) return last.listing;
    const listing = yield* listProcesses(withPaths);
    this.last = mark === undefined ? undefined : { listing, mark, withPaths, at: yield* sys.monotonic() };
    return listing;
  }
}
