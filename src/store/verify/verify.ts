// Checking a whole store. It first only looks, with no lock, and then mends one thing at a time under the usual locks.
import { checkNotAborted } from "../../model/errors.js";
import { checkVerifyOptions, type VerifyOptions, type VerifyResult } from "../../model/verify.js";
import { listRoot, prepareToWrite } from "../../runs/site.js";
import type { Op } from "../../sys/op.js";
import type { Store } from "../store.js";
import { checkLeftovers, checkOrphans, checkSpaces } from "./artifacts.js";
import { Audit } from "./audit.js";
import { checkFileSystem } from "./file-system.js";
import { checkIndex } from "./index-files.js";
import { checkLayout, checkOwnLayout } from "./layout.js";
import { checkCancels, checkClaims, checkConfig, checkNotes, isFormatKnown } from "./records.js";
import { checkRuns } from "./runs.js";
import { checkTraces } from "./traces.js";

/** In the order in which their findings are mended. The index comes last, because other repairs change runs. */
const CHECKS: readonly ((audit: Audit) => Op<void>)[] = [
  checkFileSystem,
  checkLayout,
  checkOwnLayout,
  checkConfig,
  checkLeftovers,
  checkRuns,
  checkClaims,
  checkCancels,
  checkNotes,
  checkTraces,
  checkOrphans,
  checkSpaces,
  checkIndex,
];

export function* verify(store: Store, options: VerifyOptions = {}): Op<VerifyResult> {
  checkVerifyOptions(options);
  checkNotAborted(options.signal);
  if (options.repair && store.readOnly) yield* prepareToWrite(store);
  if (!(yield* listRoot(store)).exists) return { problems: [] };
  const audit = new Audit(store, options);
  if (yield* isFormatKnown(audit)) {
    for (const check of CHECKS) yield* audit.look(check(audit));
    yield* audit.lookAgain();
    if (options.repair) yield* audit.mend();
  }
  return { problems: audit.findings };
}
