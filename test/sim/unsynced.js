// What a power cut may still take away: writes whose file, and names whose folder, has not been synced since.
// Each change survives or not on its own, so later ones can outlive earlier ones. A rename is one change.

export function withWrite(data, { position, bytes, size }) {
  const result = Buffer.alloc(size ?? Math.max(data.length, position + bytes.length));
  data.copy(result);
  bytes?.copy(result, position);
  return result;
}

function setEntry({ folder, key }, entry) {
  if (entry) folder.entries.set(key, entry);
  else folder.entries.delete(key);
}

export class Unsynced {
  /** Oldest first. Each is a list of effects on names; a rename's are the source's and then the target's. */
  #changes = [];
  #files = new Map();

  named(effects) {
    this.#changes.push(effects);
  }

  /** Call before the write is applied. */
  wrote(node, write) {
    if (!this.#files.has(node)) this.#files.set(node, { synced: node.data, writes: [] });
    this.#files.get(node).writes.push(write);
  }

  syncFile(node) {
    this.#files.delete(node);
  }

  /** A moved file never loses both names, but keeps its old one too unless that folder is synced as well. */
  syncFolder(folder) {
    this.#force((effect, [first, second]) => {
      if (effect.folder === folder || first.folder === folder) return true;
      return second?.folder === folder && second.after.node.kind === "folder";
    });
  }

  forceLast() {
    const last = this.#changes.at(-1);
    this.#force((_, change) => change === last);
  }

  /** Makes effects durable, and with them the earlier effects on the same names. */
  #force(isForced) {
    const forced = [];
    const stays = (effect, change) => {
      if (!isForced(effect, change))
        return !forced.some(({ folder, key }) => folder === effect.folder && key === effect.key);
      forced.push(effect);
      return false;
    };
    this.#changes = this.#changes
      .reverse()
      .map((change) => change.filter((effect) => stays(effect, change)))
      .filter((change) => change.length > 0)
      .reverse();
  }

  /** As the kernel does by itself after a while. */
  syncAll() {
    this.#changes = [];
    this.#files.clear();
  }

  /** `roll` decides how much survives: nothing if it always gives 0. */
  cut(root, roll) {
    const chance = () => {
      const inFour = roll(5);
      return () => roll(4) < inFour;
    };
    const [nameSurvives, writeSurvives] = [chance(), chance()];
    for (const effect of this.#changes.flat().reverse()) setEntry(effect, effect.before);
    for (const change of this.#changes) {
      const [{ folder, key, before }] = change;
      // A folder has one name, so it can only move from where it is.
      const stranded = before?.node.kind === "folder" && folder.entries.get(key)?.node !== before.node;
      if (!stranded && nameSurvives()) for (const effect of change) setEntry(effect, effect.after);
    }
    for (const [node, { synced, writes }] of this.#files) {
      node.data = synced;
      for (const write of writes) {
        if (!writeSurvives()) continue;
        const torn = write.bytes && roll(4) === 0;
        const bytes = torn ? Buffer.from(write.bytes).fill(0, roll(write.bytes.length)) : write.bytes;
        node.data = withWrite(node.data, { ...write, bytes });
      }
    }
    this.syncAll();
    recount(root, new Set());
  }
}

function recount(folder, seen) {
  for (const { name, node } of folder.entries.values()) {
    Object.assign(node, { nlink: seen.has(node) ? node.nlink + 1 : 1, parent: folder, name });
    seen.add(node);
    if (node.entries) recount(node, seen);
  }
}
