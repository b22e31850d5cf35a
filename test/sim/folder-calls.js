// The calls on names. Each gets the calling process, and then the arguments of src/file/sys/calls.ts.
import { refuse } from "./faults.js";

function existing(process, path, follow) {
  const place = process.world.disk.locate(path, process, follow);
  return place.node ? place : refuse("ENOENT");
}

function folderAt(process, path, follow = true) {
  const { node } = existing(process, path, follow);
  if (node.kind !== "folder") refuse("ENOTDIR");
  return node.mode & 0o400 ? node : refuse("EACCES");
}

function isWithin(node, folder) {
  return node === folder || (node.parent !== node && isWithin(node.parent, folder));
}

/** Windows keeps the name of an open file, and of a folder in which anything is open or anyone works. */
function checkUnused({ world }, node, code) {
  if (!world.isWindows) return;
  for (const { cwd, descriptors } of world.living()) {
    const used = [cwd, ...[...descriptors.values()].map((descriptor) => descriptor.node)];
    if (used.some((each) => isWithin(each, node))) refuse(code);
  }
}

const isMountPoint = ({ folder, node }) => node !== undefined && node.mount !== folder.mount;

function lstat(process, path) {
  const node = process.world.disk.find(path, process);
  return node && process.world.disk.statOf(node);
}

export const folderCalls = {
  lstat,
  lstatAll: (process, paths) => paths.map((path) => lstat(process, path)),
  testFiles: (_, paths) => paths.map(() => undefined),
  realpath(process, path) {
    if (existing(process, path, true).node.nlink === 0) refuse("ENOENT");
    return process.world.disk.resolve(path, process, true);
  },
  readdir: (process, path) => [...folderAt(process, path).entries.values()].map(({ name }) => name).sort(),
  readNames(process, listing, count) {
    listing.handle ??= folderCalls.readdir(process, listing.path);
    return listing.handle.splice(0, count);
  },
  subfolders(process, path) {
    const entries = [...folderAt(process, path).entries.values()];
    return entries.flatMap(({ name, node }) => (node.kind === "folder" ? [name] : [])).sort();
  },
  mkdir(process, path, permissions = 0o777) {
    const { disk } = process.world;
    disk.create(disk.locate(path, process), "folder", permissions);
  },
  rmdir(process, path) {
    const place = existing(process, path);
    process.world.disk.checkWritable(place.folder);
    if (place.node.kind !== "folder") refuse("ENOTDIR");
    if (isMountPoint(place)) refuse("EBUSY");
    if (place.node.entries.size > 0) refuse("ENOTEMPTY");
    checkUnused(process, place.node, "EBUSY");
    process.world.disk.bind([place, undefined]);
  },
  unlink(process, path) {
    const place = existing(process, path);
    process.world.disk.checkWritable(place.folder);
    if (place.node.kind === "folder") refuse(process.world.options.platform === "linux" ? "EISDIR" : "EPERM");
    checkUnused(process, place.node, "EBUSY");
    process.world.disk.bind([place, undefined]);
  },
  rename(process, fromPath, toPath) {
    const { disk } = process.world;
    const [from, to] = [disk.locate(fromPath, process), disk.locate(toPath, process)];
    if (from.folder.mount !== to.folder.mount) refuse("EXDEV");
    if (!from.node || to.folder.nlink === 0) refuse("ENOENT");
    const movesFolder = from.node.kind === "folder";
    if (movesFolder && isWithin(to.folder, from.node)) refuse("EINVAL");
    if (to.node?.kind === "folder" && isWithin(from.folder, to.node)) refuse("ENOTEMPTY");
    const respells =
      from.folder === to.folder && from.name !== to.name && disk.keyOf(from.name) === disk.keyOf(to.name);
    if (from.node === to.node && !respells) return movesFolder ? checkUnused(process, from.node, "EBUSY") : undefined;
    disk.checkWritable(from.folder);
    disk.checkWritable(to.folder);
    if (to.node && !respells) {
      if (movesFolder !== (to.node.kind === "folder")) refuse(movesFolder ? "ENOTDIR" : "EISDIR");
      if (isMountPoint(to)) refuse("EBUSY");
      if (to.node.entries?.size > 0) refuse("ENOTEMPTY");
      checkUnused(process, to.node, "EPERM");
    }
    if (isMountPoint(from)) refuse("EBUSY");
    if (movesFolder) checkUnused(process, from.node, "EBUSY");
    disk.bind([from, undefined], [to, from.node]);
  },
  link(process, fromPath, toPath) {
    const { disk, options } = process.world;
    const [{ node }, to] = [existing(process, fromPath), disk.locate(toPath, process)];
    if (to.node) refuse("EEXIST");
    if (to.folder.nlink === 0) refuse("ENOENT");
    if (node.mount !== to.folder.mount) refuse("EXDEV");
    disk.checkWritable(to.folder);
    if (options.noLinks || node.kind === "folder") refuse("EPERM");
    disk.bind([to, node]);
  },
  touch(process, path, timeMs) {
    const { disk } = process.world;
    const { node } = existing(process, path);
    if (disk.readOnly) refuse("EROFS");
    Object.assign(node, { mtimeMs: timeMs, ctimeMs: disk.now() });
  },
  syncFolder: (process, path) => process.world.disk.unsynced.syncFolder(folderAt(process, path)),
  openFolder(process, path) {
    const node = folderAt(process, path, false);
    const { dev, ino } = process.world.disk.statOf(node);
    const folder = { path, fd: undefined, dev: `${dev}`, ino: `${ino}`, born: node.born, mount: `${dev}` };
    if (process.world.options.platform !== "linux") return folder;
    const fd = process.openDescriptor(node, "read", path);
    return { ...folder, path: `/proc/self/fd/${fd}`, fd, mount: `${dev}:${node.mount.id}` };
  },
  unlockFolder(process, path) {
    const { node } = existing(process, path);
    if (node.kind !== "folder") refuse("ENOTDIR");
    if (process.world.disk.readOnly) refuse("EROFS");
    Object.assign(node, { mode: node.mode | 0o700, ctimeMs: process.world.disk.now() });
  },
  // Every simulated name is a string.
  renameOddNames: (process, path) => void folderAt(process, path),
  closeFolder(process, folder) {
    if (folder.fd !== undefined) process.closeDescriptor(folder);
  },
};
