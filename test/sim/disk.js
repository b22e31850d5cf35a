// The tree of inodes, and how a path leads to one. The calls on it are in file-calls.js and folder-calls.js.
import { basename, dirname } from "node:path/posix";
import { refuse } from "./faults.js";
import { Unsynced } from "./unsynced.js";

const EMPTY = Buffer.alloc(0);
const PINNED = /^\/proc\/self\/fd\/(\d+)(.*)$/s;
const MAX_LINKS_FOLLOWED = 40;

const splits = new Map();

/** Splitting a path and hashing its fresh names would cost more than the rest of a call. */
function namesOf(path) {
  if (splits.size > 2000) splits.clear();
  if (!splits.has(path)) splits.set(path, path.split("/"));
  return splits.get(path);
}

export class Disk {
  unsynced = new Unsynced();
  /** Every change answers EROFS while this is set. */
  readOnly = false;
  #freeInodes = [];
  #lastInode = 1;
  #lastMount = 1;
  #births = 0;

  constructor(options, now) {
    this.options = options;
    this.now = options.tickMs ? () => Math.floor(now() / options.tickMs) * options.tickMs : now;
    this.root = this.newNode("folder", 0o755, { id: 1, dev: 1 });
    this.root.parent = this.root;
    this.root.nlink = 1;
    this.root.origin = "";
  }

  /** `kind` is that of `Stat`; "other" is a FIFO. The inode freed last is used first, as on ext4. */
  newNode(kind, mode, mount) {
    const ino = this.#freeInodes.pop() ?? ++this.#lastInode;
    const time = this.now();
    const entries = kind === "folder" ? new Map() : undefined;
    const born = kind === "folder" ? `${++this.#births}` : undefined;
    return { kind, ino, born, mode, mount, nlink: 0, opened: 0, data: EMPTY, mtimeMs: time, ctimeMs: time, entries };
  }

  freeIfUnused(node) {
    if (node.nlink === 0 && node.opened === 0) this.#freeInodes.push(node.ino);
  }

  keyOf(name) {
    return this.options.caseBlind ? name.toLowerCase() : name;
  }

  /** The place that a path names: its `folder`, its `name` there, and the `node` that has the name, if any. */
  locate(path, process, follow = false) {
    const pinned = path.startsWith("/proc/") && PINNED.exec(path);
    if (!pinned) {
      if (path[0] !== "/") throw new Error(`the simulator takes absolute paths only, not ${path}`);
      return this.#walk(this.root, path, follow, { links: 0 });
    }
    const start = process?.descriptors.get(Number(pinned[1]))?.node ?? refuse("ENOENT");
    if (pinned[2] !== "" || follow) return this.#walk(start, pinned[2], follow, { links: 0 });
    return { folder: start, name: ".", node: { ...start, kind: "link", target: "." } };
  }

