// A store belongs to whoever owns its folder. What is created in it follows that folder, whatever the creator's umask:
// root hands its files to the owner, and in a folder that is shared with a group, the group gets the owner's rights.
// A store with one user has no entry here, and costs no call.

import { sep } from "node:path";
import { realNow } from "../../core/async/clock.js";
import { errnoOf } from "../../os/errno.js";
import { type File, type Native, type Op, type Stat, sys } from "../sys/index.js";
import { ask, fsFunctions, outlasting } from "./native.js";

export interface Access {
  /** -1 leaves the creator as the owner. */
  readonly uid: number;
  readonly gid: number;
  readonly withGroup: boolean;
}

const GROUP_ALL = 0o070;
const OTHERS_ALL = 0o007;
const SET_GID = 0o2000;

/** By the path of the store's folder. */
const stores = new Map<string, Access>();

/** Under a umask of 002 or 000 every new folder is writable by its group, so that alone shows no wish to share. */
function isShared({ mode, uid, gid = -1 }: Stat, euid: number): boolean {
  if ((mode & GROUP_ALL) !== GROUP_ALL || (euid !== 0 && !process.getgroups?.().includes(gid))) return false;
  return (
    (mode & SET_GID) !== 0 || (mode & OTHERS_ALL) === 0 || (euid !== 0 && (uid !== euid || gid !== process.getegid?.()))
  );
}

export function inheritAccess(root: string, stat: Stat): boolean {
  const euid = process.geteuid?.();
  const withGroup = euid !== undefined && isShared(stat, euid);
  const uid = euid === 0 && stat.uid !== 0 ? stat.uid : -1;
  if (withGroup || uid !== -1) stores.set(root, { uid, gid: stat.gid ?? -1, withGroup });
  else stores.delete(root);
  return withGroup;
}

export function accessTo(path: string): Access | undefined {
  if (stores.size === 0) return undefined;
  for (let end = path.lastIndexOf(sep); end > 0; end = path.lastIndexOf(sep, end - 1)) {
    const access = stores.get(path.slice(0, end));
    if (access) return access;
  }
  return undefined;
}

export const widen = (mode: number, access: Access | undefined): number =>
  access?.withGroup ? mode | ((mode >> 3) & GROUP_ALL) : mode;

const { fchown, fchmod } = fsFunctions(false, "fchown", "fchmod");
/** A container may lack the right, or a mapping for the ids, and some file systems have no owners. */
const CANNOT_CHANGE = ["EPERM", "EINVAL", "ENOTSUP", "ENOSYS"];

function* ifAllowed(change: Native<unknown>): Op<void> {
  try {
    yield* ask(change);
  } catch (error) {
    if (!CANNOT_CHANGE.includes(errnoOf(error) ?? "")) throw error;
  }
}

const NEW_MS = 60_000;

/** Changes only what this process can have just created: a planted link must not make root give a file away. */
export function* grant(file: File, { uid, gid, withGroup }: Access): Op<void> {
  const stat = yield* sys.fstat(file);
  const isFolder = stat.kind === "folder";
  const isNew = isFolder || (stat.kind === "file" && stat.size === 0 && stat.nlink === 1);
  if (!isNew || stat.uid !== process.geteuid?.() || realNow() - stat.ctimeMs > NEW_MS) return;
  if (uid !== -1 || stat.gid !== gid) yield* ifAllowed(fchown([file.fd, uid, gid]));
  const mode = widen(stat.mode, { uid, gid, withGroup }) | (isFolder && withGroup ? SET_GID : 0);
  if (mode !== stat.mode) yield* ifAllowed(fchmod([file.fd, mode]));
}

/** What another user has just created is closed to us until that user's `grant`. */
export const onceGranted = <T>(request: Native<T>): Op<T> => outlasting(["EACCES"], () => ask(request));
