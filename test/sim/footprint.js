// What a step reads and changes. Two steps commute unless one changes something that the other uses.

export const READ = 1;
/** Adds a name to a folder or takes one away. Two of these commute, but neither does with reading the folder. */
const ALTER = 2;
const WRITE = READ | ALTER;

const NAMING = /^(mkdir|rmdir|link|unlink|rename)$/;
/** A call that is in neither list counts as a write to the files that it names. */
const READING =
  /^(open|close|read|fstat|lstat|lstatAll|realpath|readdir|subfolders|openFolder|closeFolder|fsync|syncFolder|probe|identify|processes|processMark)$/;

/** The name of a steal claim is a hash of an inode and a time, which differ from one schedule to the next. */
const steady = (path) => (path.includes(".steal.") ? path.replace(/\.steal\.\w{16}/, ".steal") : path);
const parentOf = (path) => path.slice(0, path.lastIndexOf("/"));

/** Inodes differ between schedules too, so a file is known by the first name that it was seen under. */
function identify(node, path) {
  node.knownAs ??= path;
  return node.knownAs;
}

export class Footprint {
  #modes = new Map();
  hasChanges = false;

  add(key, mode = WRITE) {
    this.#modes.set(key, mode | (this.#modes.get(key) ?? 0));
  }

  merge(other) {
    for (const [key, mode] of other.#modes) this.add(key, mode);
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
    const paths = name === "lstatAll" ? args[0] : args.filter((arg) => typeof arg === "string" && arg[0] === "/");
    const places = paths.map((path) => placeOf(path, process));
    const open = process.descriptors.get(args[0]?.fd);
    if (open) places.push({ path: steady(open.path), node: open.node });
    else for (const { path } of places) for (let at = path; at !== ""; at = parentOf(at)) this.add(at, READ);
    if (places.length === 0) this.add("processes", name === "signal" ? WRITE : READ);

    const files = places.filter(({ node }) => node).map(({ path, node }) => identify(node, path));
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
      const parent = identify(folder, parentOf(path));
      this.add(path);
      this.add(`stat ${parent}`, ALTER);
      if (name === "mkdir" || places[0].node?.kind === "folder") this.add(`subfolders ${parent}`, ALTER);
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
