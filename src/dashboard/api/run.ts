// One run, and what belongs to it.

import { dataOf, errorOf } from "../../admin/condition.js";
import { ownFields, timesOf } from "../../admin/details.js";
import { fieldsOf, inlineOutputs, type Phase, phasesOf } from "../../admin/phases.js";
import { type FileRunStore, jsonReplacer, type Run, RunStoreError, type RunSummary } from "../../index.js";
import { attachment } from "../responses.js";
import type { Call } from "./call.js";
import { excerpt, preview } from "./preview.js";
import { rowOf } from "./runs.js";

const MAX_ERROR_CHARS = 8000;
const MAX_JSON_CHARS = 128 * 1024;
const PAGE_ITEMS = 50;
const MAX_ITEM_CHARS = 4000;

function noRun(runId: string): never {
  throw new RunStoreError("RUN_NOT_FOUND", `there is no run ${JSON.stringify(runId)}`);
}

export async function loadRun({ store, params, signal }: Call): Promise<Run> {
  return (await store.loadRun(params.text("id"), { signal })) ?? noRun(params.text("id"));
}

export async function loadSummary({ store, params, signal }: Call): Promise<RunSummary> {
  return (await store.getSummary(params.text("id"), { signal })) ?? noRun(params.text("id"));
}

/** The sleep, or the step with another attempt to come, whose time is up first. */
function nextTimer(phases: readonly Phase[]) {
  const [next] = phases
    .filter(({ status, kind }) => status === "waiting" && (kind === "sleep" || kind === "step"))
    .sort((a, b) => (a.until ?? 0) - (b.until ?? 0));
  return (
    next && {
      name: next.name,
      isSleep: next.kind === "sleep",
      error: excerpt(next.attempts.at(-1)?.error, MAX_ERROR_CHARS),
    }
  );
}

export async function run(call: Call) {
  const { store, params, signal } = call;
  const runId = params.text("id");
  const [stored, summary] = await Promise.all([loadRun(call), loadSummary(call)]);
  const [row, owner, cancelRequest, outputs] = await Promise.all([
    rowOf(store, { run: summary }),
    store.getOwner(runId, { signal }),
    store.getCancelRequest(runId, { signal }),
    store.listOutputs(runId, { signal }),
  ]);
  const { queue, errors = [], schedule } = dataOf(stored);
  const phases = phasesOf(stored, stored.updatedAt);
  const own = new Map(ownFields(stored));
  /** Takes the first of these fields that the run has out of `own`. */
  function take(...names: string[]) {
    const name = names.find((each) => own.has(each));
    if (name === undefined) return undefined;
    const value = own.get(name);
    own.delete(name);
    return preview(value);
  }
  const { step: failedStep, error: thrown } = fieldsOf(own.get("failure"));
  if (fieldsOf(thrown).stack !== undefined) own.delete("failure");
  return {
    ...row,
    error: excerpt(errorOf(stored), MAX_ERROR_CHARS),
    failedStep: excerpt(failedStep),
    failedChild: phases.find(({ name }) => name === failedStep)?.runId,
    timer: nextTimer(phases),
    stack: excerpt(fieldsOf(thrown).stack, MAX_ERROR_CHARS),
    owner,
    cancelRequest,
    queue,
    errors,
    times: timesOf(stored, Date.now()) ?? {},
    schedule,
    outputs: new Set([...outputs.map(({ name }) => name), ...inlineOutputs(stored).keys()]).size,
    hasWorkspaces: "listWorkspaces" in store,
    // The second names are taskflow's, and `interrupts` is LangGraph's.
    input: take("input", "args"),
    result: take("result", "finalOutput"),
    interrupts: take("interrupts"),
    fields: own.size > 0 ? preview(Object.fromEntries(own)) : undefined,
  };
}

export type RunDetails = Awaited<ReturnType<typeof run>>;

const jsonOf = async (call: Call): Promise<string> => JSON.stringify(await loadRun(call), jsonReplacer, 2);

export async function rawJson(call: Call) {
  const text = await jsonOf(call);
  return { text: text.slice(0, MAX_JSON_CHARS), isCut: text.length > MAX_JSON_CHARS };
}

export const downloadRun = async (call: Call): Promise<Response> => attachment(await jsonOf(call));

/** Newest first. */
export async function events({ store, params, signal }: Call) {
  const options = { order: "desc", after: params.optional("cursor"), signal } as const;
  const items = [];
  for await (const { event, cursor } of store.readEvents(params.text("id"), options)) {
    if (items.length === PAGE_ITEMS) return { items, cursor: items.at(-1)?.cursor };
    items.push({ cursor, ...preview(event, MAX_ITEM_CHARS) });
  }
  return { items };
}

export async function messages({ store, params, signal }: Call) {
  const all = await store.listMessages(params.text("id"), { signal });
  const items = all
    .slice(0, PAGE_ITEMS)
    .map(({ name, sentAt, payload }) => ({ name, sentAt, payload: preview(payload, MAX_ITEM_CHARS) }));
  return { items, total: all.length };
}

export async function workspaces({ store, params, signal }: Call) {
  return (await (store as Partial<FileRunStore>).listWorkspaces?.(params.text("id"), { signal })) ?? [];
}
