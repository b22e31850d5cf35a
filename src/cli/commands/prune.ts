import type { Command } from "commander";
import type { PruneResult, Retention } from "../../index.js";
import { addCaution, addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT, misuse } from "../failure.js";
import { addLimits, ageOf, hasLimits, type Limits, policyOf } from "../limits.js";
import { withProgress } from "../progress.js";
import { nameRuns, printRemovals } from "../removals.js";
import { canAsk, confirm, note } from "../terminal.js";

export function sweep({ store, signal }: Context<object>, policy: Retention, dryRun?: boolean): Promise<PruneResult> {
  return withProgress(dryRun ? "Checking" : "Pruning", (onProgress) =>
    store.prune({ policy, dryRun, onProgress, signal }),
  );
}

/** What the policy would take as things stand. Empty if nothing. */
export async function lossesUnder(context: Context<object>, policy: Retention): Promise<string> {
  const { removed } = await sweep(context, policy, true);
  const age = policy.outputMaxAgeDays;
  const losses = [removed.length > 0 && nameRuns(removed), age && `the outputs of runs older than ${ageOf(age)}`];
  return losses.filter(Boolean).join(" and ");
}

async function prune(context: Context<Limits & Caution>): Promise<void> {
  const { store, place, options } = context;
  const given = policyOf(options);
  const stored = (await store.getRetention()) ?? {};
  // A limit that is given stands alone, but what the stored policy spares is still spared.
  const { minKeep, statuses } = stored;
  const policy = hasLimits(given) ? { minKeep, statuses, ...given } : { ...stored, ...given };
  if (hasLimits(policy) && !options.yes && !options.dryRun) {
    // Also when nothing is due, or a script without --yes would work until the day that it matters.
    if (!canAsk()) throw misuse("prune removes runs, and there is no terminal to ask on", "Add --yes, or --dry-run.");
    const losses = await lossesUnder(context, policy);
    if (losses && !(await confirm(`remove ${losses} from ${place.name}`))) {
      process.exitCode = EXIT.no;
      return;
    }
  }
  await printRemovals(await sweep(context, policy, options.dryRun), options);
  if (options.json) return;
  if (!hasLimits(policy))
    note("The store has no policy. Give a limit, such as --max-age 30d, or see runstore policy --help.");
  else note(...explain(policy));
}

/** Why old runs that are not listed as kept stay all the same. */
function explain({
  statuses = ["completed", "failed"],
  maxAgeDays,
  minKeep = 10,
  outputMaxAgeDays,
}: Retention): string[] {
  const spared = maxAgeDays && minKeep ? `, and --max-age spares the newest ${minKeep} (--min-keep)` : "";
  const outputs = outputMaxAgeDays ? [`Those older than ${ageOf(outputMaxAgeDays)} that stay lose their outputs.`] : [];
  return [`Only ${statuses.join(" or ") || "no"} runs are pruned (--statuses)${spared}.`, ...outputs];
}

export function addPrune(program: Command): void {
  const command = addCommand(program, "prune", "remove the runs that are past a limit, and leftovers", [
    ["prune --dry-run", "what the stored policy would remove, and why the rest stays"],
    ["prune --max-age 30d --yes", "this limit in place of the stored ones, this once"],
  ]);
  addCaution(addLimits(command)).action(onStore(unlessDry, prune));
}
