import type { Command } from "commander";
import { ago, count, HOUR, plural } from "../../admin/format.js";
import type { Finding, RunSummary } from "../../index.js";
import { addCommand, type Context, onStore } from "../command.js";
import { EXIT } from "../failure.js";
import { unownedRuns } from "../owners.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { paint, print, printJson } from "../terminal.js";
import { json, safe } from "../text.js";

interface Options {
  fix?: boolean;
}

/** One cause, such as a restored folder, can make a problem of every run, and would bury the others. */
const MAX_OF_A_KIND = 20;

/** As for `recover --unowned`. A program that saves its runs and never claims them is in order while it saves. */
const IDLE_MS = HOUR;

function asFinding({ runId, updatedAt }: RunSummary): Finding {
  const message = `the run ${json(runId)} is running, but has no owner, and was last saved ${ago(updatedAt, Date.now())}`;
  return { code: "ABANDONED_RUN", message, runId, repairable: false, repaired: false };
}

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
  if (left.some(({ code }) => code === "ABANDONED_RUN"))
    yield "To fail abandoned runs or queue them again: runstore recover, with --unowned for those that have no owner";
  if (left.some(({ code }) => code === "DAMAGED_RUN")) yield "To give up a damaged run: runstore rm --force <id>";
}

async function doctor({ store, place, options, signal }: Context<Options>): Promise<void> {
  const { problems, recent } = await withProgress("Checking", async (onProgress) => {
    const found = (await store.verify({ repair: options.fix, onProgress, signal })).problems;
    const named = new Set(found.flatMap(({ code, runId }) => (code === "ABANDONED_RUN" ? runId : [])));
    const unowned = (await unownedRuns(store)).filter(({ runId }) => !named.has(runId));
    const isIdle = ({ updatedAt }: RunSummary): boolean => Date.now() - updatedAt >= IDLE_MS;
    return {
      problems: [...found, ...unowned.filter(isIdle).map(asFinding)],
      recent: unowned.filter((run) => !isIdle(run)).map(({ runId }) => runId),
    };
  });
  if (problems.some(({ repaired }) => !repaired)) process.exitCode = EXIT.no;
  await (options.json
    ? printJson({ problems, ...(recent.length > 0 && { unowned: recent }) })
    : print([...describe(problems), ...conclude(problems, place.name, options)]));
  if (recent.length > 0 && !options.json) {
    await print([
      `Running with no owner, but saved within the hour: ${nameRuns(recent)}`,
      "If no program is at work on them: runstore recover --unowned --older-than 0",
    ]);
  }
}

export function addDoctor(program: Command): void {
  addCommand(program, "doctor", "find damaged files, stale locks and leftovers", [
    ["doctor", "only look; the exit code is 1 if something is wrong"],
    ["doctor --fix", "also repair; nothing that cannot be read is destroyed"],
  ])
    .option("--fix", "repair what can be repaired without loss")
    .action(onStore<Options>(({ fix }) => (fix ? "change" : "look"), doctor));
}
