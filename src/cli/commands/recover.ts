import { type Command, Option } from "commander";
import { parseDuration, withoutBareM } from "../amounts.js";
import { addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { unownedRuns } from "../owners.js";
import { withProgress } from "../progress.js";
import { nameRuns } from "../removals.js";
import { note, print, printJson } from "../terminal.js";

interface Options extends Caution {
  unowned?: boolean;
  olderThan?: number;
}

async function recover({ store, options, signal }: Context<Options>): Promise<void> {
  const { dryRun = false, unowned, olderThan: olderThanMs } = options;
  const { recovered } = await withProgress("Recovering", () =>
    store.recoverRuns({ dryRun, unowned, olderThanMs, signal }),
  );
  if (options.json) return printJson({ recovered, dryRun });

  async function* lines(): AsyncGenerator<string> {
    if (recovered.length === 0) yield "No running run has a dead owner.";
    for (const runId of recovered) {
      const { attempt, substatus } = (await store.getSummary(runId)) ?? {};
      if (dryRun) yield `${attempt === undefined ? "would mark as failed" : "would end the attempt of"}  ${runId}`;
      else
        yield `${substatus === "crashed" ? "marked as failed" : substatus === "cancelled" ? "cancelled" : "queued again"}  ${runId}`;
    }
  }
  await print(lines());
  const taken = new Set(recovered);
  const left = (await unownedRuns(store)).flatMap(({ runId }) => (taken.has(runId) ? [] : runId));
  if (left.length === 0) return;
  const advice = unowned
    ? "but were saved too lately; see --older-than"
    : "and were left alone; --unowned fails such runs";
  note(`These are running with no owner, ${advice}: ${nameRuns(left)}`);
}

export function addRecover(program: Command): void {
  const olderThan = new Option("--older-than <age>", "how long those must have gone unsaved (default: 1h)")
    .argParser((text) => (text === "0" ? 0 : parseDuration(withoutBareM(text))))
    .implies({ unowned: true });
  addCommand(program, "recover", "fail the running runs whose owners are dead, or queue them again", [
    ["recover --dry-run", "which runs those are"],
    ["recover", "their checkpoints stay, so they can be resumed"],
    ["recover --unowned --older-than 10min", "after a restore, also those that nobody has claimed"],
  ])
    .option("--unowned", "also fail the running runs that no process has claimed")
    .addOption(olderThan)
    .option("--dry-run", "only show them")
    .action(onStore(unlessDry, recover));
}
