// The calls on open files. Each gets the calling process, and then the arguments of src/file/sys/calls.ts.
import { dirname } from "node:path";
import { refuse } from "./faults.js";
import { withWrite } from "./unsynced.js";

const isAppending = (mode) => mode === "append" || mode === "extend";

function change({ disk }, node, write) {
  disk.unsynced.wrote(node, write);
  node.data = withWrite(node.data, write);
  node.mtimeMs = node.ctimeMs = disk.now();
}

/** Some of the bytes asked for, now and then, in a world with short reads and writes. */
function granted({ options, roll }, wanted) {
  return options.shortIo && wanted > 1 && roll(8) === 0 ? 1 + roll(wanted - 1) : wanted;
}

export const fileCalls = {
  open(process, path, mode, permissions = 0o666) {
    const { disk } = process.world;
    const place = disk.locate(path, process);
    let { node } = place;
    if (mode === "create" || (mode === "append" && !node)) node = disk.create(place, "file", permissions);
    else if (!node) refuse("ENOENT");
    else if (node.kind === "link") refuse("ELOOP");
    else if (node.kind === "folder" && (mode !== "read" || process.world.isWindows)) refuse("EISDIR");
    else if (!(node.mode & 0o400)) refuse("EACCES");
    else if (mode !== "read") disk.checkWritable(node);
    return { fd: process.openDescriptor(node, mode, path), path };
  },
  close: (process, file) => process.closeDescriptor(file),
  closeLater: (process, file) => process.closeDescriptor(file),
  read(process, file, position, length) {
    const { node, mode } = process.descriptorOf(file);
    if (node.kind === "other") refuse("ESPIPE");
    if (mode === "create") refuse("EBADF");
    if (node.kind === "folder") refuse("EISDIR");
    const bytes = node.data.subarray(position, position + length);
    return Buffer.from(bytes.subarray(0, granted(process.world, bytes.length)));
  },
  write(process, file, data, at) {
    const descriptor = process.descriptorOf(file);
    const { node, mode } = descriptor;
    if (node.kind === "other" && at !== undefined) refuse("ESPIPE");
    if (mode === "read") refuse("EBADF");
    if (node.kind === "other" || data.length === 0) return data.length;
    // A short append means a full disk, which is a fault and not a habit of some file systems.
    const count = isAppending(mode) ? data.length : granted(process.world, data.length);
    const position = isAppending(mode) ? node.data.length : (at ?? descriptor.position);
    change(process.world, node, { position, bytes: Buffer.from(data.subarray(0, count)) });
    if (at === undefined) descriptor.position = position + count;
    return count;
  },
  fsync(process, file) {
    const { node, mode } = process.descriptorOf(file);
    if (node.kind === "other") refuse("EINVAL");
    if (mode === "read" && process.world.isWindows) refuse("EPERM");
    const { disk, isWindows } = process.world;
    disk.unsynced.syncFile(node);
    // NTFS logs names, and flushing a file flushes the log.
    const folder = isWindows && disk.find(dirname(file.path), process);
    if (folder) disk.unsynced.syncFolder(folder);
  },
  fstat: (process, file) => process.world.disk.statOf(process.descriptorOf(file).node),
  fchmod(process, file, permissions) {
    Object.assign(process.descriptorOf(file).node, { mode: permissions, ctimeMs: process.world.disk.now() });
  },
  truncate(process, file, size) {
    const { node, mode } = process.descriptorOf(file);
    if (mode === "read" || node.kind !== "file") refuse("EINVAL");
    if (isAppending(mode) && process.world.isWindows) refuse("EPERM");
    change(process.world, node, { size });
  },
};
