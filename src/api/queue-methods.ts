// The part of the facade that concerns the queue, its limits and its schedules.

import { checkConditionOption, checkReason } from "../core/claims/rules.js";
import { isRecord } from "../core/data/json.js";
import { checkFlag, checkKeys, checkWait, invalid, overLimit, type WaitOptions } from "../core/index.js";
import { checkLimitsChange, withLimitsChanged } from "../core/queue/limits.js";
import { newMessage, type SendOptions } from "../core/queue/messages.js";
import {
  type CancelOptions,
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
import { runCalls, storeCalls } from "./methods.js";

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
  const changeSchedule = <T>(name: string, change: ScheduleChange, options?: WaitOptions) =>
    backend.changeSchedule(name, change, checkWait(options)) as Result<M, T>;

  const enqueue = (run: unknown, options: EnqueueOptions = {}) =>
    call<Enqueued>("enqueue", isRecord(run) && run.runId, () => {
      const wait = checkWait(options, enqueueOptions);
      return backend.enqueue(enqueueRequest(run, options), wait);
    });

  const onRun = runCalls(call, {
    cancelRun(id, options: CancelOptions = {}) {
      const wait = checkWait(options, ["reason", "tree", "if"]);
      const cancellation = {
        reason: checkReason(options.reason),
        tree: checkFlag("tree", options.tree),
        condition: checkConditionOption(options.if),
      };
      return backend.cancelRun(id, cancellation, wait);
    },
    sendMessage(id, name: string, payload?: unknown, options?: SendOptions) {
      const wait = checkWait(options, ["key", ...client]);
      return backend.sendMessage(id, newMessage(name, payload, options?.key), wait);
    },
    explainRun: (id, options?: WaitOptions) => backend.explainRun(id, checkWait(options)),
  });

  const onStore = storeCalls(call, {
    enqueueMany(batch: unknown, options?: WaitOptions) {
      const wait = checkWait(options, client);
      return backend.enqueueMany(batchRequests(batch), wait);
    },

    getLimits: (options?: WaitOptions) => backend.readLimits(checkWait(options)),
    setLimits(group: string, limits: unknown, options?: WaitOptions) {
      const [name, change] = [checkText("group", group), checkLimitsChange(limits)];
      return backend.changeLimits((stored) => withLimitsChanged(stored, name, change), checkWait(options));
    },
    getGroups: (options?: WaitOptions) => backend.getGroups(checkWait(options)),

    listSchedules: (options?: WaitOptions) => backend.readSchedules(checkWait(options)),
    setSchedule: (name: string, schedule: Partial<ScheduleOptions>, options?: WaitOptions) =>
      changeSchedule<Schedule>(checkScheduleName(name), setting(name, schedule, ticksOf), options),
    runSchedule: (name: string, options?: WaitOptions) =>
      changeSchedule<Schedule>(checkScheduleName(name), runningNow(name), options),
    deleteSchedule: (name: string, options?: WaitOptions) =>
      changeSchedule<void>(checkScheduleName(name), removing, options),
  });

  return { enqueue, ...onRun, ...onStore };
}
