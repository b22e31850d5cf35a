// One sweep a minute for each store. The time of the file `swept` tells other processes when the last one began.

import { SWEEP_EVERY_MS } from "../../core/retention/policy.js";
import { createFile, discard } from "../fs/index.js";
import type { Root } from "../layout.js";
import { sweptPath } from "../retention/config.js";
import { faultOf, type Op, sys } from "../sys/index.js";

/** A time far in the future is as stale as one in the past: the clock was set back since. */
export const isRecent = (time: number | undefined, now: number): time is number =>
  time !== undefined && Math.abs(now - time) < SWEEP_EVERY_MS;

export class Throttle {
  private readonly path: string;
  private sweptAt?: number;
  private settings?: string;

  constructor(store: Root) {
    this.path = sweptPath(store);
  }

  /** Whether a sweep is due under the settings with this stamp. If so, the throttle closes for the next minute. */
  *pass(settings: string): Op<boolean> {
    const now = yield* sys.now();
    if (settings === this.settings && isRecent(this.sweptAt, now)) return false;
    this.settings = settings;
    this.sweptAt = now;
    const file = yield* sys.lstat(this.path);
    if (isRecent(file?.mtimeMs, now)) {
      this.sweptAt = Math.min(file.mtimeMs, now);
      return false;
    }
    // Only its owner may set a file's time, so it is made anew. If that fails, other processes only sweep more often.
    if (file) yield* discard(this.path);
    yield* faultOf(createFile(this.path, Buffer.alloc(0)));
    yield* faultOf(sys.touch(this.path, now));
    return true;
  }

  /** Lets the next write start a sweep. */
  *open(): Op<void> {
    yield* discard(this.path);
    this.sweptAt = undefined;
  }
}
