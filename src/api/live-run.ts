// The objects that `claimRun` returns.
import { runAsync } from "../drivers/async.js";
import { watchFile } from "../drivers/bell.js";
import { runSync } from "../drivers/sync.js";
import { checkNotAborted } from "../model/errors.js";
import { cancelPath } from "../model/layout.js";
import { checkFinalStatus } from "../model/live.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { encodePatch, type Patch } from "../model/patch.js";
import type { CheckedRun, Run } from "../model/run.js";
import type { Session } from "../store/session.js";
import type { Store } from "../store/store.js";
import { publicError } from "../sys/failure.js";
import type { Op } from "../sys/op.js";
import { Batcher } from "./batcher.js";
import type { Lifetime } from "./lifetime.js";
import type { LiveRun, LiveRunSync } from "./types.js";

/** Keeps the session in `open` while it lasts, and has it look for a cancel as soon as one is written. */
export function attend(store: Store, session: Session, open: Set<Session>, run: (op: Op<void>) => unknown): void {
  const stop = watchFile(cancelPath(store, session.id), () => run(session.look()));
  open.add(session);
  session.onEnd = () => {
    stop();
    open.delete(session);
  };
}

function checked(options: WaitOptions | undefined): WaitOptions | undefined {
  if (options !== undefined) checkOptions(options);
  checkNotAborted(options?.signal);
  return options;
}

function finalPatches(session: Pick<Session, "fixed">, status: unknown, patch: unknown = {}): Patch[] {
  return [encodePatch(patch, session.fixed), encodePatch({ status: checkFinalStatus(status) }, session.fixed)];
}

/** A back end's side of a claim. Its writes are called one at a time. */
export interface AsyncSession extends Pick<Session, "id" | "fixed" | "run" | "signal"> {
  checkpoint(patches: readonly Patch[], options?: WaitOptions): Promise<void>;
  finish(patches: readonly Patch[], options?: WaitOptions): Promise<CheckedRun>;
  release(options?: WaitOptions): Promise<void>;
}

export function driven(session: Session): AsyncSession {
  return {
    id: session.id,
    signal: session.signal,
    get fixed() {
      return session.fixed;
    },
    get run() {
      return session.run;
    },
    checkpoint: (patches, options) => runAsync(session.checkpoint(patches, options)),
    finish: (patches, options) => runAsync(session.finish(patches, options)),
    release: (options) => runAsync(session.release(options)),
  };
}

export function liveRun<R extends Run>(session: AsyncSession, lifetime: Lifetime): LiveRun<R> {
  const batcher = new Batcher<Patch>((patches, options) => session.checkpoint(patches, options));
  const release = async (options?: WaitOptions): Promise<void> => {
    try {
      await batcher.after(() => session.release(checked(options)));
    } catch (error) {
      throw publicError(error, "release", session.id);
    }
  };
  return {
    get run() {
      return session.run as unknown as R;
    },
    signal: session.signal,
    checkpoint: (patch, options) =>
      lifetime.call("checkpoint", session.id, () => batcher.add(encodePatch(patch, session.fixed), checked(options))),
    finish: (status, patch, options) =>
      lifetime.call("finish", session.id, () => {
        const [patches, wait] = [finalPatches(session, status, patch), checked(options)];
        return batcher.after(() => session.finish(patches, wait), wait) as Promise<unknown> as Promise<R>;
      }),
    release,
    [Symbol.asyncDispose]: () => release(),
  };
}

export function liveRunSync<R extends Run>(session: Session): LiveRunSync<R> {
  function call<T>(operation: string, start: () => Op<T>): T {
    try {
      return runSync(start());
    } catch (error) {
      throw publicError(error, operation, session.id);
    }
  }
  const release = (options?: WaitOptions): void => call("release", () => session.release(checked(options)));
  return {
    get run() {
      return session.run as unknown as R;
    },
    // A thread that blocks gets no file events, so asking for the signal is itself a look.
    get signal() {
      runSync(session.look());
      return session.signal;
    },
    checkpoint: (patch, options) =>
      call("checkpoint", () => session.checkpoint([encodePatch(patch, session.fixed)], checked(options))),
    finish: (status, patch, options) =>
      call("finish", () => session.finish(finalPatches(session, status, patch), checked(options))) as unknown as R,
    release,
    [Symbol.dispose]: () => release(),
  };
}
