// The methods that all three stores share. Each checks its arguments and hands the back end checked values.

import {
  type ClaimOptions,
  checkReason,
  claimRequest,
  type RecoverOptions,
  type RunOwner,
  recoverRequest,
} from "../core/claims/rules.js";
import { isRecord } from "../core/data/json.js";
import { invalid } from "../core/errors.js";
import { encodeEvents } from "../core/events.js";
import {
  checkFlag,
  checkFunction,
  checkRunId,
  checkWait,
  type RunId,
  type WaitOptions,
  waitOf,
} from "../core/index.js";
import { type OutputPage, pageReader, type ReadOutputOptions } from "../core/outputs/paging.js";
import { bytesOf, checkOutputName, type OutputInfo, type OutputResult } from "../core/outputs/rules.js";
import { addition } from "../core/outputs/truncate.js";
import { type Message, publicMessage, type StoredMessage } from "../core/queue/messages.js";
import { checkAddition } from "../core/queue/metrics.js";
import { type ClaimNextOptions, nextRequest } from "../core/queue/requests.js";
import type { CancelRequest } from "../core/queue/transitions.js";
import {
  checkDeleteOptions,
  checkPruneOptions,
  checkRetention,
  type DeleteOptions,
  type PruneOptions,
  type PruneResult,
  type Retention,
} from "../core/retention/policy.js";
import type { Removal } from "../core/retention/refusals.js";
import { checkQuery, PAGE_SIZE, type Page, type Query } from "../core/runs/query.js";
import { type CheckedRun, isCopy, type SaveOptions, saveRequest, type UpdateOptions } from "../core/runs/run.js";
import type { RunSize } from "../core/runs/size.js";
import type { RunSummary } from "../core/runs/summary.js";
import { warnOfTimeUnit } from "../core/runs/time-units.js";
import type { RunUsage } from "../core/runs/usage.js";
import { checkCursor } from "../core/trace/trace.js";
import { checkVerifyOptions, type VerifyOptions, type VerifyResult } from "../core/verify.js";
import type { Backend, Caller, Mode, Result } from "./backend.js";
import { queueMethods } from "./queue-methods.js";

