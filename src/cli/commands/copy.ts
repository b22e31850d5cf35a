import { isDeepStrictEqual } from "node:util";
import type { Command } from "commander";
import { count, plural } from "../../admin/format.js";
import { type CopyOptions, type CopyResult, copyRuns, type RunStore } from "../../index.js";
import { collect } from "../amounts.js";
import { addCommand, type Globals } from "../command.js";
import { EXIT, misuse } from "../failure.js";
import { addFilters, type Filters, hasFilters, selectTargets } from "../filters.js";
import { exists, findTargets } from "../find.js";
import { choosePlace, type Place, withStore } from "../place.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { interruption, note, paint, print, printJson } from "../terminal.js";
import { json, safe } from "../text.js";
import { addTargetOptions, describeLeftOut, explained, placeAt, type TargetOptions, targetAt } from "../transfers.js";

interface Options extends Globals, Filters, TargetOptions {
  id?: string[];
  fireSchedules?: boolean;
  move?: boolean;
  overwrite?: boolean;
}

interface Order {
  readonly from: Place;
  readonly to: Place;
  readonly ids: readonly string[];
}

/** The source is the first of two or more arguments, unless an option names it. */
function orderOf(args: readonly string[], options: Options): Order {
  const { dir, url, schema } = options;
  const source = args.length > 1 && (dir ?? url) === undefined ? args[0] : undefined;
  const [target = "", ...rest] = args.slice(source === undefined ? 0 : 1);
  if (source === undefined && rest.some((text) => /[/\\]/.test(text)))
    throw misuse("give the source once: by --dir or --url, or as <from>");
  const to = targetAt(target, options);
  const from = source === undefined ? choosePlace("url" in to && !url ? { dir } : options) : placeAt(source, schema);
  if (schema !== undefined && "dir" in from && "dir" in to)
    throw misuse("--schema belongs to a database, and both are folders");
  if (isDeepStrictEqual(from, to)) throw misuse("the source and the target are the same store");
  const ids = [...rest, ...(options.id ?? [])];
  if (ids.length > 0 && hasFilters(options)) throw misuse("give either ids or filters such as --flow");
  return { from, to, ids };
}

/** The random end of an id, which is what people type. Any other part of one could well be meant as a folder. */
const ID_END = /^[0-9a-f]{6}$/i;

async function namesRun(store: RunStore, typed: string): Promise<boolean> {
  if (!ID_END.test(typed)) return exists(store, typed);
  for await (const { runId } of store.scanRuns({ signal: interruption.signal })) {
    if (runId.toLowerCase().endsWith(typed.toLowerCase())) return true;
  }
  return false;
}

/** In `copy backup job-1` the id would become a folder. */
async function refuseIdAsTarget(source: RunStore, [first, target]: readonly string[]): Promise<void> {
  if (target === undefined || !(await namesRun(source, target))) return;
  throw misuse(
    `${json(target)} names a run, and not a place to copy to`,
    `To copy it to ${first}: runstore copy ${first} --id ${target}`,
    `To copy it from there: runstore copy ${first} <to> ${target}`,
    `For a new folder of that name, write ./${target}`,
  );
}

async function choose(source: RunStore, ids: readonly string[], options: Options): Promise<CopyOptions> {
  if (ids.length > 0) return { runIds: await findTargets(source, ids) };
  const selection = await selectTargets(source, options);
  if (selection.queries.length === 1) return { query: selection.superset };
  return { runIds: (await selection.list(0)).runs.map(({ runId }) => runId) };
}

async function transfer(from: RunStore, to: RunStore, chosen: CopyOptions, options: Options): Promise<CopyResult> {
  const { allowRetention, fireSchedules, move, overwrite } = options;
  const { signal } = interruption;
  try {
    return await withProgress(move ? "Moving" : "Copying", (onProgress) =>
      copyRuns(from, to, { ...chosen, allowRetention, fireSchedules, move, overwrite, onProgress, signal }),
    );
  } catch (error) {
    if (signal.aborted) note(`Interrupted. The same command again finishes the ${move ? "move" : "copy"}.`);
    throw await explained(error, to);
  }
}

const SETTING_OUTCOMES = {
  copied: "copied",
  paused: "paused in the target, without --fire-schedules",
  differs: "left as in the target, without --overwrite",
};

function* describe(result: CopyResult, to: Place): Generator<string> {
  const { copied, unchanged, newer, failed, moved, kept = [] } = result;
  for (const { runId, message } of failed)
    yield `${paint("red", "not copied")}  ${safe(message.replace(/^(\w+: )?/, () => (runId ? `${runId}: ` : "")))}`;
  yield* describeLeftOut(result.leftOut);
  for (const { runId, detail } of kept) yield `${paint("yellow", "not moved")}  ${safe(`${runId}: ${detail}`)}`;
  if (newer.length > 0) yield `Left alone without --overwrite, since the target has a later state: ${nameRuns(newer)}`;
  for (const { kind, name, outcome } of result.settings ?? []) {
    yield `${kind === "limits" ? "Limits of" : "Schedule"} ${json(name)}: ${SETTING_OUTCOMES[outcome]}`;
  }
  const rest = [
    !moved && unchanged > 0 && `${count(unchanged)} already there`,
    kept.length > 0 && `${count(kept.length)} kept`,
    failed.length > 0 && `${plural(failed.length, "failure")}`,
  ].filter(Boolean);
  const done = moved ? `Moved ${plural(moved.length, "run")}` : `Copied ${plural(copied, "run")}`;
  yield safe(`${done} to ${to.name}${rest.length > 0 ? ` (${rest.join(", ")})` : ""}`);
}

async function copy(this: Command): Promise<void> {
  const options = this.optsWithGlobals<Options>();
  const { from, to, ids } = orderOf(this.args, options);
  const result = await withStore(from, options.move ? "change" : "look", options.json, async (source) => {
    if (ids.length === 0) await refuseIdAsTarget(source, this.args);
    const chosen = await choose(source, ids, options);
    return withStore(to, "create", options.json, (target) => transfer(source, target, chosen, options));
  });
  if (result.failed.length > 0 || result.kept?.length) process.exitCode = EXIT.no;
  await (options.json ? printJson(result) : print(describe(result, to)));
}

export function addCopy(program: Command): void {
  const command = addCommand(
    program,
    "copy <places...>",
    "copy or move runs to another folder or database, while writers run",
    [
      ["copy /backup/runs", "a backup of the store that other commands would use; run it again to update it"],
      ["copy . postgres://app@db/app", "this project's runs to PostgreSQL"],
      ["copy /archive . 266b86 --overwrite", "bring one run back, in place of what is here"],
      ["copy /archive --flow nightly --until 30d --move", "move some runs away"],
    ],
  ).usage("[options] [from] <to> [id...]");
  addTargetOptions(addFilters(command, { changes: true }))
    .option("--id <id>", "only this run; may be repeated", collect)
    .option("--move", "remove each run from the source once it has arrived whole")
    .option("--overwrite", "replace the target's run even if it is later")
    .option("--fire-schedules", "have the target fire the schedules, which otherwise arrive paused")
    .action(copy);
}
