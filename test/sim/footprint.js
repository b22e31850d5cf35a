// What a step reads and changes. Two steps commute unless one changes something that the other uses.

export const READ = 1;
/** Adds a name to a folder or takes one away. Two of these commute, but neither does with reading the folder. */
const ALTER = 2;
const WRITE = READ | ALTER;

const NAMING = /^(mkdir|rmdir|link|unlink|rename)$/;
/** A call that is in neither list counts as a write to the files that it names. */
const READING =
  /^(open|close|closeLater|read|fstat|lstat|lstatAll|testFiles|realpath|readdir|subfolders|openFolder|closeFolder|fsync|syncFolder|probe|identify|processes|processStamp)$/;

/** The name of a steal claim is a hash of an inode and a time, which differ from one schedule to the next. */
const steady = (path) => (path.includes(".steal.") ? path.replace(/\.steal\.\w{16}/, ".steal") : path);
const parentOf = (path) => path.slice(0, path.lastIndexOf("/"));

const ways = new Map();

/** A path and its ancestors. */
function wayTo(path) {
  if (ways.size > 2000) ways.clear();
  if (!ways.has(path)) ways.set(path, path === "" ? [] : [path, ...wayTo(parentOf(path))]);
  return ways.get(path);
}

export class Footprint {
  #modes = new Map();
  hasChanges = false;

  add(key, mode = WRITE) {
    this.#modes.set(key, mode | (this.#modes.get(key) ?? 0));
  }

  merge(other) {
    for (const [key, mode] of other.#modes) this.add(key, mode);
    return this;
  }

  conflictsWith(other) {
    for (const [key, mode] of this.#modes) {
      const theirs = other.#modes.get(key);
      if (theirs && (mode | theirs) === WRITE) return true;
    }
    return false;
  }

  /** Performs the call, and adds what it touched. A call that fails has only read. */
  record({ name, args }, process, perform) {
    const { world } = process;
    this.add("disk", READ);
    if (name === "readNames") return this.record({ name: "readdir", args: [args[0].path] }, process, perform);
    const paths = Array.isArray(args[0]) ? args[0] : args.filter((arg) => typeof arg === "string" && arg[0] === "/");
    const places = paths.map((path) => placeOf(path, process));
    const open = process.descriptors.get(args[0]?.fd);
    if (open) places.push({ path: steady(open.path), node: open.node });
    else for (const { path } of places) for (const step of wayTo(path)) this.add(step, READ);
    if (places.length === 0) this.add("processes", name === "signal" ? WRITE : READ);

    // Inodes differ between schedules too, so a file is known by the path at which it was made.
    const files = places.filter(({ node }) => node).map(({ node }) => steady(node.origin));
    for (const file of files) {
      if (name === "read") this.add(`data ${file}`, READ);
      else if (name === "subfolders") this.add(`subfolders ${file}`, READ);
      else if (!/^(open|close|fsync|syncFolder)/.test(name)) this.add(`stat ${file}`, READ);
      // There an open file cannot be renamed or removed.
      else if (world.isWindows) this.add(`stat ${file}`, READ);
    }
    const result = perform();

    const isNaming = NAMING.test(name) || (name === "open" && files.length === 0);
    if (READING.test(name) && !isNaming) return result;
    this.hasChanges = true;
    this.add("clock", READ);
    for (const file of files) {
      this.add(`stat ${file}`);
      if (!isNaming) this.add(`data ${file}`);
    }
    for (const { path, folder } of isNaming ? places : []) {
      this.add(path);
      this.add(`stat ${folder.origin}`, ALTER);
      if (name === "mkdir" || places[0].node?.kind === "folder") this.add(`subfolders ${folder.origin}`, ALTER);
    }
    return result;
  }
}

function placeOf(given, process) {
  const { disk } = process.world;
  try {
    const { folder, name, node } = disk.locate(given, process);
    const path = name === "." ? disk.pathOf(folder) : `${disk.pathOf(folder)}/${name}`;
    return { path: steady(disk.keyOf(path)), folder, node };
  } catch (error) {
    if (!error.code) throw error;
    return { path: steady(disk.keyOf(given)) };
  }
}
