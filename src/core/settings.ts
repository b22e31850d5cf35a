// The options that every kind of store is opened with.
import { invalid } from "./errors.js";
import { LEASE_MS, LOCK_TIMEOUT_MS } from "./limits.js";
import { checkAmount, checkFlag, checkKeys, guardWarnings } from "./options.js";
import { checkOutputLimits, type OutputLimits, type OutputOptions } from "./outputs/rules.js";
import type { Warn } from "./problems.js";
import { warnUnlessRoutine } from "./warn.js";

export const SETTINGS = ["durability", "readOnly", "mustExist", "onWarning", "locks", "outputs", "io"];

export interface Settings {
  /** Whether a write must survive a power cut. */
  readonly durable: boolean;
  readonly readOnly: boolean;
  readonly mustExist: boolean;
  readonly warn: Warn;
  readonly timeoutMs: number;
  readonly leaseMs: number;
  readonly outputs: OutputLimits;
}

interface Given {
  durability?: unknown;
  io?: unknown;
  readOnly?: unknown;
  mustExist?: unknown;
  onWarning?: Warn;
  locks?: { timeoutMs?: unknown; leaseMs?: unknown };
  outputs?: OutputOptions;
}

export function checkSettings(given: Given): Settings {
  const { durability = "power", readOnly, mustExist, onWarning = warnUnlessRoutine, locks = {}, outputs } = given;
  if (durability !== "power" && durability !== "process") throw invalid("durability", "power or process", durability);
  if (given.io !== undefined && given.io !== "auto" && given.io !== "pool")
    throw invalid("io", "auto or pool", given.io);
  checkKeys("locks", locks, ["timeoutMs", "leaseMs"]);
  const leaseMs = checkAmount("locks.leaseMs", locks.leaseMs) ?? LEASE_MS;
  return {
    durable: durability === "power",
    readOnly: checkFlag("readOnly", readOnly),
    mustExist: checkFlag("mustExist", mustExist),
    warn: guardWarnings(onWarning),
    timeoutMs: checkAmount("locks.timeoutMs", locks.timeoutMs) ?? Math.max(LOCK_TIMEOUT_MS, leaseMs * 1.5),
    leaseMs,
    outputs: checkOutputLimits(outputs),
  };
}
