// Which store a command works on, and opening it.
import { homedir } from "node:os";
import { basename, join, resolve } from "node:path";
import { hasCode } from "../admin/errors.js";
import type { Problem, RunStore, StoreOptions } from "../index.js";
import { detachedControlDir, findProjectFlowsDir } from "../taskflow/index.js";
import { Failure, misuse } from "./failure.js";
import { openFolder } from "./folder.js";
import { hidePasswords } from "./passwords.js";
import { interruption, note, noteJson } from "./terminal.js";
import { json } from "./text.js";

export interface Choice {
  dir?: string;
  url?: string;
  schema?: string;
}

/** `name` is for people, and holds no password. */
export type Place = { readonly name: string } & (
  | { readonly dir: string; readonly inProject: boolean }
  | { readonly url: string; readonly schema: string | undefined }
);

/** `look` and `await` write nothing. `await` and `create` accept a store that does not exist yet. */
export type Access = "look" | "await" | "change" | "create";

const MAX_WARNINGS = 20;
/** A library rides out a restart of the server. Someone who has mistyped a port wants to know soon. */
const CONNECT_MS = 10_000;
/** Whatever the orchestrator's limits were, what it stored is copied whole. */
const NO_LIMITS = { maxOutputBytes: 0, maxRunBytes: 0, maxCount: 0 };

export const isUrl = (text: string): boolean => /^postgres(ql)?:\/\//i.test(text.trim());

export function databaseAt(typed: string, schema = process.env.RUNSTORE_SCHEMA || undefined): Place {
  if (!isUrl(typed)) throw misuse("a database's URL must start with postgres:// or postgresql://");
  const url = typed.trim().replace(/^\w+/, (scheme) => scheme.toLowerCase());
  return { url, schema, name: hidePasswords(url) + (schema === undefined ? "" : ` (schema ${schema})`) };
}

/** A control folder is named after a real path, so this sees through links. */
const isSameFolder = (a: string, b: string): boolean => detachedControlDir(a) === detachedControlDir(b);

/** Takes a project, its `.pi` or its `.pi/taskflows` for the runs folder inside. */
export function folderAt(typed: string): Place {
  if (typed === "") throw misuse("the store's folder is empty text");
  // A mistyped address must not become a folder, least of all one with a password for its name.
  if (/^[\w+:-]{2,}:\/|^[\w-]{2,}:[^/\\]*@|\bpassword\s*=/i.test(typed)) {
    throw misuse(
      "that looks like an address, and not a folder",
      "A database is named by --url postgres://user@host/name",
    );
  }
  // No shell expands the tilde in --dir=~/project.
  const dir = resolve(typed.replace(/^~(?=$|[/\\])/, () => homedir()));
  const flows = findProjectFlowsDir(dir);
  const inside = flows && [join(flows, "..", ".."), join(flows, ".."), flows].some((each) => isSameFolder(each, dir));
  const runs = flows && inside && basename(dir) !== "runs" ? join(flows, "runs") : dir;
  return { dir: runs, name: runs, inProject: runs !== dir };
}

export function choosePlace({ dir, url, schema }: Choice): Place {
  const { RUNSTORE_DIR, RUNSTORE_URL } = process.env;
  if (dir === undefined && url === undefined) {
    if (RUNSTORE_DIR && RUNSTORE_URL)
      throw misuse("both RUNSTORE_DIR and RUNSTORE_URL are set", "Choose with --dir or --url.");
    [dir, url] = [RUNSTORE_DIR || undefined, RUNSTORE_URL || undefined];
  }
  if (url !== undefined) return databaseAt(url, schema);
  if (schema !== undefined) throw misuse("--schema belongs to a database, and no --url names one");
  if (dir !== undefined) return folderAt(dir);
  const flows = findProjectFlowsDir(process.cwd());
  if (flows) return folderAt(flows);
  throw new Failure("STORE_NOT_FOUND", `there is no .pi folder in ${json(process.cwd())} or above it`, [
    "Name the store with --dir <folder> or --url <url>.",
  ]);
}

function warnings(asJson: boolean | undefined): (warning: Problem) => void {
  const seen = new Set<string>();
  return (warning) => {
    // Only `prune` and `copy --allow-retention` remove runs by policy, and they say so themselves.
    if (warning.code === "RUN_REMOVED" || seen.size > MAX_WARNINGS || seen.has(warning.message)) return;
    seen.add(warning.message);
    if (asJson) noteJson({ warning });
    else
      note(seen.size > MAX_WARNINGS ? "warning: there are more; see runstore doctor" : `warning: ${warning.message}`);
  };
}

async function openAt(place: Place, options: StoreOptions): Promise<RunStore> {
  if ("dir" in place) return openFolder(place.dir, options);
  const { openPostgresStore } = await import("../postgres/index.js");
  const wait = { signal: interruption.signal, timeoutMs: CONNECT_MS };
  return openPostgresStore(place.url, { ...options, ...wait, schema: place.schema });
}

async function open(place: Place, access: Access, onWarning: (warning: Problem) => void): Promise<RunStore> {
  const options = { readOnly: access === "look" || access === "await", outputs: NO_LIMITS, onWarning };
  try {
    return await openAt(place, { ...options, mustExist: !("dir" in place && place.inProject) });
  } catch (error) {
    if (!hasCode(error, "STORE_NOT_FOUND") || access === "look" || access === "change") throw error;
    return openAt(place, options);
  }
}

export async function withStore<T>(
  place: Place,
  access: Access,
  asJson: boolean | undefined,
  body: (store: RunStore) => Promise<T>,
): Promise<T> {
  const store = await open(place, access, warnings(asJson));
  try {
    return await body(store);
  } finally {
    await store.close();
  }
}
