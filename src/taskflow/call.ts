// What the drop-in's calls share: how they run, wait and fail.

import { LEASE_MS, publicError, quote, RunStoreError } from "../core/index.js";
import { warn } from "../core/warn.js";
import { runSync } from "../file/drivers/sync.js";
import type { LockWait } from "../file/lock/index.js";
import type { Op } from "../file/sys/index.js";

/** Taskflow's time limit. Its calls block the host, so they give up before a lease has run out. */
export const WAIT: LockWait = { timeoutMs: 10_000, leaseMs: LEASE_MS, warn };

export function call<T>(operation: string, op: Op<T>, runId?: unknown): T {
  try {
    return runSync(op);
  } catch (error) {
    // Taskflow's callers know some messages by their first words, so the operation is not put in front of them.
    if (error instanceof RunStoreError && error.operation === undefined) {
      error.operation = operation;
      if (typeof runId === "string") error.runId ??= runId;
    }
    throw publicError(error, operation, runId);
  }
}

/** Whether a write must survive a power cut. The setting is read at each call. */
export function isDurable(byDefault = false): boolean {
  const setting = process.env.RUNSTORE_DURABILITY;
  if (!setting) return byDefault;
  const level = setting.trim().toLowerCase();
  if (level !== "power" && level !== "process") {
    const message = `RUNSTORE_DURABILITY must be "process" or "power", but is ${quote(setting)}; "power" is used`;
    warn({ code: "CONFIG_INVALID", message });
  }
  return level !== "process";
}
