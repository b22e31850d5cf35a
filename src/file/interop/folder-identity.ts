import { type Op, sys } from "../sys/index.js";

/** How taskflow tells a folder from another that has taken its name. */
export interface FolderIdentity {
  canonicalPath: string;
  device: string;
  inode: string;
}

/** Undefined if the path leads to something that is no folder. */
export function* folderIdentity(path: string): Op<FolderIdentity | undefined> {
  const canonicalPath = yield* sys.realpath(path);
  const stat = yield* sys.lstat(canonicalPath);
  if (stat?.kind !== "folder") return undefined;
  if (Number.isSafeInteger(stat.dev) && Number.isSafeInteger(stat.ino)) {
    return { canonicalPath, device: String(stat.dev), inode: String(stat.ino) };
  }
  // Only for numbers that `lstat` has rounded: opening needs a descriptor, and the right to read.
  const folder = yield* sys.openFolder(canonicalPath);
  yield* sys.closeFolder(folder);
  return { canonicalPath, device: folder.dev, inode: folder.ino };
}
