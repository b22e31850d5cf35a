// The methods that `openStore` and `openStoreSync` share, and how a store is opened for either.
import { betweenCalls } from "../drivers/sync.js";
import { quote, RunStoreError } from "../model/errors.js";
import { isRecord } from "../model/json.js";
import { checkKeys, checkPath } from "../model/options.js";
import { checkSettings, SETTINGS } from "../model/settings.js";
import { getRetention, setRetention } from "../retention/config.js";
import { requestCancel } from "../store/claim.js";
import { appendEvents } from "../store/events.js";
import { countRuns, listRuns, loadRun } from "../store/list.js";
import { appendOutput, listOutputs, readOutput, writeOutput } from "../store/outputs.js";
import { getOwner } from "../store/owner.js";
import { requireStore } from "../store/presence.js";
import { trackProcess } from "../store/processes.js";
import { deleteRun, prune } from "../store/prune.js";
import { recoverRuns } from "../store/recover.js";
import { saveRun, updateRun } from "../store/save.js";
import { scratchDir } from "../store/scratch.js";
import { createStore, type Store } from "../store/store.js";
import { getUsage } from "../store/usage.js";
import { verify } from "../store/verify/verify.js";
import { removeWorkspace, workspaceDir } from "../store/workspaces.js";
import { type Op, sys } from "../sys/op.js";
import type { StoreOptions } from "./types.js";

/** Each takes the store and then the public method's arguments, which it checks itself. */
export const OPERATIONS = {
  saveRun,
  loadRun,
  updateRun,
  deleteRun,
  listRuns,
  countRuns,
  getUsage,
  getOwner,
  getRetention,
  setRetention,
  prune,
  verify,
  requestCancel,
  recoverRuns,
  writeOutput,
  appendOutput,
  readOutput,
  listOutputs,
  appendEvents,
  scratchDir,
  workspaceDir,
  removeWorkspace,
  trackProcess,
};

export type Operation = (store: Store, ...args: unknown[]) => Op<unknown>;

/** The run that a call is about, for its errors. */
export function runIdAmong([first]: unknown[]): unknown {
  return isRecord(first) ? first.runId : first;
}

/** Creates nothing: the folder is made by the first write. */
export function* open(dir: unknown, options: StoreOptions): Op<Store> {
  checkKeys("options", options, SETTINGS);
  const root = checkPath("the runs folder", dir);
  const settings = checkSettings(options);
  const store = createStore(root, { ...settings, warn: (warning) => betweenCalls(() => settings.warn(warning)) });
  const kind = (yield* sys.lstat(store.root))?.kind;
  if (kind === "file" || kind === "other") {
    throw new RunStoreError("INVALID_ARGUMENT", `${quote(store.root)} is not a folder`, { path: store.root });
  }
  if (options.mustExist) yield* requireStore(store);
  return store;
}
