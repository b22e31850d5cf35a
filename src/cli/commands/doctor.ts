import type { Command } from "commander";
import type { Finding } from "../../index.js";
import { addCommand, type Context, onStore } from "../command.js";
import { EXIT } from "../failure.js";
import { count, plural } from "../format.js";
import { withProgress } from "../progress.js";
import { paint, print, printJson } from "../terminal.js";
import { safe } from "../text.js";

interface Options {
  fix?: boolean;
}

/** One cause, such as a restored folder, can make a problem of every run, and would bury the others. */
const MAX_OF_A_KIND = 20;

function* describe(problems: readonly Finding[]): Generator<string> {
  const seen = new Map<string, number>();
  for (const { code, message, repairable, repaired } of problems) {
    const kind = repaired ? `fixed ${code}` : code;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    if ((seen.get(kind) ?? 0) > MAX_OF_A_KIND) continue;
    yield `${paint(repaired ? "green" : repairable ? "yellow" : "red", kind)}  ${safe(message)}`;
  }
  for (const [kind, n] of seen) {
    if (n > MAX_OF_A_KIND) yield `${kind}  and ${count(n - MAX_OF_A_KIND)} more; --json lists all`;
  }
}

function* conclude(problems: readonly Finding[], storeName: string, { fix }: Options): Generator<string> {
  const left = problems.filter(({ repaired }) => !repaired);
  const fixable = left.filter(({ repairable }) => repairable).length;
  if (problems.length === 0) yield `No problems in ${safe(storeName)}`;
  else if (fix) yield `Fixed ${count(problems.length - left.length)} of ${plural(problems.length, "problem")}.`;
  else
    yield `${plural(left.length, "problem")}.${fixable > 0 ? ` runstore doctor --fix repairs ${count(fixable)}.` : ""}`;
  if (left.some(({ code }) => code === "ABANDONED_RUN")) yield "To mark abandoned runs as failed: runstore recover";
  if (left.some(({ code }) => code === "DAMAGED_RUN")) yield "To give up a damaged run: runstore rm --force <id>";
}

async function doctor({ store, place, options, signal }: Context<Options>): Promise<void> {
  const { problems } = await withProgress("Checking", (onProgress) =>
    store.verify({ repair: options.fix, onProgress, signal }),
  );
  if (problems.some(({ repaired }) => !repaired)) process.exitCode = EXIT.no;
  await (options.json
    ? printJson({ problems })
    : print([...describe(problems), ...conclude(problems, place.name, options)]));
}

export function addDoctor(program: Command): void {
  addCommand(program, "doctor", "find damaged files, stale locks and leftovers", [
    ["doctor", "only look; the exit code is 1 if something is wrong"],
    ["doctor --fix", "also repair; nothing that cannot be read is destroyed"],
  ])
    .option("--fix", "repair what can be repaired without loss")
    .action(onStore<Options>(({ fix }) => (fix ? "change" : "look"), doctor));
}
