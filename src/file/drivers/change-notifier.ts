// File events, used only to look sooner than the next poll would. Nothing depends on one arriving.
//
// To start a watch, Linux visits every name that was ever looked up in the folder, which takes 15 ms for 100,000. So a
// folder has one watch, which lasts for as long as the folder does and is wanted.

import fs from "node:fs";
import { basename, dirname, sep } from "node:path";
import { after, type Cancel, monotonic } from "../../core/async/clock.js";
import { POLL_MS } from "../../core/index.js";
import { IS_WINDOWS } from "./native.js";

/** An unused watch is kept this long for the next wait. On Windows it would keep the store from being moved. */
const SPARE_MS = process.platform === "linux" ? 5000 : 0;
/** An unused watch ends after this many events, which by then have cost more than a new watch mostly does. */
const SPARE_EVENTS = 500;
/** Each check wakes the thread pool. Until a folder is seen to be replaced, only polling finds its changes. */
const RECHECK_MS = 4 * POLL_MS;
/** No file has this name. */
const ANY_NAME = "";

const watches = new Map<string, FolderWatch>();

class FolderWatch {
  private readonly listeners = new Map<string, Set<() => void>>();
  private watcher?: fs.FSWatcher;
  /** Tells the watched folder from a later one of its name. */
  private folderId?: string;
  private checkedAt = -Infinity;
  /** Forgotten when the watch on the folder above reports this one's name. */
  private failedAt = -Infinity;
  private cancelClosing?: Cancel;
  private unheardEvents = 0;

  constructor(private readonly path: string) {}

  listen(name: string, notify: () => void, spareMs: number): () => void {
    const { listeners } = this;
    const own = listeners.get(name) ?? new Set();
    listeners.set(name, own.add(notify));
    this.cancelClosing?.();
    this.unheardEvents = 0;
    this.renew();
    return () => {
      if (!own.delete(notify) || own.size > 0) return;
      listeners.delete(name);
      if (spareMs === 0) this.closeIfUnused();
      else if (listeners.size === 0)
        this.cancelClosing = after(spareMs, () => this.closeIfUnused(), { keepsAlive: false });
    };
  }

  /** A watch stays with a folder that is removed or renamed, so a new folder of that name needs a new one. */
  renew(): void {
    const watcher = this.watcher ?? this.start();
    if (!watcher || monotonic() - this.checkedAt < RECHECK_MS) return;
    this.checkedAt = monotonic();
    fs.stat(this.path, (error, stats) => {
      if (watcher !== this.watcher) return;
      const folderId = error ? "none" : `${stats.dev}:${stats.ino}:${stats.birthtimeMs}`;
      this.folderId ??= folderId;
      if (folderId === this.folderId) return;
      this.stop();
      this.start();
      this.deliver(null);
    });
  }

  private start(): fs.FSWatcher | undefined {
    // Most stores have no schedules or limits, and a watch that fails costs as much as a whole poll.
    if (monotonic() - this.failedAt < RECHECK_MS && watches.get(dirname(this.path))?.watcher) return undefined;
    try {
      // On a path with an 8.3 short name, as %TEMP% often has, libuv aborts the process.
      const watched = IS_WINDOWS ? fs.realpathSync.native(this.path) : this.path;
      this.watcher = fs.watch(watched, { persistent: false }, (_, name) => this.deliver(name));
      this.watcher.on("error", () => this.stop());
    } catch {
      // The folder is missing, or the system has run out of watches.
      this.failedAt = monotonic();
    }
    return this.watcher;
  }

  private stop(): void {
    this.watcher?.close();
    [this.watcher, this.folderId, this.checkedAt] = [undefined, undefined, -Infinity];
  }

  private deliver(name: string | null): void {
    // This event reports the removal of the folder itself. The next folder of that name may get its inode.
    if (name === basename(this.path)) {
      this.stop();
      this.start();
    }
    const inner = name === null ? undefined : watches.get(this.path + sep + name);
    if (inner) inner.failedAt = -Infinity;
    const names = name === null ? [...this.listeners.keys()] : [name, ANY_NAME];
    for (const notify of names.flatMap((each) => [...(this.listeners.get(each) ?? [])])) notify();
    if (this.listeners.size === 0 && ++this.unheardEvents > SPARE_EVENTS) this.closeIfUnused();
  }

  closeIfUnused(): void {
    if (this.listeners.size > 0) return;
    this.cancelClosing?.();
    this.stop();
    watches.delete(this.path);
  }
}

function watchOf(folder: string): FolderWatch {
  const watch = watches.get(folder) ?? new FolderWatch(folder);
  watches.set(folder, watch);
  return watch;
}

/** Watches through the folder, since a watch on the file itself falls silent once the file is replaced. */
function watchFile(path: string, notify: () => void): () => void {
  return watchOf(dirname(path)).listen(basename(path), notify, SPARE_MS);
}

export const fileWatching = {
  watchFile,
  closeSpareWatches(): void {
    for (const watch of watches.values()) watch.closeIfUnused();
  },
};

/** Watches some folders and files for one subscriber. Keeps no process alive. */
export class ChangeNotifier {
  private readonly watched = new Map<string, () => void>();
  private closed = false;

  constructor(
    private readonly notify: () => void,
    /** Whether another wait is likely to follow this one. */
    private readonly keepsSpares: boolean,
  ) {}

  /** Call before each poll, with all that is to be watched now. */
  watch(folders: readonly string[], files: readonly string[]): void {
    if (this.closed) return;
    const { watched } = this;
    const places = [
      ...folders.map((path) => [path, ANY_NAME]),
      ...files.map((path) => [dirname(path), basename(path)]),
    ];
    const wanted = new Map(places.map((place) => [place.join("\0"), place as [string, string]]));
    for (const [key, [folder, name]] of wanted) {
      const watch = watchOf(folder);
      if (!watched.has(key)) watched.set(key, watch.listen(name, this.notify, this.keepsSpares ? SPARE_MS : 0));
      else watch.renew();
    }
    for (const [key, stop] of watched) if (!wanted.has(key) && watched.delete(key)) stop();
  }

  close(): void {
    this.closed = true;
    for (const stop of this.watched.values()) stop();
  }
}
