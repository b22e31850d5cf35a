// The file back end's part in copying and moving runs.

import { dirname } from "node:path";
import type { Transfer } from "../../api/transfer.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import type { OutputName } from "../../core/outputs/rules.js";
import type { Refusal } from "../../core/retention/refusals.js";
import { changedSincePlan, noSuchRun, type Removal } from "../../core/retention/refusals.js";
import { type Condition, checkCondition, headerOf } from "../../core/trace/trace.js";
import type { Driver } from "../backend.js";
import { bindOps } from "../backend.js";
import { withTrace } from "../events/append.js";
import { closing, openRegular, permissionsOf, readWith, syncFolder } from "../fs/index.js";
import { entryOf } from "../index/entry.js";
import { commit } from "../lock/index.js";
import { listOutputs } from "../outputs/outputs.js";
import { removeOutput } from "../outputs/write.js";
import { changeMessages } from "../queue/send.js";
import { resourcePath } from "../resources.js";
import { deleteRun } from "../retention/prune.js";
import { withExistingRun } from "../run-locks/existing.js";
import { findRun } from "../runs/read.js";
import type { Store } from "../store.js";
import { ABSENT, type Op, sys, tolerate } from "../sys/index.js";
import { leftOut, whyNotMovable } from "./left-out.js";
import { currentStamp, flushRun, settledStamp } from "./versions.js";

function* identify({ root }: Store): Op<string> {
  return (yield* tolerate(ABSENT, sys.realpath(root))) ?? root;
}

function restartEvents(store: Store, id: RunId, condition: Condition, position: number, wait: WaitOptions): Op<void> {
  return withTrace(store, id, wait, "replace", function* ({ path, lock }) {
    const opened = yield* openRegular(path, "read");
    const check = checkCondition(opened?.stat.size ?? 0, condition);
    // A trace that is missing asks for no bytes.
    if (opened) yield* closing(opened.file, readWith(opened.file, check));
    else check.next();
    yield* commit(lock, path, headerOf(position), { durable: store.durable, permissions: permissionsOf(opened?.stat) });
    if (store.durable) yield* syncFolder(dirname(path));
  });
}

function* removeRun(store: Store, id: RunId, stamp: string, wait: WaitOptions): Op<Removal> {
  const reading = yield* findRun(store, id);
  if (reading.state === "missing") return noSuchRun(id);
  const planned = reading.state === "found" ? entryOf(reading.run, reading.dir, reading.stat) : undefined;
  function* veto(): Op<Refusal | undefined> {
    return (yield* currentStamp(store, id)) === stamp ? yield* whyNotMovable(store, id) : changedSincePlan();
  }
  return planned ? yield* deleteRun(store, id, wait, { planned, veto, takesQueued: true }) : changedSincePlan();
}

function removeOutputs(store: Store, id: RunId, stamp: string, wait: WaitOptions): Op<Removal> {
  return withExistingRun(store, id, wait, function* ({ lock }): Op<Removal> {
    if ((yield* currentStamp(store, id)) !== stamp) return changedSincePlan();
    const folder = resourcePath(store, "outputs", id);
    for (const { name } of yield* listOutputs(store, id)) {
      yield* removeOutput({ store, id, name: name as OutputName, lock, folder });
    }
    return { removed: true };
  });
}

export function fileTransfer(store: Store, run: Driver<"async">["run"]): Transfer {
  const bind = bindOps<"async">(store, run);
  return {
    settings: store,
    ...bind({ identify, stamp: settledStamp, leftOut, flush: flushRun, restartEvents, changeMessages, whyNotMovable }),
    remove: (id, what, stamp, wait) => run((what === "run" ? removeRun : removeOutputs)(store, id, stamp, wait)),
  };
}
