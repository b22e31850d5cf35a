import type { Command } from "commander";
import type { Run, RunOwner } from "../../index.js";
import { addCommand, type Context, onStore } from "../command.js";
import { findRun } from "../find.js";
import { ago, duration, pairs, size, styleOf, timestamp } from "../format.js";
import { type Cell, table } from "../table.js";
import { paint, print, printJson } from "../terminal.js";
import { safe, shown } from "../text.js";
import { fieldsOf, timeline } from "../timeline.js";

function describeOwner(run: Run, owner: RunOwner | undefined, now: number): Cell {
  if (!owner) return run.status === "running" ? "none: no process has claimed it" : "";
  const { pid, host, claimedAt, alive } = owner;
  const who = safe(`pid ${pid}${host === undefined ? "" : ` on ${host}`}`);
  if (!alive) return [`${who}, which is gone (see runstore recover)`, "red"];
  return claimedAt === undefined ? `${who}, alive` : `${who}, alive, claimed ${ago(claimedAt, now)}`;
}

async function show({ store, options, args }: Context<object>): Promise<void> {
  const run = await findRun(store, args[0]);
  const [owner, outputs] = await Promise.all([store.getOwner(run.runId), store.listOutputs(run.runId)]);
  if (options.json) return printJson({ run, owner: owner ?? null, outputs });

  const now = Date.now();
  const end = run.status === "running" && owner?.alive !== false ? Math.max(now, run.updatedAt) : run.updatedAt;
  const when = (time: number): string => `${timestamp(time)}, ${ago(time, now)}`;
  const facts: [string, Cell][] = [
    ["Flow", safe(run.flowName)],
    ["Created", when(run.createdAt)],
    ["Updated", when(run.updatedAt)],
    ["Owner", describeOwner(run, owner, now)],
    ["Parent", shown(run.parentRunId ?? "")],
    ["Labels", pairs(fieldsOf(run.labels))],
    ["Outputs", outputs.map(({ name, bytes }) => `${safe(name)} (${size(bytes)})`).join(", ")],
    ["Error", run.error ? [shown(run.error), "red"] : ""],
  ];
  const rows = facts.filter(([, value]) => value !== "").map(([name, value]): Cell[] => [[name, "dim"], value]);
  const state = [
    paint(styleOf(run.status), safe(run.status)),
    duration(end - run.createdAt),
    run.pinned ? "pinned" : "",
  ];
  const phases = await timeline(run, end);
  await print([
    [paint("bold", run.runId), ...state].join("  ").trimEnd(),
    ...(await table([{}, {}], rows)),
    ...(phases.length > 0 ? ["", ...phases] : []),
  ]);
}

export function addShow(program: Command): void {
  addCommand(program, "show <id>", "show a run, its owner and its phases", [
    ["show 266b86", "any unique part of an id will do"],
    ["show 266b86 --json | jq .run.phases", "all that is stored"],
  ]).action(onStore("look", show));
}
