import type { Command } from "commander";
import { count } from "../../admin/format.js";
import { inlineOutputs } from "../../admin/phases.js";
import type { Run, RunStore } from "../../index.js";
import { parseCount } from "../amounts.js";
import { addCommand, type Context, onStore } from "../command.js";
import { Failure, misuse } from "../failure.js";
import { findRun } from "../find.js";
import { note, printJson, write } from "../terminal.js";
import { didYouMean, json, safeLines } from "../text.js";

interface Options {
  tail?: number;
  follow?: boolean;
}

const MAX_NAMES = 20;

function chooseName(runId: string, names: readonly string[], typed: string | undefined): string {
  if (typed !== undefined && names.includes(typed)) return typed;
  const [only, other] = names.filter((name) => typed === undefined || name.toLowerCase() === typed.toLowerCase());
  if (only !== undefined && other === undefined) return only;
  const hints =
    names.length > 0
      ? [
          `It has: ${names.slice(0, MAX_NAMES).join(", ")}${names.length > MAX_NAMES ? ", and more; see runstore show --all" : ""}`,
        ]
      : [];
  if (only !== undefined) throw misuse(`name one of the outputs of ${json(runId)}`, ...hints);
  const lacking = typed === undefined || names.length === 0 ? "outputs" : `output ${json(typed)}`;
  throw new Failure("OUTPUT_NOT_FOUND", `the run ${json(runId)} has no ${lacking}`, hints);
}

async function* lastLines(store: RunStore, runId: string, name: string, tail: number): AsyncGenerator<string> {
  let page = await store.readOutput(runId, name, { tail });
  yield page.text;
  while (page.nextOffset !== undefined) {
    page = await store.readOutput(runId, name, { offset: page.nextOffset });
    yield page.text;
  }
}

const tailOf = (text: string, tail = Infinity): string =>
  tail === 0
    ? ""
    : text
        .split(/(?<=\n)/)
        .slice(-tail)
        .join("");

type Pieces<T> = Iterable<T> | AsyncIterable<T>;

async function writeForTerminal(pieces: Pieces<string>): Promise<void> {
  let last = "\n";
  for await (const piece of pieces) {
    await write(safeLines(piece));
    last = piece || last;
  }
  if (!last.endsWith("\n")) await write("\n");
}

async function writeAsJson(runId: string, name: string, pieces: Pieces<string>): Promise<void> {
  await write(`{"runId":${json(runId)},"name":${json(name)},"text":"`);
  for await (const piece of pieces) await write(json(piece).slice(1, -1));
  await write('"}\n');
}

/** Returns whether the run has such an output in the end. */
async function follow({ store, options, args, signal }: Context<Options>, run: Run): Promise<boolean> {
  const { runId } = run;
  const namesNow = async () => (await store.listOutputs(runId)).map(({ name }) => name);
  const names = await namesNow();
  const typed = args[1];
  const isKnown = names.some((name) => name.toLowerCase() === typed?.toLowerCase());
  const mayWrite = run.status !== "completed" && run.status !== "failed";
  if (typed === undefined && names.length === 0 && mayWrite) {
    throw misuse(`the run ${json(runId)} has no outputs yet; name the one to wait for`);
  }
  if (!isKnown && (typed === undefined ? names.length === 0 : inlineOutputs(run).has(typed))) return false;
  const name = typed !== undefined && !isKnown ? typed : chooseName(runId, names, typed);
  if (!names.includes(name) && !options.json && mayWrite) {
    note([`Waiting for ${runId} to write ${json(name)}.`, ...didYouMean(name, names)].join(" "));
  }

  const chunks = store.followOutput(runId, name, { tail: options.tail, signal });
  async function* texts(): AsyncGenerator<string> {
    for await (const { text, skippedBytes, replaced } of chunks) {
      if (replaced) note(`[${name} was replaced, and starts again]`);
      if (skippedBytes > 0) note(`[${count(skippedBytes)} bytes were cut from ${name} before they could be read]`);
      yield text;
    }
  }
  if (options.json) for await (const chunk of chunks) await printJson(chunk);
  else if (process.stdout.isTTY) await writeForTerminal(texts());
  else for await (const text of texts()) await write(text);
  return (await namesNow()).includes(name);
}

async function cat(context: Context<Options>): Promise<void> {
  const run = await findRun(context.store, context.args[0]);
  if (!context.options.follow) return printOutput(context, run);
  // What taskflow's phases put out arrives whole, inside the run.
  if (!(await follow(context, run))) await printOutput(context, await findRun(context.store, run.runId));
}

async function printOutput({ store, options, args, signal }: Context<Options>, run: Run): Promise<void> {
  const { runId } = run;
  const stored = (await store.listOutputs(runId)).map(({ name }) => name);
  const inline = inlineOutputs(run);
  const byDefault = stored.length === 0 && inline.has("final") ? "final" : undefined;
  const name = chooseName(runId, [...new Set([...stored, ...inline.keys()])], args[1] ?? byDefault);
  const asText = options.json || process.stdout.isTTY;

  async function read(): Promise<Pieces<string>> {
    if (!stored.includes(name)) return [tailOf(inline.get(name) ?? "", options.tail)];
    if (options.tail !== undefined) return lastLines(store, runId, name, options.tail);
    const stream = await store.openOutput(runId, name, { signal });
    return asText ? stream.setEncoding("utf8") : stream;
  }
  if (options.json) return writeAsJson(runId, name, await read());
  if (asText) return writeForTerminal(await read());
  for await (const piece of await read()) await write(piece);
}

export function addCat(program: Command): void {
  addCommand(program, "cat <id> [output]", "print one of a run's outputs", [
    ["cat 266b86 build.log --tail 20", "the last lines of a log"],
    ["cat 266b86 build.log --follow", "all of it as it is written, until the run stops"],
    ["cat 266b86 report.pdf > report.pdf", "a file or a pipe gets the exact bytes"],
    ["cat 266b86 draft", "what a taskflow phase put out"],
  ])
    .option("-n, --tail <lines>", "only the last so many lines", parseCount)
    .option("-f, --follow", "wait for more, until the run stops")
    .action(onStore("look", cat));
}