export function sharedMethods<M extends Mode>(backend: Backend<M>, call: Caller<M>) {
  const onRun = <T>(operation: string, runId: unknown, start: (id: RunId) => Result<M, T>) =>
    call<T>(operation, runId, () => start(checkRunId(runId)));

  return {
    saveRun: (run: unknown, options?: SaveOptions) =>
      call<CheckedRun>("saveRun", isRecord(run) && run.runId, () => {
        const wait = checkWait(options, ["ifAbsent", "keepUpdatedAt"]);
        const request = saveRequest(run, options ?? {});
        warnOfTimeUnit(request.run, backend.warn);
        return backend.saveRun(request, wait);
      }),
    loadRun: (runId: string, options?: WaitOptions) =>
      onRun<CheckedRun | undefined>("loadRun", runId, (id) => backend.loadRun(id, checkWait(options))),
    updateRun: (runId: string, change: (run: CheckedRun) => unknown, options?: UpdateOptions) =>
      onRun<CheckedRun>("updateRun", runId, (id) => {
        checkFunction("change", change);
        const wait = checkWait(options, ["keepUpdatedAt", "add"]);
        const keepUpdatedAt = checkFlag("keepUpdatedAt", options?.keepUpdatedAt);
        return backend.updateRun(id, change, {
          ...wait,
          keepUpdatedAt,
          add: checkAddition(options?.add),
          isCopy: isCopy(options),
        });
      }),
    deleteRun: (runId: string, options: DeleteOptions = {}) =>
      onRun<Removal>("deleteRun", runId, (id) => backend.deleteRun(id, checkDeleteOptions(options))),

    getSummary: (runId: string, options?: WaitOptions) =>
      onRun<RunSummary | undefined>("getSummary", runId, (id) => backend.getSummary(id, checkWait(options))),
    listRuns: (query: Query = {}) =>
      call<Page>("listRuns", undefined, () => backend.listRuns(checkQuery(query, PAGE_SIZE), waitOf(query))),
    countRuns: (query: Query = {}) =>
      call<number>("countRuns", undefined, () => backend.countRuns(checkQuery(query, Infinity), waitOf(query))),
    getUsage: (query: Query = {}) =>
      call<RunUsage[]>("getUsage", undefined, () => backend.getUsage(checkQuery(query, Infinity), waitOf(query))),
    getLargestRuns: (query: Query = {}) =>
      call<RunSize[]>("getLargestRuns", undefined, () =>
        backend.getLargestRuns(checkQuery(query, PAGE_SIZE), waitOf(query)),
      ),

    getOwner: (runId: string, options?: WaitOptions) =>
      onRun<RunOwner | undefined>("getOwner", runId, (id) => backend.getOwner(id, checkWait(options))),
    requestCancel: (runId: string, reason?: string, options?: WaitOptions) =>
      onRun<void>("requestCancel", runId, (id) => backend.requestCancel(id, checkReason(reason), checkWait(options))),
    recoverRuns: (options?: RecoverOptions) =>
      call<{ recovered: string[] }>("recoverRuns", undefined, () => backend.recoverRuns(recoverRequest(options))),
    getCancelRequest: (runId: string, options?: WaitOptions) =>
      onRun<CancelRequest | undefined>("getCancelRequest", runId, (id) =>
        backend.getCancelRequest(id, checkWait(options)),
      ),

    ...queueMethods(backend, call),

    writeOutput: (runId: string, name: string, data: unknown, options?: WaitOptions) =>
      onRun<OutputResult>("writeOutput", runId, (id) => {
        // Copied before any waiting, so that the caller may reuse its buffer.
        const add = Buffer.from(bytesOf("data", data));
        return backend.writeOutput(id, checkOutputName(name), addition(0, add), checkWait(options));
      }),
    appendOutput: (runId: string, name: string, data: unknown, options?: WaitOptions) =>
      onRun<OutputResult>("appendOutput", runId, (id) =>
        // Copied before any waiting, so that the caller may reuse its buffer.
        backend.appendOutput(
          id,
          checkOutputName(name),
          Buffer.from(bytesOf("data", data)),
          "whole",
          checkWait(options),
        ),
      ),
    readOutput: (runId: string, name: string, options: ReadOutputOptions = {}) =>
      onRun<OutputPage>("readOutput", runId, (id) =>
        backend.readOutput(id, checkOutputName(name), pageReader(options), waitOf(options)),
      ),
    listOutputs: (runId: string, options?: WaitOptions) =>
      onRun<OutputInfo[]>("listOutputs", runId, (id) => backend.listOutputs(id, checkWait(options))),
    deleteOutput: (runId: string, name: string, options?: WaitOptions) =>
      onRun<Removal>("deleteOutput", runId, (id) =>
        backend.deleteOutput(id, checkOutputName(name), checkWait(options)),
      ),

    appendEvents: (runId: string, events: unknown, options?: WaitOptions) =>
      onRun<void>("appendEvents", runId, (id) => {
        const lines = encodeEvents(events);
        return backend.appendEvents(id, () => lines, checkWait(options));
      }),
    appendEventsAfter: (runId: string, cursor: unknown, events: unknown, options?: WaitOptions) =>
      onRun<string>("appendEventsAfter", runId, (id) => {
        const after = cursor === undefined ? undefined : checkCursor("cursor", cursor);
        const lines = encodeEvents(events);
        if (lines.length === 0) throw invalid("the number of events", "1 or more", 0);
        return backend.appendEventsAfter(id, { after }, lines, checkWait(options));
      }),
    dropEvents: (runId: string, through: unknown, options?: WaitOptions) =>
      onRun<void>("dropEvents", runId, (id) =>
        backend.dropEvents(id, checkCursor("through", through), checkWait(options)),
      ),

    getRetention: (options?: WaitOptions) =>
      call<Retention | undefined>("getRetention", undefined, () => backend.getRetention(checkWait(options))),
    setRetention: (policy: Retention, options?: WaitOptions) =>
      call<void>("setRetention", undefined, () => backend.setRetention(checkRetention(policy), checkWait(options))),
    prune: (options: PruneOptions = {}) =>
      call<PruneResult>("prune", undefined, () => backend.prune(checkPruneOptions(options))),
    verify: (options: VerifyOptions = {}) =>
      call<VerifyResult>("verify", undefined, () => backend.verify(checkVerifyOptions(options))),
  };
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
