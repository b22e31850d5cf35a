import type { Command } from "commander";
import { dataOf, whyStuck } from "../../admin/condition.js";
import { type Details, detailsOf, ownFields } from "../../admin/details.js";
import { ago, amount, attemptOutOf, count, duration, size, timestamp } from "../../admin/format.js";
import { fieldsOf } from "../../admin/phases.js";
import { tally } from "../../admin/tree.js";
import type { CancelRequest, RunStore, RunSummary } from "../../index.js";
import { addCommand, type Context, onStore } from "../command.js";
import { awaited, whyNotStarted } from "../condition.js";
import { findRun, summaryOf } from "../find.js";
import { pairs, stateCell, withoutUndefined } from "../format.js";
import { aligned, type Cell } from "../table.js";
import { paint, print, printJson } from "../terminal.js";
import { brief, json, safe, safeLines, shown } from "../text.js";
import { timeline } from "../timeline.js";

interface Options {
  all?: boolean;
}

/** A heading with its lines. One that has none is left out. */
type Fact = [heading: string, ...lines: Cell[]];

const MAX_LINES = 10;

const when = (time: number): string => `${timestamp(time)}, ${ago(time, Date.now())}`;

function describeOwner({ run, owner }: Details): Cell {
  if (!owner) return run.status === "running" ? ["none: no process has claimed it", "red"] : "";
  const { pid, host, claimedAt, alive } = owner;
  const who = safe(`pid ${pid}${host === undefined ? "" : ` on ${host}`}`);
  if (!alive) return [`${who}, which is gone (see runstore recover)`, "red"];
  return claimedAt === undefined ? `${who}, alive` : `${who}, alive, claimed ${ago(claimedAt, Date.now())}`;
}

function describeCancel({ reason, requestedAt }: CancelRequest): Cell {
  const asked = requestedAt === undefined ? "requested" : `requested ${ago(requestedAt, Date.now())}`;
  return [`${asked}, and pending${reason ? `: ${shown(reason)}` : ""}`, "yellow"];
}

function describeTimes(times: Details["times"]): string {
  const spans = [
    ["queued", times?.queued],
    ["ran", times?.running],
    ["waited", times?.waiting],
  ] as const;
  return spans.flatMap(([verb, ms]) => (ms === undefined ? [] : `${verb} ${duration(ms)}`)).join(", ");
}

async function queueFacts(store: RunStore, details: Details, summary: RunSummary): Promise<Fact[]> {
  const { run, explanation, times } = details;
  const { queue, waitingFor, schedule, attempt = 1 } = dataOf(run);
  if (!queue) return [];
  const { runAt, substatus } = summary;
  const { maxAttempts, priority, group, key, exclusive, deadline } = queue;
  const isOverdue = runAt !== undefined && (await whyStuck(store, summary)) === "overdue";
  const awaits = substatus === "waiting" ? waitingFor : undefined;
  const children = awaits?.children ? (await store.listRuns({ parentRunId: run.runId, limit: 0 })).runs : [];
  return [
    ["Waits for", awaited(awaits)],
    ["Children", safe(tally(children))],
    ["Due", runAt === undefined ? "" : isOverdue ? [`${when(runAt)}: overdue`, "red"] : when(runAt)],
    ["Not started", explanation ? whyNotStarted(explanation, Date.now()) : ""],
    ["Deadline", deadline === undefined ? "" : when(deadline)],
    ["Schedule", schedule ? `${safe(schedule.name)}, for ${timestamp(schedule.tick)}` : ""],
    ["Time", describeTimes(times)],
    ["Attempt", attemptOutOf(run.status, attempt, maxAttempts)],
    ["Queue", pairs(withoutUndefined({ priority: priority || undefined, group, key, exclusive }))],
  ];
}

