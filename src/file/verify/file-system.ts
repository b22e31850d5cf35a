// Locks and the journal need renames, links and appends that are atomic, and every process to see them at once.

import { quote } from "../../core/index.js";
import { type Context, listRoot } from "../context.js";
import { OTHERS_ALL } from "../create-root.js";
import { fileSystemAt } from "../fs/index.js";
import { type Op, sys } from "../sys/index.js";
import type { Audit } from "./audit.js";

const NETWORK =
  /^(nfs4?|cifs|smb3|smbfs|ncpfs|afs|coda|ceph|lustre|davfs|fuse\.(sshfs|rclone|s3fs|gcsfuse|goofys|glusterfs|ceph-fuse|gvfsd-fuse)|fuse\.(blobfuse2?|mountpoint-s3))$/;
const ACROSS_VM = /^(9p|drvfs|virtiofs|vboxsf|prl_fs|fakeowner|fuse\.(grpcfuse|osxfs|vmhgfs-fuse))$/;
const WITHOUT_JOURNAL = /^(vfat|msdos|exfat)$/;
const SYNCED =
  /[\\/](Dropbox( \([^\\/]*\))?|OneDrive( - [^\\/]*)?|Google Drive|Library\/(Mobile Documents|CloudStorage))[\\/]/;
const UNC = /^\\\\(?![?.]\\[A-Za-z]:)/;

function* whyUnsuitable(realPath: string): Op<string | undefined> {
  const { platform } = yield* sys.self();
  const type = yield* fileSystemAt(realPath);
  const sharing = "where locks and appends may not be atomic";
  if (NETWORK.test(type)) return `on a network file system (${type}), ${sharing}`;
  if (platform === "win32" && UNC.test(realPath)) return `on a network share, ${sharing}`;
  if (ACROSS_VM.test(type)) return `in a folder that is shared with a virtual machine (${type}), ${sharing}`;
  if (WITHOUT_JOURNAL.test(type)) return `on ${type}, which has no private files and can lose a rename to a power cut`;
  return SYNCED.test(realPath) ? "in a folder that a cloud service syncs, which can bring old files back" : undefined;
}

export function* checkFileSystem(audit: Audit): Op<void> {
  yield* warnIfOpen(audit.sweep.store);
  const path = audit.store.root;
  const where = yield* whyUnsuitable(yield* sys.realpath(path));
  if (where === undefined) return;
  const message = `the store ${quote(path)} lies ${where}; move it to a plain local disk`;
  audit.report({ code: "UNSUITABLE_FILE_SYSTEM", message, path });
}

/** Only a warning: the store is sound, and its owner may want it open. */
function* warnIfOpen(store: Context): Op<void> {
  const { root: path } = store;
  const mode = (yield* listRoot(store)).stat?.mode ?? 0;
  if ((mode & OTHERS_ALL) === 0 || (yield* sys.self()).platform === "win32") return;
  const message = `the store ${quote(path)} is open to other users of this machine, who can read its runs; chmod o-rwx closes it`;
  store.warn({ code: "STORE_NOT_PRIVATE", message, path });
}
