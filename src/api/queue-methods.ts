// The part of the facade that concerns the queue, its limits and its schedules.

import { checkConditionOption, checkReason } from "../core/claims/rules.js";
import { isRecord } from "../core/data/json.js";
import { checkFlag, checkKeys, checkRunId, checkWait, invalid, overLimit, type WaitOptions } from "../core/index.js";
import type { Explanation, GroupInfo } from "../core/queue/explain.js";
import { checkLimitsChange, type StoredLimits, withLimitsChanged } from "../core/queue/limits.js";
import { newMessage, type SendOptions } from "../core/queue/messages.js";
import {
  type CancelOptions,
  type CancelResult,
  type Enqueued,
  type EnqueueOptions,
  type EnqueueRequest,
  enqueueRequest,
  QUEUE_OPTIONS,
} from "../core/queue/requests.js";
import {
  checkScheduleName,
  removing,
  runningNow,
  type Schedule,
  type ScheduleChange,
  type ScheduleOptions,
  setting,
} from "../core/queue/schedules.js";
import { checkText } from "../core/runs/run.js";
import { ticksOf } from "../os/cron.js";
import type { Backend, Caller, Mode, Result } from "./backend.js";

const MAX_BATCH = 100_000;

/** Checks all the runs before any is stored. */
function batchRequests(batch: unknown): EnqueueRequest[] {
  if (!Array.isArray(batch)) throw invalid("the runs", "an array of { run, options }", batch);
  if (batch.length > MAX_BATCH) throw overLimit(`there are ${batch.length} runs; the limit is ${MAX_BATCH} a call`);
  return batch.map((item, index) => {
    checkKeys(`item ${index}`, item, ["run", "options"]);
    const { run, options = {} } = item;
    checkKeys(`the options of item ${index}`, options, QUEUE_OPTIONS);
    return enqueueRequest(run, options);
  });
}

export function queueMethods<M extends Mode>(backend: Backend<M>, call: Caller<M>) {
  const client = backend.takesClient ? ["client"] : [];
  const enqueueOptions = [...QUEUE_OPTIONS, "if", ...client];
  /** `T` is what the change is known to leave stored. */
  const onSchedule = <T>(operation: string, name: string, changeOf: () => ScheduleChange, options?: WaitOptions) =>
    call<T>(
      operation,
      undefined,
      () => backend.changeSchedule(checkScheduleName(name), changeOf(), checkWait(options)) as Result<M, T>,
    );

  return {
    enqueue: (run: unknown, options: EnqueueOptions = {}) =>
      call<Enqueued>("enqueue", isRecord(run) && run.runId, () => {
        const wait = checkWait(options, enqueueOptions);
        return backend.enqueue(enqueueRequest(run, options), wait);
      }),
    enqueueMany: (batch: unknown, options?: WaitOptions) =>
      call<Enqueued[]>("enqueueMany", undefined, () => {
        const wait = checkWait(options, client);
        return backend.enqueueMany(batchRequests(batch), wait);
      }),
    cancelRun: (runId: string, options: CancelOptions = {}) =>
      call<CancelResult>("cancelRun", runId, () => {
        const id = checkRunId(runId);
        const wait = checkWait(options, ["reason", "tree", "if"]);
        const cancellation = {
          reason: checkReason(options.reason),
          tree: checkFlag("tree", options.tree),
          condition: checkConditionOption(options.if),
        };
        return backend.cancelRun(id, cancellation, wait);
      }),
    sendMessage: (runId: string, name: string, payload?: unknown, options?: SendOptions) =>
      call<void>("sendMessage", runId, () => {
        const id = checkRunId(runId);
        const wait = checkWait(options, ["key", ...client]);
        return backend.sendMessage(id, newMessage(name, payload, options?.key), wait);
      }),

    getLimits: (options?: WaitOptions) =>
      call<StoredLimits>("getLimits", undefined, () => backend.readLimits(checkWait(options))),
    setLimits: (group: string, limits: unknown, options?: WaitOptions) =>
      call<void>("setLimits", undefined, () => {
        const [name, change] = [checkText("group", group), checkLimitsChange(limits)];
        return backend.changeLimits((stored) => withLimitsChanged(stored, name, change), checkWait(options));
      }),
    getGroups: (options?: WaitOptions) =>
      call<GroupInfo[]>("getGroups", undefined, () => backend.getGroups(checkWait(options))),
    explainRun: (runId: string, options?: WaitOptions) =>
      call<Explanation>("explainRun", runId, () => backend.explainRun(checkRunId(runId), checkWait(options))),

    listSchedules: (options?: WaitOptions) =>
      call<Schedule[]>("listSchedules", undefined, () => backend.readSchedules(checkWait(options))),
    setSchedule: (name: string, schedule: Partial<ScheduleOptions>, options?: WaitOptions) =>
      onSchedule<Schedule>("setSchedule", name, () => setting(name, schedule, ticksOf), options),
    runSchedule: (name: string, options?: WaitOptions) =>
      onSchedule<Schedule>("runSchedule", name, () => runningNow(name), options),
    deleteSchedule: (name: string, options?: WaitOptions) =>
      onSchedule<void>("deleteSchedule", name, () => removing, options),
  };
}