function contentFacts({ run, outputs, messages, workspaces }: Details, all: boolean): Fact[] {
  const text = all ? shown : brief;
  const { errors = [], metrics = {} } = dataOf(run);
  const now = Date.now();
  const bySize = outputs.length > MAX_LINES ? outputs.toSorted((a, b) => b.bytes - a.bytes) : outputs;
  return [
    ["Failures", ...errors.map(({ attempt, at, message }) => `attempt ${attempt}, ${ago(at, now)}: ${text(message)}`)],
    [
      "Unread",
      ...messages.map(
        ({ name, payload, sentAt }) =>
          `${safe(name)}, ${ago(sentAt, now)}${payload === null ? "" : `: ${text(payload)}`}`,
      ),
    ],
    ["Metrics", pairs(metrics, amount)],
    ["Outputs", ...bySize.map(({ name, bytes }) => `${safe(name)} (${size(bytes)})`)],
    [
      "Workspaces",
      ...workspaces.map(
        ({ name, path, unsavedWork }): Cell =>
          unsavedWork ? [safe(`${name}: ${unsavedWork}`), "yellow"] : safe(`${name}: ${path}`),
      ),
    ],
    ["Fields", ...ownFields(run).map(([field, value]) => `${brief(field)}: ${text(value)}`)],
  ];
}

function rowsOf([heading, ...cells]: Fact, all: boolean): Cell[][] {
  const lines = cells.filter((cell) => cell !== "");
  const hidden = all || lines.length <= MAX_LINES + 1 ? [] : lines.splice(MAX_LINES);
  if (hidden.length > 0) lines.push([`${count(hidden.length)} more; --all shows them`, "dim"]);
  return lines.map((line, slot) => [[slot === 0 ? heading : "", "dim"], line]);
}

async function show({ store, options, args }: Context<Options>): Promise<void> {
  const { all = false } = options;
  const run = await findRun(store, args[0]);
  const details = await detailsOf(store, run);
  if (options.json) return printJson(details);

  const { owner, cancelRequest } = details;
  const summary = await summaryOf(store, run.runId);
  const end = run.status === "running" && owner?.alive !== false ? Math.max(Date.now(), run.updatedAt) : run.updatedAt;
  // The error of a run that goes on is among its failures.
  const isPast = run.status !== "failed" && run.error === dataOf(run).errors?.at(-1)?.message;
  const errorLines =
    run.error && !isPast
      ? safeLines(typeof run.error === "string" ? run.error : json(run.error))
          .trimEnd()
          .split("\n")
      : [];
  const facts: Fact[] = [
    ["Flow", safe(run.flowName)],
    ["Created", when(run.createdAt)],
    ["Updated", when(run.updatedAt)],
    ["Owner", describeOwner(details)],
    ["Cancel", cancelRequest ? describeCancel(cancelRequest) : ""],
    ["Parent", shown(run.parentRunId ?? "")],
    ["Labels", pairs(fieldsOf(run.labels))],
    ...(await queueFacts(store, details, summary)),
    ["Error", ...errorLines.map((line): Cell => [line.replaceAll("\t", "  "), "red"])],
    ...contentFacts(details, all),
  ];
  const [state, style] = stateCell(summary);
  const took = summary.substatus === "queued" ? "" : duration(end - run.createdAt);
  const phases = await timeline(run, end, all);
  await print([
    [paint("bold", run.runId), paint(style, state), took, run.pinned && "pinned"].filter(Boolean).join("  "),
    ...(await aligned(facts.flatMap((fact) => rowsOf(fact, all)))),
    ...(phases.length > 0 ? ["", ...phases] : []),
  ]);
}

export function addShow(program: Command): void {
  addCommand(program, "show <id>", "show a run: its owner, attempts, messages, fields and phases", [
    ["show 266b86", "any unique part of an id will do"],
    ["show 266b86 --json | jq .run.phases", "all that is stored"],
  ])
    .option("-a, --all", "every phase, output and message, and each field in full")
    .action(onStore("look", show));
}
