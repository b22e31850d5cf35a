import { isDeepStrictEqual } from "node:util";
import type { Command } from "commander";
import { type CopyResult, copyRuns, type RunStore } from "../../index.js";
import { addCommand, type Globals } from "../command.js";
import { EXIT, Failure, hasCode, misuse } from "../failure.js";
import { count, plural } from "../format.js";
import { describePolicy } from "../limits.js";
import { choosePlace, databaseAt, folderAt, isUrl, type Place, withStore } from "../place.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { interruption, note, paint, print, printJson } from "../terminal.js";
import { safe } from "../text.js";

interface Options extends Globals {
  toSchema?: string;
  allowRetention?: boolean;
}

function placesOf([first = "", second]: string[], options: Options): [from: Place, to: Place] {
  const { dir, url, schema, toSchema = schema } = options;
  const at = (text: string, inSchema: string | undefined) =>
    isUrl(text) ? databaseAt(text, inSchema) : folderAt(text);
  if (second !== undefined && (dir ?? url) !== undefined)
    throw misuse("give the source once: by --dir or --url, or as <from>");
  const to = at(second ?? first, toSchema);
  const from = second === undefined ? choosePlace("url" in to && !url ? { dir } : options) : at(first, schema);
  if (isDeepStrictEqual(from, to)) throw misuse("the source and the target are the same store");
  return [from, to];
}

async function transfer(from: RunStore, to: RunStore, { allowRetention }: Options): Promise<CopyResult> {
  const { signal } = interruption;
  try {
    return await withProgress("Copying", (onProgress) => copyRuns(from, to, { allowRetention, onProgress, signal }));
  } catch (error) {
    if (signal.aborted) note("Interrupted. The same command again finishes the copy.");
    if (!hasCode(error, "RETENTION_CONFLICT")) throw error;
    throw new Failure(error.code, "the target has a retention policy, which may remove what is copied:", [
      ...(await describePolicy((await to.getRetention()) ?? {})).map((line) => `  ${line}`),
      "Lift it there with runstore policy --clear, or add --allow-retention.",
    ]);
  }
}

function* describe({ copied, unchanged, newer, failed }: CopyResult, to: Place): Generator<string> {
  for (const { runId, message } of failed)
    yield `${paint("red", "not copied")}  ${safe(runId ? `${runId}: ${message}` : message)}`;
  if (newer.length > 0) yield `Left alone, since the target has a later state: ${nameRuns(newer)}`;
  const rest = [
    unchanged > 0 && `${count(unchanged)} already there`,
    failed.length > 0 && `${plural(failed.length, "failure")}`,
  ].filter(Boolean);
  yield safe(`Copied ${plural(copied, "run")} to ${to.name}${rest.length > 0 ? ` (${rest.join(", ")})` : ""}`);
}

async function copy(this: Command): Promise<void> {
  const options = this.optsWithGlobals<Options>();
  const [from, to] = placesOf(this.args, options);
  const result = await withStore(from, "look", options.json, (source) =>
    withStore(to, "create", options.json, (target) => transfer(source, target, options)),
  );
  if (result.failed.length > 0) process.exitCode = EXIT.no;
  await (options.json ? printJson(result) : print(describe(result, to)));
}

export function addCopy(program: Command): void {
  addCommand(program, "copy <from> [to]", "copy runs to another folder or database, while writers run", [
    ["copy .pi/taskflows/runs /backup/runs", "a backup; run it again to bring it up to date"],
    ["copy /backup/runs", "the same, from the store that other commands would use"],
    ["copy . postgres://app@db/app", "move this project's runs to PostgreSQL"],
  ])
    .usage("[options] [from] <to>")
    .option("--to-schema <name>", "the target's schema, if it is not --schema")
    .option("--allow-retention", "copy even though the target's policy may remove what arrives")
    .action(copy);
}
