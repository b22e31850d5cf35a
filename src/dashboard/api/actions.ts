// What a person changes. The rules are the command's.
//
// A change of all that a filter selects has two parts. The page reads the ids, and asks the person about that number. It
// then sends those ids in batches, with the filter, which is checked again for each run.

import { cancelRun, hasEnded, removeRun, retryRun, setPin, whyNotRetried } from "../../admin/actions.js";
import { whyStuck } from "../../admin/condition.js";
import { hasCode, messageOf } from "../../admin/errors.js";
import { parsePayload } from "../../admin/payload.js";
import { addTo } from "../../admin/tree.js";
import type { RunSummary } from "../../index.js";
import { badRequest } from "../refusal.js";
import type { Call, Fields } from "./call.js";
import { loadSummary } from "./run.js";
import { chosenRuns, selectionOf } from "./runs.js";

const FILTERS = ["status", "flow", "label", "parent", "roots", "group", "within", "since", "until", "q"];
const MAX_BATCH = 100;
const MAX_TREE = 10_000;

function bulkActionOf({ params }: Call): "retry" | "cancel" {
  if (!FILTERS.some((name) => params.list(name).some(Boolean))) throw badRequest("choose the runs with a filter first");
  const action = params.oneOf("action", ["retry", "cancel"]);
  if (action === undefined) throw badRequest("action is missing");
  return action;
}

/** How many further runs may end with these, because their parents do. */
async function countFollowers({ store, signal }: Call, ids: readonly string[]): Promise<number> {
  const children = new Map<string, string[]>();
  for await (const { runId, parentRunId } of store.scanRuns({ status: ["running", "paused", "blocked"], signal })) {
    if (parentRunId !== undefined) addTo(children, parentRunId, runId);
  }
  const reached = new Set(ids);
  for (const id of reached) for (const child of children.get(id) ?? []) reached.add(child);
  return reached.size - ids.length;
}

/** The runs that the action would change, oldest first, and how many more the filter selects. */
export async function targets(call: Call) {
  const action = bulkActionOf(call);
  const selection = selectionOf(call);
  const chosen: RunSummary[] = [];
  let others = 0;
  for await (const { run } of chosenRuns(call)) {
    const isLeft = action === "cancel" ? hasEnded(run) : whyNotRetried(run, { selection });
    if (isLeft) others++;
    else chosen.push(run);
  }
  const ids = [...new Set(chosen.sort((a, b) => a.updatedAt - b.updatedAt).map(({ runId }) => runId))];
  return { ids, others, followers: action === "cancel" ? await countFollowers(call, ids) : 0 };
}

export async function applyToAll(call: Call, body: Fields) {
  const { store, params } = call;
  const action = bulkActionOf(call);
  const selection = selectionOf(call);
  const reason = body.optional("reason") || undefined;
  const ids = body.list("ids");
  if (ids.length > MAX_BATCH) throw badRequest(`a batch has at most ${MAX_BATCH} runs`);
  let asked = 0;

  /** Returns why the run stays as it is, if it does. */
  async function cancelOne(runId: string): Promise<string | undefined> {
    const run = await store.getSummary(runId);
    if (!run) return "it has just been removed";
    // Its parent may have taken it along.
    if (run.substatus === "cancelled") return undefined;
    if (params.optional("status") === "stuck" && !(await whyStuck(store, run))) return "it is no longer stuck";
    const { cancelled, requested } = await cancelRun(store, run, { selection, reason });
    if (requested.includes(runId)) asked++;
    return cancelled.length + requested.length > 0 ? undefined : "it has changed since it was chosen";
  }

  const left: { runId: string; detail: string }[] = [];
  for (const runId of ids) {
    try {
      const detail = await (action === "retry" ? retryRun(store, runId, { selection }) : cancelOne(runId));
      if (detail !== undefined) left.push({ runId, detail });
    } catch (error) {
      if (!hasCode(error, "RUN_DAMAGED", "RUN_NOT_FOUND", "LOCK_TIMEOUT")) throw error;
      left.push({ runId, detail: messageOf(error) });
    }
  }
  return { left, asked };
}

/** How many unfinished runs lie below a run, for the question before its tree is cancelled. */
export async function descendants({ store, params, signal }: Call) {
  const seen = new Set([params.text("id")]);
  let unfinished = 0;
  for (const parentRunId of seen) {
    if (seen.size > MAX_TREE) return { unfinished, hasMore: true };
    for (const run of (await store.listRuns({ parentRunId, limit: 0, signal })).runs) {
      if (!seen.has(run.runId) && !hasEnded(run)) unfinished++;
      seen.add(run.runId);
    }
  }
  return { unfinished, hasMore: false };
}

export const retry = async ({ store, params }: Call) => ({ refusal: await retryRun(store, params.text("id"), {}) });

export async function cancel(call: Call, body: Fields) {
  const options = { reason: body.optional("reason") || undefined, tree: body.flag("tree"), force: body.flag("force") };
  return cancelRun(call.store, await loadSummary(call), options);
}

export async function remove({ store, params }: Call, body: Fields) {
  const removal = await removeRun(store, params.text("id"), { force: body.flag("force") });
  return { refusal: removal.removed ? undefined : removal.detail };
}

export async function pin({ store, params }: Call, body: Fields) {
  return { refusal: (await setPin(store, params.text("id"), body.flag("pinned"), {})).error };
}

export async function send({ store, params }: Call, body: Fields) {
  const text = body.optional("payload")?.trim();
  const payload = text ? parsePayload(text) : undefined;
  await store.sendMessage(params.text("id"), body.text("name"), payload);
  return {};
}
