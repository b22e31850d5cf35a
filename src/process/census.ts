// One listing of the machine's processes, shared by the decisions of a pass for as long as it is fresh.
import type { Listed } from "../sys/calls.js";
import { SysError, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

/** Bounds what the mark cannot tell: another process that changed its working directory. */
const FRESH_MS = 100;

export type Listing =
  | { readonly state: "listed"; readonly processes: readonly Listed[] }
  | { readonly state: "failed"; readonly cause: string }
  /** Windows, which instead refuses to rename a folder that is in use. */
  | { readonly state: "unsupported" };

export function* listProcesses(withPlaces: boolean): Op<Listing> {
  if ((yield* sys.self()).platform === "win32") return { state: "unsupported" };
  try {
    return { state: "listed", processes: yield* sys.processes(withPlaces) };
  } catch (error) {
    if (error instanceof SysError) return { state: "failed", cause: error.message };
    throw error;
  }
}

/** Make one for each pass. It lists nothing until it is asked. */
export class Census {
  private last?: { listing: Listing; mark: string; at: number; withPlaces: boolean };

  *take(withPlaces: boolean): Op<Listing> {
    const { last } = this;
    const mark = yield* tolerate(["ENOENT", "EACCES", "EMFILE", "ENFILE", "ENAMETOOLONG"], sys.processMark());
    const fits = last && last.mark === mark && (last.withPlaces || !withPlaces);
    if (fits && (yield* sys.monotonic()) - last.at < FRESH_MS) return last.listing;
    const listing = yield* listProcesses(withPlaces);
    this.last = mark === undefined ? undefined : { listing, mark, withPlaces, at: yield* sys.monotonic() };
    return listing;
  }
}
