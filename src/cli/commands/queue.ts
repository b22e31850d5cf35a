// The commands that show and limit the groups of the queue.

import type { Command } from "commander";
import { count, duration, exactDuration } from "../../admin/format.js";
import { type Group, groupsOf } from "../../admin/groups.js";
import type { Limits, LimitsChange } from "../../index.js";
import { isLifted, parseCount, parseRate } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { EXIT, misuse } from "../failure.js";
import { nameRuns } from "../removals.js";
import { type Column, table } from "../table.js";
import { note, print, printJson, warn } from "../terminal.js";
import { didYouMean, json, safe } from "../text.js";

interface LimitOptions {
  /** False lifts the limit. */
  concurrency?: number | false;
  rate?: Limits["rate"] | false;
}

function describeLimits({ paused, concurrency, rate }: Limits): string {
  const parts = [
    paused && "paused",
    concurrency !== undefined && `${count(concurrency)} at once`,
    rate && `${count(rate.max)}/${exactDuration(rate.perMs)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

const LAYOUT: Column<Group>[] = [
  { title: "GROUP", least: 12, cell: ({ group }) => safe(group) },
  { title: "QUEUED", right: true, cell: ({ queued }) => count(queued) },
  { title: "DUE", right: true, cell: ({ due }) => count(due) },
  { title: "RUNNING", right: true, cell: ({ running }) => count(running) },
  { title: "WAITING", right: true, cell: ({ waiting }) => count(waiting) },
  {
    title: "DUE FOR",
    right: true,
    cell: ({ oldestDueAt: at }) => (at === undefined ? "" : duration(Date.now() - at, true)),
  },
  { title: "LIMITS", cell: ({ limits }) => [describeLimits(limits), limits.paused ? "yellow" : undefined] },
  { title: "HELD BY", least: 12, cell: ({ heldBy }) => nameRuns(heldBy) },
];

async function queue({ store, options, signal }: Context<object>): Promise<void> {
  const groups = await groupsOf(store, { signal });
  if (options.json) return printJson(groups);
  if (groups.length === 0) return note("The queue is empty, and no group has limits.");
  await print(await table(groups, LAYOUT));
}

const covers = (name: string, group: string): boolean =>
  name.endsWith("*") ? group.startsWith(name.slice(0, -1)) : name === group;

/** Prints the stored limits that bear on a name, the most general first, and returns them. */
async function report({ store, options, signal }: Context<object>, name: string): Promise<[string, Limits][]> {
  const stored = Object.entries(await store.getLimits({ signal }));
  const own = stored.find(([each]) => each === name)?.[1] ?? {};
  const others = stored.filter(([each]) => each !== name && (covers(each, name) || covers(name, each)));
  if (options.json) await printJson({ group: name, limits: own, related: Object.fromEntries(others) });
  else {
    const lines = [[name, own] as const, ...others].map(
      ([each, limits]) => `${safe(each)}: ${describeLimits(limits) || "no limits of its own"}`,
    );
    await print(lines);
  }
  return others;
}

async function change(context: Context<object>, limits: LimitsChange): Promise<[string, Limits][]> {
  const { store, options, args, signal } = context;
  const [name = ""] = args;
  if (name === "") throw misuse("the group's name is empty");
  const known = (await store.getGroups({ signal })).map(({ group }) => group);
  await store.setLimits(name, limits, { signal });
  // Limits may come before a group's first run, so an unknown name is no error. It may well be a slip.
  if (!known.some((group) => covers(name, group))) {
    const message = [`No unfinished run is in the group ${json(name)}.`, ...didYouMean(name, known)].join(" ");
    warn("UNKNOWN_GROUP", message, options);
  }
  return report(context, name);
}

const changes = ({ concurrency, rate }: LimitOptions): boolean => concurrency !== undefined || rate !== undefined;

async function limit(context: Context<LimitOptions>): Promise<void> {
  const { concurrency, rate } = context.options;
  if (!changes(context.options)) await report(context, context.args[0] ?? "");
  else
    await change(context, {
      concurrency: concurrency === false ? null : concurrency,
      rate: rate === false ? null : rate,
    });
}

async function resume(context: Context<object>): Promise<void> {
  const others = await change(context, { paused: null });
  const [pause] = others.find(([, { paused }]) => paused) ?? [];
  if (pause === undefined) return;
  process.exitCode = EXIT.no;
  warn(
    "STILL_PAUSED",
    `The pause of ${json(pause)} still holds. To lift it: runstore resume ${json(pause)}`,
    context.options,
  );
}

export function addQueue(program: Command): void {
  addCommand(program, "queue", "list the queue's groups, their limits and who holds them", [
    ["queue", "what is due, and what holds it back"],
  ]).action(onStore("look", queue));

  addCommand(program, "limit <group>", "show or change the limits that bind every worker", [
    ["limit build --concurrency 2", "at most two runs at once"],
    ["limit 'tenant:*' --rate 60/min", "each group with that prefix starts at most 60 runs in any minute"],
    ["limit build --concurrency none", "lift one limit, and leave the others"],
  ])
    .option("-c, --concurrency <n>", "the most runs at once, or none", (text) => !isLifted(text) && parseCount(text))
    .option(
      "--rate <n/time>",
      "the most starts in a length of time, or none",
      (text) => !isLifted(text) && parseRate(text),
    )
    .action(onStore<LimitOptions>((options) => (changes(options) ? "change" : "look"), limit));

  addCommand(program, "pause <group>", "hand out no more runs of a group", [
    ["pause deploy", "those that are running go on"],
    ["pause '*'", "every group"],
  ]).action(onStore<object>("change", async (context) => void (await change(context, { paused: true }))));

  addCommand(program, "resume <group>", "lift a group's pause", [["resume deploy", "its other limits stay"]]).action(
    onStore("change", resume),
  );
}
