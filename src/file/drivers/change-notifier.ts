// File events, used only to look sooner than the next poll would. Nothing depends on one arriving.

import fs from "node:fs";
import { basename, dirname } from "node:path";
import { monotonic } from "../../core/async/clock.js";
import { POLL_MS } from "../../core/index.js";
import { IS_WINDOWS } from "./native.js";

/** Calls `notify` when something in the folder changes. Undefined if it cannot be watched. Keeps no process alive. */
function watchFolder(path: string, notify: (name: string | null) => void): (() => void) | undefined {
  try {
    // On a path with an 8.3 short name, as %TEMP% often has, libuv aborts the process.
    const watched = IS_WINDOWS ? fs.realpathSync.native(path) : path;
    const watcher = fs.watch(watched, { persistent: false }, (_, name) => notify(name));
    watcher.on("error", () => watcher.close());
    return () => watcher.close();
  } catch {
    // The folder is missing, or the system has run out of watches.
    return undefined;
  }
}

/** A watch on a folder that was removed stays silent for good, so a newcomer replaces one that is older than this. */
const SHARED_WATCH_MS = 100;

interface SharedWatch {
  readonly listeners: Map<string, Set<() => void>>;
  stop?: () => void;
  madeAt: number;
}

/** One watch a folder, so that an event costs the same however many of its files are watched. */
const sharedWatches = new Map<string, SharedWatch>();

/** Watches through the folder, since a watch on the file itself falls silent once the file is replaced. */
export function watchFile(path: string, notify: () => void): () => void {
  const folder = dirname(path);
  const name = basename(path);
  const shared: SharedWatch = sharedWatches.get(folder) ?? { listeners: new Map(), madeAt: -Infinity };
  const { listeners } = shared;
  const own = listeners.get(name) ?? new Set();
  listeners.set(name, own.add(notify));
  sharedWatches.set(folder, shared);
  if (!shared.stop || monotonic() - shared.madeAt > SHARED_WATCH_MS) {
    const stopEarlier = shared.stop;
    shared.stop = watchFolder(folder, (changed) => {
      const concerned = changed === null ? [...listeners.values()] : [listeners.get(changed) ?? []];
      for (const each of concerned.flatMap((some) => [...some])) each();
    });
    shared.madeAt = monotonic();
    stopEarlier?.();
  }
  return () => {
    if (own.delete(notify) && own.size === 0) listeners.delete(name);
    if (listeners.size > 0 || sharedWatches.get(folder) !== shared) return;
    shared.stop?.();
    sharedWatches.delete(folder);
  };
}

/** Watches some folders and files for one subscriber. */
export class ChangeNotifier {
  private readonly watches = new Map<string, () => void>();
  private renewedAt = 0;
  private closed = false;

  constructor(private readonly notify: () => void) {}

  /** Adds to what is watched. A watch on a folder that was removed stays silent for good, so each poll starts anew. */
  watch(folders: readonly string[], files: readonly string[]): void {
    if (this.closed) return;
    if (monotonic() - this.renewedAt >= POLL_MS) {
      for (const stop of this.watches.values()) stop();
      this.watches.clear();
      this.renewedAt = monotonic();
    }
    for (const folder of folders) {
      const stop = this.watches.get(folder) ?? watchFolder(folder, this.notify);
      if (stop) this.watches.set(folder, stop);
    }
    for (const file of files) if (!this.watches.has(file)) this.watches.set(file, watchFile(file, this.notify));
  }

  close(): void {
    this.closed = true;
    for (const stop of this.watches.values()) stop();
  }
}
