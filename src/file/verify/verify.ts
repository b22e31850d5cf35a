// Checking a whole store. It first only looks, with no lock, and then mends one thing at a time under the usual locks.

import type { VerifyOptions, VerifyResult } from "../../core/verify.js";
import { listRoot, prepareToWrite } from "../context.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { Audit, ofRunsWith } from "./audit.js";
import { checkFileSystem } from "./file-system.js";
import { checkIndex } from "./index-files.js";
import { checkLayout, checkOwnLayout } from "./layout.js";
import { checkLeftovers, checkListed, checkOrphans, checkScratchFolders } from "./leftovers.js";
import { checkControls, checkInbox, checkKeys } from "./queue.js";
import { checkCancel, checkClaim, checkConfig, checkSidecars, isFormatKnown } from "./records.js";
import { checkRuns, checkTraces } from "./runs.js";
import { checkWorktrees } from "./worktrees.js";

/** In the order in which their findings are mended. The index comes last, because other repairs change runs. */
const CHECKS: readonly ((audit: Audit) => Op<void>)[] = [
  checkFileSystem,
  checkLayout,
  checkOwnLayout,
  checkConfig,
  checkLeftovers,
  checkRuns,
  ofRunsWith(["claim", "log"], checkClaim),
  ofRunsWith(["cancel"], checkCancel),
  checkKeys,
  ofRunsWith(["inbox"], checkInbox),
  checkControls,
  ofRunsWith(["tracked", "spaces"], checkSidecars),
  checkTraces,
  checkOrphans,
  checkScratchFolders,
  ofRunsWith(["spaces"], checkListed),
  checkWorktrees,
  checkIndex,
];

export function* verify(store: Store, options: VerifyOptions): Op<VerifyResult> {
  if (options.repair && store.readOnly) yield* prepareToWrite(store);
  if (!(yield* listRoot(store)).exists) return { problems: [] };
  const audit = new Audit(store, options);
  if (yield* isFormatKnown(audit)) {
    for (const check of CHECKS) yield* audit.check(check(audit));
    yield* audit.runPostponed();
    if (options.repair) yield* audit.mend();
  }
  return { problems: audit.findings };
}
