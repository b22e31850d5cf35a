// What copying and moving runs need of a store beyond its public methods.

import type { RunId, Settings, WaitOptions } from "../core/index.js";
import type { LeftOut } from "../core/left-out.js";
import type { StoredLimits } from "../core/queue/limits.js";
import type { MessageChange, StoredMessage } from "../core/queue/messages.js";
import type { ScheduleChange } from "../core/queue/schedules.js";
import type { Refusal, Removal } from "../core/retention/refusals.js";
import type { Condition } from "../core/trace/trace.js";
import { wrapAll } from "../core/wrap-all.js";
import type { Lifetime } from "./lifetime.js";

/** A run, or only its outputs. */
export type Removable = "run" | "outputs";

export interface Transfer {
  readonly settings: Settings;
  /** The same for every handle on one store, as far as that can be told. */
  identify(wait: WaitOptions): Promise<string>;
  /** Differs after any later write to the run or to one of its parts, even one that changes no byte. */
  stamp(id: RunId, wait: WaitOptions): Promise<string>;
  /** What the run has that no copy carries. */
  leftOut(id: RunId): Promise<LeftOut[]>;
  /** Makes the run and its parts survive a power cut, whoever wrote them and with whatever `durability`. */
  flush(id: RunId, wait: WaitOptions): Promise<void>;
  /** Leaves the run no events, and has the next begin at `position`, as if all before that had been dropped. */
  restartEvents(id: RunId, condition: Condition, position: number, wait: WaitOptions): Promise<void>;
  /** Calls `change` under the run's lock, and returns whether it wrote. What `change` gets may have been consumed. */
  changeMessages(id: RunId, change: MessageChange, wait: WaitOptions): Promise<boolean>;
  /** Why a run stays although its copy is whole, if deleting it would destroy what no copy has. */
  whyNotMovable(id: RunId): Promise<Refusal | undefined>;
  /** Removes only if the run still has this stamp, and nothing protects it but its place in the queue. */
  remove(id: RunId, what: Removable, stamp: string, wait: WaitOptions): Promise<Removal>;
}

/** What a copy needs beside a back end's own `Transfer`. */
export interface StoreTransfer extends Transfer {
  /** The unread messages, and the consumed ones that have a key, oldest first. */
  readMessages(id: RunId, wait: WaitOptions): Promise<StoredMessage[]>;
  changeLimits(change: (stored: StoredLimits) => StoredLimits, wait: WaitOptions): Promise<void>;
  changeSchedule(name: string, change: ScheduleChange, wait: WaitOptions): Promise<unknown>;
}

/** A registered symbol, so that each entry point and each copy of the package finds it. */
const TRANSFER = Symbol.for("runstore.transfer");

type Backend = Omit<StoreTransfer, keyof Transfer> & { readonly transfer: Transfer };

/** The property that a store has. Its calls count as the store's own. */
export function transferProperty(backend: Backend, call: Lifetime["call"]): object {
  const { settings, identify, ...onRun } = backend.transfer;
  const { readMessages, changeLimits, changeSchedule } = backend;
  const guard = <T extends object>(methods: T, takesId: boolean) =>
    wrapAll<T>(
      methods,
      (method) =>
        (...args) =>
          call("copyRuns", takesId && args[0], () => method(...args)),
    );
  const guarded: StoreTransfer = {
    settings,
    ...guard({ ...onRun, readMessages }, true),
    ...guard({ identify, changeLimits, changeSchedule }, false),
  };
  return { [TRANSFER]: guarded };
}

/** Undefined for a store that a program has implemented itself. */
export const transferOf = (store: object): StoreTransfer | undefined =>
  (store as { [TRANSFER]?: StoreTransfer })[TRANSFER];
