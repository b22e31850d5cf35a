// File events, used only to look sooner than the next poll would. Nothing depends on one arriving.
import fs from "node:fs";
import { basename, dirname } from "node:path";

/** Calls `ring` when something in the folder changes. Undefined if it cannot be watched. Keeps no process alive. */
function watchFolder(path: string, ring: (name: string | null) => void): (() => void) | undefined {
  try {
    const watcher = fs.watch(path, { persistent: false }, (_, name) => ring(name));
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
  readonly rings: Map<string, Set<() => void>>;
  stop?: () => void;
  madeAt: number;
}

/** One watch a folder, so that an event costs the same however many of its files are watched. */
const sharedWatches = new Map<string, SharedWatch>();

/** Watches through the folder, since a watch on the file itself falls silent once the file is replaced. */
export function watchFile(path: string, ring: () => void): () => void {
  const [folder, name] = [dirname(path), basename(path)];
  const shared: SharedWatch = sharedWatches.get(folder) ?? { rings: new Map(), madeAt: -Infinity };
  const { rings } = shared;
  const own = rings.get(name) ?? new Set();
  rings.set(name, own.add(ring));
  sharedWatches.set(folder, shared);
  if (!shared.stop || performance.now() - shared.madeAt > SHARED_WATCH_MS) {
    const stopEarlier = shared.stop;
    shared.stop = watchFolder(folder, (changed) => {
      const concerned = changed === null ? [...rings.values()] : [rings.get(changed) ?? []];
      for (const each of concerned.flatMap((some) => [...some])) each();
    });
    shared.madeAt = performance.now();
    stopEarlier?.();
  }
  return () => {
    if (own.delete(ring) && own.size === 0) rings.delete(name);
    if (rings.size > 0 || sharedWatches.get(folder) !== shared) return;
    shared.stop?.();
    sharedWatches.delete(folder);
  };
}

export class Bell {
  private readonly files = new Set<string>();
  private readonly watches = new Map<string, () => void>();
  private renewedAt = 0;
  private rung = false;
  private wake?: () => void;

  constructor(
    private readonly folders: readonly string[],
    private readonly pollMs: number,
  ) {}

  /** Call before each look at the disk, so that a change during the look ends the wait after it. */
  arm(): void {
    // A watch on a folder that was removed stays silent for good, so all are made anew at each poll.
    if (performance.now() - this.renewedAt >= this.pollMs) {
      this.close();
      this.renewedAt = performance.now();
    }
    this.rung = false;
    for (const folder of this.folders) {
      const stop = this.watches.get(folder) ?? watchFolder(folder, this.ring);
      if (stop) this.watches.set(folder, stop);
    }
    for (const file of this.files) if (!this.watches.has(file)) this.watches.set(file, watchFile(file, this.ring));
  }

  /** A file that was not watched during the last look may have changed since, so a new one rings at once. */
  addFile(path: string): void {
    if (!this.files.has(path)) this.ring();
    this.files.add(path);
  }

  private readonly ring = (): void => {
    this.rung = true;
    this.wake?.();
  };

  /** Resolves at the next event, at the next poll, or when the bell is closed. */
  wait(): Promise<void> {
    if (this.rung) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(this.ring, this.pollMs);
      this.wake = () => {
        clearTimeout(timer);
        this.wake = undefined;
        resolve();
      };
    });
  }

  close(): void {
    for (const stop of this.watches.values()) stop();
    this.watches.clear();
    this.ring();
  }
}
