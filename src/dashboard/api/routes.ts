// All that the page may ask for. It takes the types of the answers from these tables.

import { applyToAll, cancel, descendants, pin, remove, retry, send, targets } from "./actions.js";
import type { Call, Fields } from "./call.js";
import { changes } from "./changes.js";
import { family } from "./family.js";
import { downloadOutput, output, outputs } from "./outputs.js";
import { about, flowNames, overview } from "./overview.js";
import { groups, pauseGroup, pauseSchedule, runSchedule, schedules } from "./queue.js";
import { downloadRun, events, messages, rawJson, run, workspaces } from "./run.js";
import { runs } from "./runs.js";
import { step, steps } from "./steps.js";

/** By GET, as JSON. None writes to the store. */
export const READS = {
  about,
  descendants,
  events,
  family,
  flowNames,
  groups,
  messages,
  output,
  outputs,
  overview,
  rawJson,
  run,
  runs,
  schedules,
  step,
  steps,
  targets,
  workspaces,
} satisfies Record<string, (call: Call) => Promise<unknown>>;

/** By GET, as bytes that no browser shows. */
export const DOWNLOADS = { changes, downloadOutput, downloadRun } satisfies Record<
  string,
  (call: Call) => Promise<Response>
>;

/** By POST. One that has begun is finished, even if the client goes away. */
export const CHANGES = {
  applyToAll,
  cancel,
  pauseGroup,
  pauseSchedule,
  pin,
  remove,
  retry,
  runSchedule,
  send,
} satisfies Record<string, (call: Call, body: Fields) => Promise<unknown>>;
