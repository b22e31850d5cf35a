// The methods that all three stores share. Each checks its arguments and hands the back end checked values.

import {
  type ClaimOptions,
  checkReason,
  claimRequest,
  type RecoverOptions,
  recoverRequest,
} from "../core/claims/rules.js";
import { isRecord } from "../core/data/json.js";
import { invalid } from "../core/errors.js";
import { encodeEvents } from "../core/events.js";
import { checkFlag, checkFunction, checkRunId, checkWait, type WaitOptions, waitOf } from "../core/index.js";
import { pageReader, type ReadOutputOptions } from "../core/outputs/paging.js";
import { bytesOf, checkOutputName } from "../core/outputs/rules.js";
import { addition } from "../core/outputs/truncate.js";
import { type Message, publicMessage, type StoredMessage } from "../core/queue/messages.js";
import { checkAddition } from "../core/queue/metrics.js";
import { type ClaimNextOptions, nextRequest } from "../core/queue/requests.js";
import {
  checkDeleteOptions,
  checkPruneOptions,
  checkRetention,
  type DeleteOptions,
  type PruneOptions,
  type Retention,
} from "../core/retention/policy.js";
import { checkQuery, PAGE_SIZE, type Query } from "../core/runs/query.js";
import { type CheckedRun, isCopy, type SaveOptions, saveRequest, type UpdateOptions } from "../core/runs/run.js";
import { warnOfTimeUnit } from "../core/runs/time-units.js";
import { checkCursor } from "../core/trace/trace.js";
import { checkVerifyOptions, type VerifyOptions } from "../core/verify.js";
import type { Backend, Caller, Mode } from "./backend.js";
import { runCalls, storeCalls } from "./methods.js";
import { queueMethods } from "./queue-methods.js";

/** Taken before any waiting, so that the caller may reuse its buffer. */
const copyOf = (data: unknown): Buffer => Buffer.from(bytesOf("data", data));

export function sharedMethods<M extends Mode>(backend: Backend<M>, call: Caller<M>) {
  const onRun = runCalls(call, {
    loadRun: (id, options?: WaitOptions) => backend.loadRun(id, checkWait(options)),
    updateRun(id, change: (run: CheckedRun) => unknown, options?: UpdateOptions) {
      checkFunction("change", change);
      const wait = checkWait(options, ["keepUpdatedAt", "add"]);
      const keepUpdatedAt = checkFlag("keepUpdatedAt", options?.keepUpdatedAt);
      const add = checkAddition(options?.add);
      return backend.updateRun(id, change, { ...wait, keepUpdatedAt, add, isCopy: isCopy(options) });
    },
    deleteRun: (id, options: DeleteOptions = {}) => backend.deleteRun(id, checkDeleteOptions(options)),
    getSummary: (id, options?: WaitOptions) => backend.getSummary(id, checkWait(options)),

    getOwner: (id, options?: WaitOptions) => backend.getOwner(id, checkWait(options)),
    requestCancel: (id, reason?: string, options?: WaitOptions) =>
      backend.requestCancel(id, checkReason(reason), checkWait(options)),
    getCancelRequest: (id, options?: WaitOptions) => backend.getCancelRequest(id, checkWait(options)),

    writeOutput(id, name: string, data: unknown, options?: WaitOptions) {
      const bytes = copyOf(data);
      return backend.writeOutput(id, checkOutputName(name), addition(0, bytes), checkWait(options));
    },
    appendOutput: (id, name: string, data: unknown, options?: WaitOptions) =>
      backend.appendOutput(id, checkOutputName(name), copyOf(data), "whole", checkWait(options)),
    readOutput: (id, name: string, options: ReadOutputOptions = {}) =>
      backend.readOutput(id, checkOutputName(name), pageReader(options), waitOf(options)),
    listOutputs: (id, options?: WaitOptions) => backend.listOutputs(id, checkWait(options)),
    deleteOutput: (id, name: string, options?: WaitOptions) =>
      backend.deleteOutput(id, checkOutputName(name), checkWait(options)),

    appendEvents(id, events: unknown, options?: WaitOptions) {
      const lines = encodeEvents(events);
      return backend.appendEvents(id, () => lines, checkWait(options));
    },
    appendEventsAfter(id, cursor: unknown, events: unknown, options?: WaitOptions) {
      const after = cursor === undefined ? undefined : checkCursor("cursor", cursor);
      const lines = encodeEvents(events);
      if (lines.length === 0) throw invalid("the number of events", "1 or more", 0);
      return backend.appendEventsAfter(id, { after }, lines, checkWait(options));
    },
    dropEvents: (id, through: unknown, options?: WaitOptions) =>
      backend.dropEvents(id, checkCursor("through", through), checkWait(options)),
  });

  const onStore = storeCalls(call, {
    listRuns: (query: Query = {}) => backend.listRuns(checkQuery(query, PAGE_SIZE), waitOf(query)),
    countRuns: (query: Query = {}) => backend.countRuns(checkQuery(query, Infinity), waitOf(query)),
    getUsage: (query: Query = {}) => backend.getUsage(checkQuery(query, Infinity), waitOf(query)),
    getLargestRuns: (query: Query = {}) => backend.getLargestRuns(checkQuery(query, PAGE_SIZE), waitOf(query)),
    recoverRuns: (options?: RecoverOptions) => backend.recoverRuns(recoverRequest(options)),
    getRetention: (options?: WaitOptions) => backend.getRetention(checkWait(options)),
    setRetention: (policy: Retention, options?: WaitOptions) =>
      backend.setRetention(checkRetention(policy), checkWait(options)),
    prune: (options: PruneOptions = {}) => backend.prune(checkPruneOptions(options)),
    verify: (options: VerifyOptions = {}) => backend.verify(checkVerifyOptions(options)),
  });

  const saveRun = (run: unknown, options?: SaveOptions) =>
    call<CheckedRun>("saveRun", isRecord(run) && run.runId, () => {
      const wait = checkWait(options, ["ifAbsent", "keepUpdatedAt"]);
      const request = saveRequest(run, options ?? {});
      warnOfTimeUnit(request.run, backend.warn);
      return backend.saveRun(request, wait);
    });

  return { saveRun, ...onRun, ...onStore, ...queueMethods(backend, call) };
}

// These return what each kind of store wraps in its own way.

export function openSession<M extends Mode>(backend: Backend<M>, runId: unknown, options: ClaimOptions = {}) {
  const id = checkRunId(runId);
  const wait = checkWait(options, ["create", "if"]);
  const request = claimRequest(id, options);
  if (request.create) warnOfTimeUnit(request.create.run, backend.warn);
  return backend.claimRun(id, request, wait);
}

export function checkNextOptions(options: ClaimNextOptions) {
  const wait = checkWait(options, ["flows", "concurrency", "wait"]);
  return { request: nextRequest(options), wait, waits: checkFlag("wait", options.wait) };
}

export const unreadAmong = (messages: readonly StoredMessage[]): Message[] =>
  messages.filter(({ payload }) => payload !== undefined).map(publicMessage);

export function takeSnapshot<M extends Mode>(backend: Backend<M>, query: Query = {}) {
  return backend.snapshotRuns(checkQuery(query, Infinity), waitOf(query));
}
