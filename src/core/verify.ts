import { checkFlag, checkFunction, checkWait, type WaitOptions } from "./options.js";
import type { Problem } from "./problems.js";
import type { Progress } from "./retention/policy.js";

export interface VerifyOptions extends WaitOptions {
  /** Mends what can be mended without losing anything. What cannot be read is never destroyed. */
  repair?: boolean;
  /** Counts the runs that have been read. */
  onProgress?: (progress: Progress) => void;
}

/** A problem that `verify` found. Its message says what to do about it. */
export interface Finding extends Problem {
  /** Whether a repair mends it, as opposed to a person. */
  repairable: boolean;
  /** Whether this call mended it. All others remain. */
  repaired: boolean;
}

export interface VerifyResult {
  problems: Finding[];
}

export function checkVerifyOptions(options: VerifyOptions): VerifyOptions {
  checkWait(options, ["repair", "onProgress"]);
  checkFlag("repair", options.repair);
  if (options.onProgress !== undefined) checkFunction("onProgress", options.onProgress);
  return options;
}
