// The objects that `claimRun` returns.

import type { ClaimedRun } from "../core/claims/claimed-run.js";
import { checkFinalStatus } from "../core/claims/rules.js";
import { type OnLoss, warnOfLoss } from "../core/data/encode.js";
import { callSync, checkWait, publicError, type WaitOptions, type Warn } from "../core/index.js";
import { encodePatch, type Patch } from "../core/runs/patch.js";
import type { Session } from "./backend.js";
import { Batcher } from "./batcher.js";
import type { Lifetime } from "./lifetime.js";
import type { LiveRun, LiveRunSync } from "./types.js";

function finalPatches({ fixed }: ClaimedRun, onLoss: OnLoss, status: unknown, patch: unknown = {}): Patch[] {
  return [encodePatch(patch, fixed, onLoss), encodePatch({ status: checkFinalStatus(status) }, fixed)];
}

export function liveRun(session: Session<"async">, { call }: Lifetime, warn: Warn): LiveRun {
  const { claimed } = session;
  const onLoss = warnOfLoss(warn, claimed.id);
  const batcher = new Batcher<Patch>((patches, wait) => session.checkpoint(patches, wait));
  // Not a call of the store's, since it must go on working after `close`.
  const release = async (options?: WaitOptions): Promise<void> => {
    try {
      await batcher.after(() => session.release(checkWait(options)));
    } catch (error) {
      throw publicError(error, "release", claimed.id);
    }
  };
  return {
    get run() {
      return claimed.run;
    },
    signal: claimed.controller.signal,
    checkpoint: (patch, options) =>
      call("checkpoint", claimed.id, () => batcher.add(encodePatch(patch, claimed.fixed, onLoss), checkWait(options))),
    finish: (status, patch, options) =>
      call("finish", claimed.id, () => {
        const [patches, wait] = [finalPatches(claimed, onLoss, status, patch), checkWait(options)];
        return batcher.after(() => session.finish(patches, wait), wait);
      }),
    release,
    [Symbol.asyncDispose]: () => release(),
  };
}

export function liveRunSync(session: Session<"sync">, warn: Warn): LiveRunSync {
  const { claimed } = session;
  const onLoss = warnOfLoss(warn, claimed.id);
  const release = (options?: WaitOptions) => callSync("release", claimed.id, () => session.release(checkWait(options)));
  return {
    get run() {
      return claimed.run;
    },
    get signal() {
      session.heartbeat?.();
      return claimed.controller.signal;
    },
    checkpoint: (patch, options) =>
      callSync("checkpoint", claimed.id, () =>
        session.checkpoint([encodePatch(patch, claimed.fixed, onLoss)], checkWait(options)),
      ),
    finish: (status, patch, options) =>
      callSync("finish", claimed.id, () =>
        session.finish(finalPatches(claimed, onLoss, status, patch), checkWait(options)),
      ),
    release,
    [Symbol.dispose]: () => release(),
  };
}