  #walk(start, path, follow, followed) {
    let place = { folder: start, name: ".", node: start };
    const names = namesOf(path);
    for (let index = 0; index < names.length; index++) {
      const name = names[index];
      if (name === "") continue;
      const folder = place.node ?? refuse("ENOENT");
      if (folder.kind !== "folder") refuse("ENOTDIR");
      if (name.length > 85 && Buffer.byteLength(name) > 255) refuse("ENAMETOOLONG");
      const node = name === "." ? folder : name === ".." ? folder.parent : folder.entries.get(this.keyOf(name))?.node;
      place = { folder, name, node };
      if (node?.kind === "link" && (follow || index < names.length - 1)) {
        if (++followed.links > MAX_LINKS_FOLLOWED) refuse("ELOOP");
        place = this.#walk(node.target[0] === "/" ? this.root : folder, node.target, true, followed);
      }
    }
    return place;
  }

  pathOf(folder) {
    return folder === this.root ? "" : `${this.pathOf(folder.parent)}/${folder.name}`;
  }

  /** Where a path really leads, with links and pinned folders resolved. Its last name need not exist. */
  resolve(path, process, follow = false) {
    const { folder, name, node } = this.locate(path, process, follow);
    if (node?.kind === "folder") return this.pathOf(node) || "/";
    return `${this.pathOf(folder)}/${folder.entries.get(this.keyOf(name))?.name ?? name}`;
  }

  checkWritable(node) {
    if (this.readOnly) refuse("EROFS");
    if (!(node.mode & 0o200)) refuse("EACCES");
  }

  /** Gives names to nodes, or takes them away, in one step: `[place, node or undefined]` for each. */
  bind(...bindings) {
    const time = this.now();
    const effects = bindings.map(([{ folder, name }, node]) => {
      const key = this.keyOf(name);
      const effect = { folder, key, before: folder.entries.get(key), after: node && { name, node } };
      if (node) folder.entries.set(key, effect.after);
      else folder.entries.delete(key);
      folder.mtimeMs = folder.ctimeMs = time;
      if (node) node.origin ??= `${folder.origin}/${key}`;
      if (node) Object.assign(node, { nlink: node.nlink + 1, ctimeMs: time, parent: folder, name });
      return effect;
    });
    for (const { before } of effects) {
      if (!before) continue;
      before.node.nlink--;
      before.node.ctimeMs = time;
      this.freeIfUnused(before.node);
    }
    this.unsynced.named(effects);
  }

  create(place, kind, mode) {
    if (place.node) refuse("EEXIST");
    if (place.folder.nlink === 0) refuse("ENOENT");
    this.checkWritable(place.folder);
    const node = this.newNode(kind, mode & ~0o022, place.folder.mount);
    this.bind([place, node]);
    return node;
  }

  statOf({ kind, mount, ino, nlink, mode, data, target, mtimeMs, ctimeMs }) {
    const size = target?.length ?? data.length;
    return {
      kind,
      dev: mount.dev,
      ino: this.options.zeroInodes ? 0 : ino,
      nlink,
      mode,
      uid: 1000,
      size,
      mtimeMs,
      ctimeMs,
    };
  }

  // What follows is for tests: it acts at once, outside any schedule, and what it makes is durable.

  copyFrom(other) {
    const copies = new Map();
    const copyOf = (node) => {
      if (copies.has(node)) return copies.get(node);
      const copy = { ...node };
      copies.set(node, copy);
      copy.parent = copyOf(node.parent);
      if (!node.entries) return copy;
      copy.entries = new Map();
      for (const [key, entry] of node.entries) copy.entries.set(key, { name: entry.name, node: copyOf(entry.node) });
      return copy;
    };
    this.root = copyOf(other.root);
    this.#freeInodes = [...other.#freeInodes];
    [this.#lastInode, this.#lastMount, this.#births] = [other.#lastInode, other.#lastMount, other.#births];
  }

  /** The node with this name, without following a link at the end. */
  find(path, process) {
    try {
      return this.locate(path, process).node;
    } catch (error) {
      if (["ENOENT", "ENOTDIR", "ELOOP"].includes(error.code)) return undefined;
      throw error;
    }
  }

  folder(path) {
    return this.find(path) ? this.locate(path, undefined, true).node : this.#plant(path, "folder", 0o755);
  }

  #plant(path, kind, mode) {
    const folder = this.folder(dirname(path));
    const node = this.newNode(kind, mode, folder.mount);
    this.bind([{ folder, name: basename(path) }, node]);
    this.unsynced.forceLast();
    return node;
  }

  /** Replaces whatever has the name. Text and bytes are written as they are, anything else as indented JSON. */
  put(path, content) {
    const raw = typeof content === "string" || content instanceof Uint8Array;
    const data = Buffer.from(raw ? content : JSON.stringify(content, null, 2));
    return Object.assign(this.#plant(path, "file", 0o644), { data });
  }

  symlink(target, path) {
    return Object.assign(this.#plant(path, "link", 0o777), { target });
  }

  fifo(path) {
    return this.#plant(path, "other", 0o644);
  }

  /** Mounts an empty file system. A bind mount has the device number of the one around it. */
  mount(path, { bind = false } = {}) {
    const node = this.#plant(path, "folder", 0o755);
    node.mount = { id: ++this.#lastMount, dev: bind ? node.mount.dev : this.#lastMount };
    return node;
  }

  remove(path) {
    if (!this.find(path)) return;
    this.bind([this.locate(path), undefined]);
    this.unsynced.forceLast();
  }

  text(path) {
    return this.find(path)?.data.toString();
  }

  /** The paths of everything below a folder, sorted. */
  tree(path) {
    const below = [...(this.find(path)?.entries?.values() ?? [])].map(({ name }) => `${path}/${name}`);
    return below.sort().flatMap((child) => [child, ...this.tree(child)]);
  }
}
