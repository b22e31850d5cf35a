// What the drop-in's calls share: how they run, wait and fail.
import { runSync } from "../drivers/sync.js";
import type { Wait } from "../lock/take.js";
import { quote, RunStoreError } from "../model/errors.js";
import { LEASE_MS } from "../model/limits.js";
import { publicError } from "../sys/failure.js";
import type { Op } from "../sys/op.js";
import { warn } from "./warn.js";

/** Taskflow's time limit. Its calls block the host, so they give up before a lease has run out. */
export const WAIT: Wait = { timeoutMs: 10_000, leaseMs: LEASE_MS, warn };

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

/** Whether a write must survive a power cut. Read at each call. */
export function isDurable(): boolean {
  const setting = process.env.RUNSTORE_DURABILITY;
  if (!setting) return false;
  const level = setting.trim().toLowerCase();
  if (level !== "power" && level !== "process") {
    const message = `RUNSTORE_DURABILITY must be "process" or "power", but is ${quote(setting)}; "power" is used`;
    warn({ code: "CONFIG_INVALID", message });
  }
  return level !== "process";
}
