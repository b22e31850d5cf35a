import type { Command } from "commander";
import { timestamp } from "../../admin/format.js";
import { timeOf } from "../../admin/phases.js";
import { parseCount } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { findId } from "../find.js";
import { pairs } from "../format.js";
import { columns, note, paint, print, printJsonArray } from "../terminal.js";
import { clip, json, rulerFor, shown } from "../text.js";

interface Options {
  tail?: number;
  follow?: boolean;
}

const MIN_DETAIL_WIDTH = 20;

/** An event is any object. Its time and its kind, under their usual names, come first. */
async function describe(event: Record<string, unknown>, runId: string): Promise<string> {
  const timeKey = ["ts", "time", "timestamp", "at"].find((key) => timeOf(event[key]) !== undefined);
  const kindKey = ["kind", "type", "event"].find((key) => typeof event[key] === "string");
  const rest = Object.entries(event).filter(
    ([key, value]) => key !== timeKey && key !== kindKey && !(key === "runId" && value === runId),
  );
  const time = timeKey ? `${timestamp(timeOf(event[timeKey]) as number, true)}  ` : "";
  const kind = kindKey ? `${shown(event[kindKey]).padEnd(13)}  ` : "";
  let details = pairs(Object.fromEntries(rest));
  if (columns() < Infinity) {
    const widthOf = await rulerFor([kind, details]);
    details = clip(details, Math.max(MIN_DETAIL_WIDTH, columns() - widthOf(time + kind)), widthOf);
  }
  return (paint("dim", time) + paint("cyan", kind) + details).trimEnd() || "{}";
}

async function events({ store, options, args, signal }: Context<Options>): Promise<void> {
  const { tail, follow } = options;
  const runId = await findId(store, args[0] ?? "");
  let found = false;
  async function* read<T>(present: (event: Record<string, unknown>) => T | Promise<T>): AsyncGenerator<T> {
    for await (const { event } of store.readEvents(runId, { tail, follow, signal })) {
      found = true;
      yield present(event);
    }
  }
  const asLine = options.json ? json : (event: Record<string, unknown>) => describe(event, runId);
  if (follow) for await (const line of read(asLine)) await print([line]);
  else await (options.json ? printJsonArray(read((event) => event)) : print(read(asLine)));
  if (!found && !options.json && tail !== 0) note(`${runId} has no events.`);
}

export function addEvents(program: Command): void {
  addCommand(program, "events <id>", "print a run's events, oldest first", [
    ["events 266b86 --tail 10 --follow", "the last ten, and then each new one"],
    ["events 266b86 --json | jq '.[].kind'", "whole events, which a terminal cuts to its width"],
  ])
    .option("-n, --tail <n>", "only the last so many", parseCount)
    .option("-f, --follow", "wait for more, until Ctrl-C")
    .action(onStore("look", events));
}
