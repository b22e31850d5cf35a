import type { Command } from "commander";
import type { PruneOptions, PruneResult, Retention } from "../../index.js";
import { addCaution, addCommand, type Caution, type Context, onStore, unlessDry } from "../command.js";
import { EXIT, misuse } from "../failure.js";
import { addLimits, ageOf, hasLimits, type Limits, policyOf } from "../limits.js";
import { type Place, withStore } from "../place.js";
import { withProgress } from "../progress.js";
import { nameRuns, printRemovals } from "../removals.js";
import { canAsk, confirm, note, print } from "../terminal.js";
import { addTargetOptions, describeLeftOut, explained, type TargetOptions, targetAt } from "../transfers.js";

interface Options extends Limits, Caution, TargetOptions {
  archive?: string;
}

type Archiving = Pick<PruneOptions, "archive" | "allowRetention">;

export function sweep(
  { store, signal }: Context<object>,
  policy: Retention,
  dryRun?: boolean,
  archiving?: Archiving,
): Promise<PruneResult> {
  return withProgress(dryRun ? "Checking" : "Pruning", (onProgress) =>
    store.prune({ policy, dryRun, onProgress, signal, ...archiving }),
  );
}

/** What the policy would take as things stand. Empty if nothing. */
export async function lossesUnder(context: Context<object>, policy: Retention, archiving?: Archiving): Promise<string> {
  const { removed } = await sweep(context, policy, true, archiving);
  const age = policy.outputMaxAgeDays;
  const losses = [removed.length > 0 && nameRuns(removed), age && `the outputs of runs older than ${ageOf(age)}`];
  return losses.filter(Boolean).join(" and ");
}

async function prune(context: Context<Options>): Promise<void> {
  const { archive, toSchema, allowRetention, dryRun, json } = context.options;
  if (archive === undefined && (toSchema !== undefined || allowRetention)) {
    throw misuse(
      `${allowRetention ? "--allow-retention" : "--to-schema"} needs --archive, without which runs are deleted`,
    );
  }
  if (archive === undefined) return pruneTo(context);
  const to = targetAt(archive, context.options);
  await withStore(to, dryRun ? "await" : "create", json, async (store) => {
    try {
      await pruneTo(context, to, { archive: store, allowRetention });
    } catch (error) {
      throw await explained(error, store);
    }
  });
}

async function pruneTo(context: Context<Options>, to?: Place, archiving?: Archiving): Promise<void> {
  const { store, place, options } = context;
  const given = policyOf(options);
  const stored = (await store.getRetention()) ?? {};
  // A limit that is given stands alone, but what the stored policy spares is still spared.
  const { minKeep, statuses } = stored;
  const policy = hasLimits(given) ? { minKeep, statuses, ...given } : { ...stored, ...given };
  if (given.minKeep && (policy.maxKeep || policy.maxBytes) && !policy.maxAgeDays) {
    throw misuse("--min-keep spares runs only from --max-age, and no age applies here");
  }
  if (hasLimits(policy) && !options.yes && !options.dryRun) {
    // Also when nothing is due, or a script without --yes would work until the day that it matters.
    if (!canAsk()) throw misuse("prune removes runs, and there is no terminal to ask on", "Add --yes, or --dry-run.");
    const losses = await lossesUnder(context, policy, archiving);
    if (losses && !(await confirm(to ? `move ${losses} to ${to.name}` : `remove ${losses} from ${place.name}`))) {
      process.exitCode = EXIT.no;
      return;
    }
  }
  const result = await sweep(context, policy, options.dryRun, archiving);
  await printRemovals(result, options, to ? "archive" : "remove");
  if (options.json) return;
  await print(describeLeftOut(result.leftOut));
  if (to && result.removed.length > 0 && !options.dryRun)
    note(`They are in ${to.name}. To bring one back: runstore copy <archive> <store> <id>`);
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
    ["prune --max-age 30d --archive /archive", "move them to another store, from which copy brings them back"],
  ]);
  addLimits(command).option("--archive <to>", "move the runs to this folder or database, in place of deleting them");
  addCaution(addTargetOptions(command)).action(onStore(unlessDry, prune));
}
