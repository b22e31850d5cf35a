import { dirname } from "node:path";
import { quote, RunStoreError } from "../../core/index.js";
import { ABSENT, failedWith, type Op, succeeds, sys, tolerate } from "../sys/index.js";

/** Some file systems cannot sync a folder at all. Nothing more can be done for durability there. */
export function syncFolder(path: string): Op<void> {
  return tolerate(["EINVAL", "ENOTSUP"], sys.syncFolder(path));
}

/** `mkdir -p`, for paths that the caller chose: links on the way are followed. */
export function* makeFolders(path: string, permissions?: number): Op<void> {
  try {
    yield* tolerate("EEXIST", sys.mkdir(path, permissions));
  } catch (error) {
    if (!failedWith(error, "ENOENT") || dirname(path) === path) throw error;
    yield* makeFolders(dirname(path), permissions);
    yield* tolerate("EEXIST", sys.mkdir(path, permissions));
  }
}

export function notAFolder(path: string): RunStoreError {
  const message = `${quote(path)} should be a folder of the store, but is a link or a file; move it out of the way`;
  return new RunStoreError("UNSAFE_PATH", message, { path });
}

/** Makes one folder inside the store, or checks that what has its name is a real folder. */
export function* ensureFolder(path: string, permissions?: number): Op<void> {
  for (;;) {
    const stat = yield* sys.lstat(path);
    if (stat?.kind === "folder") return;
    if (stat) throw notAFolder(path);
    if (yield* succeeds("EEXIST", sys.mkdir(path, permissions))) return;
  }
}

/** The names in a folder; none if it is not there. */
export function* namesIn(path: string): Op<string[]> {
  return (yield* tolerate(ABSENT, sys.readdir(path))) ?? [];
}
