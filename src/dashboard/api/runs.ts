// Lists of runs.

import { conditionOf, whyStuck } from "../../admin/condition.js";
import { Selection, STATUSES, SUBSTATUSES } from "../../admin/selection.js";
import type { Query, RunStore, RunSummary } from "../../index.js";
import { badRequest } from "../refusal.js";
import type { Call, Fields } from "./call.js";
import { excerpt } from "./preview.js";

const PAGE_RUNS = 50;
const BATCH_RUNS = 1000;

interface Found {
  readonly run: RunSummary;
  /** Where a search found its text. */
  readonly match?: { readonly path: string; readonly excerpt: string };
}

function labelsOf(params: Fields): Record<string, string> | undefined {
  const labels = new Map<string, string>();
  for (const label of params.list("label")) {
    const at = label.indexOf("=");
    if (at < 0) throw badRequest("write a label as key=value");
    const [key, value] = [label.slice(0, at), label.slice(at + 1)];
    if ((labels.get(key) ?? value) !== value) throw badRequest(`no run has two values for the label ${key}`);
    labels.set(key, value);
  }
  return labels.size > 0 ? Object.fromEntries(labels) : undefined;
}

const stateOf = (params: Fields) => params.oneOf("status", [...STATUSES, ...SUBSTATUSES, "stuck"]);

/** What the filters in the URL choose, before any search and before the test for being stuck. */
export function selectionOf({ store, params, signal }: Call): Selection {
  const state = stateOf(params);
  const within = params.count("within");
  const query = {
    flowName: params.optional("flow"),
    group: params.optional("group"),
    labels: labelsOf(params),
    parentRunId: params.optional("parent") ?? (params.flag("roots") ? null : undefined),
    since: within === undefined ? params.count("since") : Date.now() - within,
    until: params.count("until"),
    signal,
  };
  return new Selection(store, query, state === "stuck" ? ["running", "queued", "waiting"] : state && [state]);
}

/** Unlike a scan, this costs little if the loop ends early. */
async function* inBatches(store: RunStore, query: Query): AsyncGenerator<Found> {
  let cursor: string | undefined;
  do {
    const page = await store.listRuns({ ...query, cursor, limit: BATCH_RUNS });
    for (const run of page.runs) yield { run };
    cursor = page.cursor;
  } while (cursor);
}

async function* hitsOf(store: RunStore, text: string, query: Query): AsyncGenerator<Found> {
  for await (const { run, ...match } of store.searchRuns(text, query)) yield { run, match };
}

/** The runs that the whole URL chooses. Stuck ones come oldest first, and others newest first. */
export async function* chosenRuns(call: Call): AsyncGenerator<Found> {
  const { store, params } = call;
  const selection = selectionOf(call);
  const onlyStuck = stateOf(params) === "stuck";
  const text = params.optional("q");
  for (const each of selection.queries) {
    const query: Query = { ...each, order: onlyStuck ? "asc" : "desc" };
    for await (const found of text ? hitsOf(store, text, query) : inBatches(store, query))
      if (!onlyStuck || (await whyStuck(store, found.run))) yield found;
  }
}

async function pageOf(call: Call, limit: number): Promise<{ found: Found[]; cursor?: string }> {
  const { store, params } = call;
  if (!params.optional("q") && stateOf(params) !== "stuck") {
    const query = { ...selectionOf(call).superset, cursor: params.optional("cursor"), limit };
    const { runs, cursor } = await store.listRuns(query);
    return { found: runs.map((run) => ({ run })), cursor };
  }
  // The store has no cursor for these, so theirs is the number of runs to skip.
  const skip = params.count("cursor") ?? 0;
  const found: Found[] = [];
  for await (const each of chosenRuns(call)) {
    if (found.length === skip + limit) return { found: found.slice(skip), cursor: String(skip + limit) };
    found.push(each);
  }
  return { found: found.slice(skip) };
}

export async function rowOf(store: RunStore, { run, match }: Found) {
  const { error, waitingFor, ...condition } = await conditionOf(store, run);
  const messages = [waitingFor?.message ?? []].flat();
  return { ...condition, error: excerpt(error), messages, awaitsChildren: Boolean(waitingFor?.children), match };
}

export type Row = Awaited<ReturnType<typeof rowOf>>;

export async function runs(call: Call) {
  const { found, cursor } = await pageOf(call, Math.min(call.params.count("limit") || PAGE_RUNS, PAGE_RUNS));
  return { rows: await Promise.all(found.map((each) => rowOf(call.store, each))), cursor };
}
